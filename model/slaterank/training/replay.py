"""Running a training step again without Python or autograd, as a CUDA graph does on a GPU.

These networks are so small that a step spends much of its time finding out what to compute. The
answer is the same for every batch of one shape, so the operators that it came to are recorded once,
each with the memory that it reads and writes. Views and allocations drop out.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from functools import cache, partial
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tag, Tensor, UntypedStorage
from torch.utils._python_dispatch import TorchDispatchMode

Result = TypeVar("Result")
Call = tuple[Callable[..., object], tuple[Any, ...], dict[str, Any]]
Pool = defaultdict[int, list[UntypedStorage]]  # by size

PLAIN_CALLS = 4  # with one shape, before recording it is likely to pay
MAX_RECORDINGS = 200
READS_VALUES = {Tag.data_dependent_output, Tag.dynamic_output_shape}

aten = torch.ops.aten


class Replay(Generic[Result]):
    """Calls `function`, whose results then hold until the next call.

    Its course must depend only on the shapes of its tensor arguments and on its other arguments,
    and it may change nothing but tensors, in place. One that uses `item()` or a mask as an index,
    or whose tensors are on a GPU, is simply called each time.
    """

    def __init__(self, function: Callable[..., Result]) -> None:
        self.function = function
        self.calls: Counter[Hashable] = Counter()
        self.recordings: dict[Hashable, _Recording] = {}
        self.pool: Pool = defaultdict(list)

    def __call__(self, *arguments: Tensor | Hashable) -> Result:
        key = tuple((a.shape, a.dtype) if isinstance(a, Tensor) else a for a in arguments)
        result: Result
        if recording := self.recordings.get(key):
            result = recording.play(arguments)
            return result
        self.calls[key] += 1
        if self.calls[key] != PLAIN_CALLS + 1 or len(self.recordings) == MAX_RECORDINGS:
            return self.function(*arguments)
        arguments = _mapped(Tensor.clone, arguments)
        with _Recorder(arguments) as recorder:
            result = self.function(*arguments)
        if recorder.is_repeatable:
            self.recordings[key] = recorder.finish(result, self.pool)
        return result


class _Recording(NamedTuple):
    arguments: tuple[Any, ...]
    calls: list[Callable[[], object]]
    result: Any

    def play(self, arguments: tuple[Any, ...]) -> Any:
        _copy(self.arguments, arguments)
        for call in self.calls:
            call()
        return self.result


class _Recorder(TorchDispatchMode):
    def __init__(self, arguments: tuple[Any, ...]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.arguments, self.temporary = arguments, _storages(arguments)
        self.calls: list[Call] = []
        self.is_repeatable = all(tensor.is_cpu for tensor in _tensors(arguments))

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # nothing is compiled here, and to skip the compiler torch would import it

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        op, kwargs = aten.clone.default if op is aten.lift_fresh.default else op, kwargs or {}
        result = op(*args, **kwargs)
        self.is_repeatable &= READS_VALUES.isdisjoint(op.tags)
        if made := _storages(result) - _storages((args, kwargs)):
            self.temporary |= made
            self._note(_writing_into(result, op, args, kwargs))
        elif op._schema.is_mutable and Tag.inplace_view not in op.tags:
            self._note((op, args, kwargs))
        return result

    def _note(self, call: Call) -> None:
        self.calls.append(_mapped(Tensor.detach, call))  # a tensor may change its shape later

    def finish(self, result: object, pool: Pool) -> _Recording:
        """Move temporary tensors into the pool, where each takes the memory that was freed last."""
        steps: list[Any] = [self.arguments, *self.calls, result]
        last_use = {storage: n for n, step in enumerate(steps) for storage in _storages(step)}
        free: Pool = defaultdict(list, {size: list(held) for size, held in pool.items()})
        places: dict[UntypedStorage, UntypedStorage] = {}

        def moved(tensor: Tensor) -> Tensor:
            storage = tensor.untyped_storage()
            if storage not in self.temporary:
                return tensor
            if storage not in places:
                size = 1 << (storage.nbytes() - 1).bit_length()
                if not free[size]:
                    free[size].append(UntypedStorage(size))
                    pool[size].append(free[size][0])
                places[storage] = free[size].pop()
            view = places[storage], tensor.storage_offset(), tensor.shape, tensor.stride()
            return tensor.new_empty(0).set_(*view)

        for n, step in enumerate(steps):
            steps[n] = _mapped(moved, step)
            for storage in [storage for storage in places if last_use[storage] == n]:
                place = places.pop(storage)
                free[place.nbytes()].append(place)
        arguments, *calls, result = steps
        return _Recording(arguments, [partial(op, *a, **k) for op, a, k in calls], result)


def _writing_into(result: Any, op: Any, args: Any, kwargs: dict[str, Any]) -> Call:
    """The call that puts the operator's result into tensors that exist."""
    if op in (aten._to_copy.default, aten.clone.default):
        return Tensor.copy_, (result, args[0]), {}
    if op is aten.relu.default:
        return aten.clamp_min.out, (_bits(args[0]), 0), {"out": _bits(result)}
    if op is aten.threshold_backward.default and args[2] == 0:
        return op.overloadpacket.grad_input, _mapped(_bits, args), {"grad_input": _bits(result)}
    if variant := _out_variant(op):
        return variant[0], args, kwargs | {variant[1]: result}
    return _copy_result, (result, op, *args), kwargs


def _bits(tensor: Tensor) -> Tensor:
    """A ReLU needs only signs and zeros, which integers have too, and their kernels are faster."""
    return tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor


def _copy_result(result: Any, op: Any, *args: Any, **kwargs: Any) -> None:
    _copy(result, op(*args, **kwargs))


def _copy(own: Any, given: Any) -> None:
    if isinstance(own, Tensor):
        own.copy_(given)
    elif isinstance(own, list | tuple):
        for pair in zip(own, given, strict=True):
            _copy(*pair)


@cache
def _out_variant(op: Any) -> tuple[Any, str] | None:
    """The overload with one more argument, for the result. A generated one only adds a copy."""
    wanted = [(argument.name, argument.type) for argument in op._schema.arguments]
    for name in op.overloadpacket.overloads():
        other = getattr(op.overloadpacket, name)
        arguments = other._schema.arguments
        alike = [(argument.name, argument.type) for argument in arguments[:-1]] == wanted
        if alike and arguments[-1].is_out and Tag.generated not in other.tags:
            return other, arguments[-1].name
    return None


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _tensors(part)


def _storages(value: Any) -> set[UntypedStorage]:
    return {tensor.untyped_storage() for tensor in _tensors(value)}


def _mapped(change: Callable[[Tensor], Tensor], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _mapped(change, part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_mapped(change, part) for part in value)
    return change(value) if isinstance(value, Tensor) else value
