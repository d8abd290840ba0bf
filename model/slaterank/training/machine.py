"""Getting the most out of the machine that trains."""

import ctypes
import platform
from collections.abc import Iterable, Iterator
from time import monotonic, process_time
from typing import TypeVar

import psutil
import torch
from torch import nn

from slaterank.config.model import Model
from slaterank.nn.layers import HeavyLinear

Step = TypeVar("Step")

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
LOAD_WINDOW_S = 0.5


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def lower_precision(module: nn.Module, model: Model, device: torch.device) -> None:
    """Not on a GPU by default: these small networks wait there for launches, and casts add some."""
    native = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16")
    if model.precision == "bfloat16" or (model.precision == "auto" and native):
        for layer in module.modules():
            if isinstance(layer, HeavyLinear):
                layer.precision = torch.bfloat16


def keep_freed_memory() -> None:
    """By default glibc hands each step's tensors back to the system and faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(M_TRIM_THRESHOLD, 256 << 20)


def on_free_cores(steps: Iterable[Step]) -> Iterator[Step]:
    """The steps, during which torch leaves out the cores that other programs are using.

    Its threads wait for each other dozens of times in a step. If one has to share its core, the
    step takes many times as long as it would without that thread.
    """
    most, since, spare = torch.get_num_threads(), monotonic(), _spare_seconds()
    try:
        for step in steps:
            if (elapsed := monotonic() - since) > LOAD_WINDOW_S:
                free = (_spare_seconds() - spare) / elapsed
                _use_threads(max(1, min(round(free), most)))
                since, spare = monotonic(), _spare_seconds()
            yield step
    finally:
        _use_threads(most)


def _use_threads(count: int) -> None:
    if count != torch.get_num_threads():  # setting it drops the kernels that torch has cached
        torch.set_num_threads(count)


def _spare_seconds() -> float:
    """The processor time so far that no other program on this machine has used."""
    times = psutil.cpu_times()
    return times.idle + getattr(times, "steal", 0.0) + process_time()
