"""How torch uses the machine. Nothing here depends on its load, so a seed fixes the result."""

import ctypes
import platform

import torch
from joblib import cpu_count
from torch import nn

from slaterank.config.model import Model
from slaterank.errors import SlaterankError
from slaterank.nn.layers import HeavyLinear

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
TRIM_BYTES, MMAP_BYTES = 256 << 20, 32 << 20


def chosen_device(model: Model) -> torch.device:
    if model.device == "cuda" and not torch.cuda.is_available():
        raise SlaterankError(
            f"params.yaml: `model.device` is cuda, and torch {torch.__version__} finds no GPU: "
            "set it to cpu, or install NVIDIA's driver and a CUDA build of torch."
        )
    return torch.device(model.device)


def threads_each(model: Model, processes: int = 1) -> int:
    """For so many processes side by side. `cpu_count` honours affinity and a container's quota."""
    cores: int = cpu_count()
    return max(1, min(model.threads, cores // processes))


def make_repeatable(model: Model, processes: int = 1) -> None:
    """Fix the order of sums. It follows the number of threads, and on a GPU it is left to chance,
    as in `index_add_`, unless torch is told otherwise."""
    torch.set_num_threads(threads_each(model, processes))
    if model.device == "cuda":
        torch.use_deterministic_algorithms(True)


def seed_torch(model: Model) -> None:
    torch.manual_seed(model.seed % 2**64)


def lower_precision(module: nn.Module, model: Model) -> None:
    """Not on a GPU by default: these small networks wait there for launches, and casts add some."""
    native = model.device == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16")
    if model.precision == "bfloat16" or (model.precision == "auto" and native):
        for layer in module.modules():
            if isinstance(layer, HeavyLinear):
                layer.precision = torch.bfloat16


def keep_freed_memory() -> None:
    """By default glibc hands each step's tensors back to the system and faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, MMAP_BYTES)
        libc.mallopt(M_TRIM_THRESHOLD, TRIM_BYTES)
