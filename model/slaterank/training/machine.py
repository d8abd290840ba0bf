"""Getting the most out of the machine that trains."""

import ctypes
import platform

import torch
from torch import nn

from slaterank.config.model import Model
from slaterank.nn.layers import HeavyLinear

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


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
