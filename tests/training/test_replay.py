import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from slaterank.training.replay import PLAIN_CALLS, Replay

threshold_backward = torch.ops.aten.threshold_backward

MOVES = {
    "add": lambda a, b: a + b,
    "add in place": lambda a, b: (a * 1).add_(b),
    "write to a view": lambda a, b: (a * 1)[:1].mul_(2).expand_as(b) - b,
    "turn in place": lambda a, b: (a * 1).t_().t_() - b,
    "product": lambda a, b: (a @ b.T @ b).tanh(),
    "relu": lambda a, b: (a - b).relu(),
    "lowered relu": lambda a, b: (a - b).bfloat16().relu().float(),
    "its gradient": lambda a, b: threshold_backward(a.bfloat16(), b.bfloat16(), 0).float(),
    "cast": lambda a, b: a.bfloat16().float(),
    "two results": lambda a, b: a.sort(1).values + b.max(1, keepdim=True).indices,
    "changed constant": lambda a, b: a + torch.tensor([1.0, 2.0, 3.0]).add_(b[0]),
    "noise": lambda a, b: a + torch.randn_like(b),
}
programs = st.lists(st.tuples(st.sampled_from(list(MOVES)), st.integers(0), st.integers(0)))


def results(function, sizes):
    torch.manual_seed(0)
    return [[part.clone() for part in function(torch.randn(size, 3))] for size in sizes]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(program=programs)
def test_any_program_replays_to_the_same_values_while_shapes_take_turns(program):
    runs = []

    def function(first):
        runs.append(len(first))
        values = [first]
        for name, *places in program:
            values.append(MOVES[name](*(values[place % len(values)] for place in places)))
        return values[len(values) // 2], values[-1]

    sizes = [4, 5] * (PLAIN_CALLS + 4)
    replayed = results(Replay(function), sizes)
    assert len(runs) == 2 * (PLAIN_CALLS + 1)
    torch.testing.assert_close(replayed, results(function, sizes))


@pytest.mark.parametrize(
    "function", [lambda x: [x + 1 if x.sum() > 0 else x - 1], lambda x: [x[x > 0]]]
)
def test_a_function_that_reads_values_is_never_replayed(function):
    sizes = [4] * (PLAIN_CALLS + 10)
    torch.testing.assert_close(results(Replay(function), sizes), results(function, sizes))


def test_a_replay_writes_into_its_own_memory():
    replay = Replay(lambda x: ((x + 1) @ x.T).relu().sum(0))
    results(replay, [4] * (PLAIN_CALLS + 1))
    given = torch.ones(4, 3)
    with torch.profiler.profile(profile_memory=True) as profile:
        found = replay(given)
    assert found.tolist() == [24] * 4
    assert max(event.cpu_memory_usage for event in profile.events()) < found.nbytes


def test_other_arguments_choose_the_recording_and_the_callers_tensors_stay_as_they_are():
    replay = Replay(lambda x, factor: x * factor)
    given = [torch.full((2,), float(n)) for n in range(20)]
    assert [replay(x, n % 2)[0].item() for n, x in enumerate(given)] == [
        n * (n % 2) for n in range(20)
    ]
    assert [x[0].item() for x in given] == list(range(20))
