import pytest
import torch

from slaterank.training import machine


@pytest.mark.parametrize(("free", "threads"), [(0.3, 1), (1.2, 1), (1.9, 2), (30, 3)])
def test_training_takes_the_free_cores_and_then_restores_the_threads(monkeypatch, free, threads):
    now = [0.0]
    monkeypatch.setattr(machine, "monotonic", lambda: now[0])
    monkeypatch.setattr(machine, "_spare_seconds", lambda: free * now[0])
    torch.set_num_threads(3)
    used = []
    for now[0] in machine.on_free_cores(range(4)):
        used.append(torch.get_num_threads())
    restored = torch.get_num_threads()
    torch.set_num_threads(1)
    assert (used, restored) == ([3, 3, threads, threads], 3)
