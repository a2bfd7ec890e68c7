"""Running a converted model on the processor."""

import threading
from collections.abc import Mapping, Sequence

import onnx
import onnxruntime
import torch
from onnx.utils import Extractor
from torch import Tensor

from whyood.models.runtime.threads import count_torch_cores

_ONLY_FATAL = 4  # errors are raised as well as logged


def keep_outputs(serialised: bytes, names: Sequence[str]) -> onnx.ModelProto:
    """Return a model with only the outputs `names`, and none of the work that they don't need."""
    model = onnx.load_from_string(serialised)
    return Extractor(model).extract_model([value.name for value in model.graph.input], list(names))


class Session:
    """A converted model that any number of threads can call. A call takes as many cores as torch has in its thread."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._model, self._names = model.SerializeToString(), [value.name for value in model.graph.output]
        self._by_cores: dict[int, onnxruntime.InferenceSession] = {}
        self._lock = threading.Lock()

    def __call__(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return all the outputs, by name."""
        cores = count_torch_cores()
        with self._lock:
            if cores not in self._by_cores:
                self._by_cores[cores] = self._start(cores)
        outputs = self._by_cores[cores].run(self._names, {name: value.numpy() for name, value in inputs.items()})
        return dict(zip(self._names, map(torch.from_numpy, outputs), strict=True))

    def _start(self, cores: int) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = cores, _ONLY_FATAL
        options.add_session_config_entry("session.force_spinning_stop", "1")  # leave the cores free between calls
        return onnxruntime.InferenceSession(self._model, options, providers=["CPUExecutionProvider"])
