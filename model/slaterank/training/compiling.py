"""Compiling a training step, where a run is long enough to repay it.

These networks are small, so a step's time is spread over hundreds of operators. The compiler gains
only if it is given the forward and the backward pass as one graph, which `make_fx` traces.
"""

import os
import shutil
import sysconfig
from collections import Counter
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from slaterank.config.model import Model
from slaterank.errors import SlaterankError
from slaterank.training.batches import Batch

REPAYING_ROWS = 8_000_000  # in an epoch, in batches of one shape
LEAST_CALLS, LEAST_SHARE = 10, 0.03


class Step[Result]:
    """Calls `function`, whose course must depend only on its flag and on the batch's shape.

    Counts alone decide which shapes are compiled, and when, so that a seed repeats.
    """

    def __init__(self, function: Callable[[Batch, bool], Result], model: Model, rows: int) -> None:
        """An epoch has so many `rows`."""
        self.function, self.calls = function, Counter[Hashable]()
        self.compiled: dict[Hashable, Callable[..., Result]] = {}
        self.least_share = LEAST_SHARE if model.compile else max(REPAYING_ROWS / rows, LEAST_SHARE)
        self.compiles = may_compile(model)

    def __call__(self, batch: Batch, flag: bool) -> Result:
        key, tensors = (batch.mask.shape, flag), [each for each in batch if each is not None]
        self.calls[key] += 1
        if self.compiles and key not in self.compiled and self._is_common(key):
            self.compiled[key] = self._compile(tensors, flag)
        if key not in self.compiled:
            return self.function(batch, flag)
        with torch.no_grad():
            return self.compiled[key](*tensors)

    def _is_common(self, key: Hashable) -> bool:
        return self.calls[key] >= max(LEAST_CALLS, self.least_share * self.calls.total())

    def _compile(self, tensors: list[Tensor], flag: bool) -> Callable[..., Result]:
        from torch.fx.experimental.proxy_tensor import make_fx

        def whole(*given: Tensor) -> Result:
            return self.function(Batch(*given), flag)

        options: dict[str, Any] = {"cpp_wrapper": True, "compile_threads": 1}
        return torch.compile(make_fx(whole)(*tensors), dynamic=False, options=options)


def may_compile(model: Model) -> bool:
    headers = Path(sysconfig.get_path("include"), "Python.h")
    can = model.device == "cpu" and headers.exists() and shutil.which(os.environ.get("CXX", "g++"))
    if model.compile and not can:
        raise SlaterankError(
            "params.yaml: `model.compile` needs the CPU, a C++ compiler and Python's headers: "
            "install them, or leave it unset."
        )
    return bool(can) and model.compile is not False
