"""One exported graph, run by ONNX Runtime."""

import os
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it is on by default, and read when the library loads

import onnxruntime


class Graph:
    """Runs on the caller's thread: a server has a worker per core already."""

    def __init__(self, path: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        options.enable_mem_pattern = False  # it would plan, and keep, memory for each new size
        self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self._inputs = [value.name for value in self._session.get_inputs()]

    def __call__(self, **offered: NDArray[Any]) -> list[NDArray[Any]]:
        """A graph takes the inputs that it names, so one of an earlier format takes fewer."""
        inputs = {name: offered[name] for name in self._inputs}
        outputs: list[NDArray[Any]] = self._session.run(None, inputs)
        return outputs
