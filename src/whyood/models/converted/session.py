"""Running a converted model on the processor."""

import os
import threading
from collections.abc import Mapping

import onnxruntime
import torch
from torch import Tensor

from whyood.models.runtime.threads import count_torch_cores

_ONLY_FATAL = 4  # errors are raised as well as logged


class Session:
    """A converted model that any number of threads can call. A call takes as many cores as torch has in its thread."""

    def __init__(self, model: bytes) -> None:
        self._model = model
        self._sessions: dict[tuple[int, int], onnxruntime.InferenceSession] = {}
        self._lock = threading.Lock()

    def __call__(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return all the outputs, by name."""
        cores = count_torch_cores()
        key = os.getpid(), cores  # a forked process has none of a session's threads
        with self._lock:
            if key not in self._sessions:
                self._sessions[key] = self._start(cores)
        session = self._sessions[key]
        outputs = session.run(None, {name: value.numpy() for name, value in inputs.items()})
        return {item.name: torch.from_numpy(value) for item, value in zip(session.get_outputs(), outputs, strict=True)}

    def _start(self, cores: int) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = cores, _ONLY_FATAL
        options.add_session_config_entry("session.force_spinning_stop", "1")  # leave the cores free between calls
        return onnxruntime.InferenceSession(self._model, options, providers=["CPUExecutionProvider"])
