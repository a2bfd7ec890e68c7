"""Running a model through ONNX Runtime, with a core for each image."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from whyood.errors import WhyoodError
from whyood.models.converted_files import keep_converted, read_converted
from whyood.models.layers import LayerCall
from whyood.models.runtime.fingerprints import make_varied_images
from whyood.models.runtime.precision import format_dtype
from whyood.models.runtime.reference import ReferenceModel, Size
from whyood.models.runtime.runner import NO_FEATURES, Forward, Readers
from whyood.models.runtime.threads import CorePool, count_torch_cores

if TYPE_CHECKING:
    from onnx import ModelProto

log = logging.getLogger(__name__)


INPUTS, FEATURES = "inputs", "features"
_WORTH_CONVERTING = 4e12  # multiplications in a job: 1,000 images through ResNet-50, which then save about 10 s
_LEAST_PIXELS = 128 * 128  # smaller inputs are faster in torch's batches than one at a time


def name_output(call: LayerCall) -> str:
    """Return the name of a layer's output in a converted model."""
    return f"{call.name}#{call.call}"


class OnnxRunner:
    """A `Runner` for a CPU, in int8 or float32. In float32 it leaves all to torch until a job is large.

    The model is converted with the outputs of `usual_calls`, the layers that detectors mostly read, and cut down to
    those that are read. With a `key` that tells it from all other models, each form is kept on disk.
    """

    name = "ONNX Runtime"

    def __init__(
        self, reference: ReferenceModel, dtype: torch.dtype, usual_calls: frozenset[LayerCall], key: str | None
    ) -> None:
        self._reference, self._dtype, self._usual_calls, self._key = reference, dtype, usual_calls, key
        self.is_ready = dtype == torch.int8
        self._unkept: dict[tuple[Size, frozenset[LayerCall]], bytes] = {}
        self._forwards: dict[tuple[Size, frozenset[LayerCall]], Forward | None] = {}
        self._pool = CorePool()

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave the sessions behind, since they can't be pickled."""
        return OnnxRunner, (self._reference, self._dtype, self._usual_calls, self._key)

    @property
    def images_per_call(self) -> int:
        """Several for each core."""
        return 4 * count_torch_cores()

    def supports_precision(self, tolerance: float | None = None) -> bool:
        """Tell whether the model can be converted, and then gives its features within `tolerance`."""
        return self._open_forward(self._reference.preprocess.size, frozenset(), tolerance) is not None

    def prepare(self, multiplications: float) -> None:
        """Convert a float32 model, if a job of that size gains by it."""
        is_large = multiplications >= _WORTH_CONVERTING and math.prod(self._reference.preprocess.size) >= _LEAST_PIXELS
        self.is_ready = self.is_ready or (is_large and self.supports_precision())

    def run[T](
        self, work: Callable[[Forward, Tensor], T], pixels: Tensor, layer_calls: frozenset[LayerCall]
    ) -> list[T] | None:
        """Give each core an image at a time. In int8, the scales that it is rounded on are then its own."""
        if not self.is_ready:
            return None
        forward = self._open_forward((pixels.shape[2], pixels.shape[3]), layer_calls)
        if forward is not None:
            return self._pool.map(partial(work, forward), pixels.split(1))
        if self._dtype == torch.int8:  # torch's features would not be comparable
            raise WhyoodError("the model can't give these layers, or take this size, in int8: use --precision float32")
        return None

    def convert(self, size: Size, layer_calls: frozenset[LayerCall]) -> bytes:
        """Return the model for one image of `size`, with the outputs `FEATURES` and `name_output` of each layer."""
        preprocess, shown = self._reference.preprocess, (layer_calls - {NO_FEATURES}) | self._usual_calls
        normalisation = preprocess.channels, preprocess.colour, preprocess.mean, preprocess.std
        layers = self._reference.head, sorted(shown), sorted(layer_calls)
        key = self._key, size, normalisation, layers, format_dtype(self._dtype)
        content = self._unkept.get((size, layer_calls)) or (read_converted(key) if self._key else None)
        if content is not None:
            return content
        if layer_calls == shown:
            log.info("Converting the model for ONNX Runtime%s.", ", which is done once" if self._key else "")
            content = _convert_model(self._reference, self._dtype, size, shown).SerializeToString()
        else:
            from whyood.models.converted.graphs import keep_outputs

            names = sorted(map(name_output, layer_calls - {NO_FEATURES}))
            content = keep_outputs(
                self.convert(size, shown), names if NO_FEATURES in layer_calls else [FEATURES, *names]
            )
        if not (self._key and keep_converted(key, content)):
            self._unkept[size, layer_calls] = content
        return content

    def _open_forward(
        self, size: Size, layer_calls: frozenset[LayerCall], tolerance: float | None = None
    ) -> Forward | None:
        def make() -> Forward:
            from whyood.models.converted.session import Session

            return partial(run_converted, Session(self.convert(size, layer_calls)))

        with self._reference.forward.lock:
            if (size, layer_calls) not in self._forwards:
                # What is cut from one conversion does the same sums, so one check serves for all of it.
                is_checked = layer_calls <= self._usual_calls and bool(self._forwards.get((size, frozenset())))
                # Without features there is nothing to compare, so the check at the model's own size stands for it.
                is_checked = is_checked or NO_FEATURES in layer_calls
                forward = make() if is_checked else self._reference.make_checked(make, self._dtype, size, tolerance)
                self._forwards[size, layer_calls] = forward
            return self._forwards[size, layer_calls]


def run_converted(
    session: Callable[[dict[str, Tensor]], dict[str, Tensor]], inputs: Tensor, readers: Readers
) -> Tensor:
    """Serve as a `Forward`, given the `session` that runs a converted model."""
    outputs = session({INPUTS: inputs})
    for call, read in readers.items():
        read(outputs[name_output(call)])
    return outputs[FEATURES]


def _convert_model(
    reference: ReferenceModel, dtype: torch.dtype, size: Size, layer_calls: frozenset[LayerCall]
) -> ModelProto:
    import onnx_ir as ir

    from whyood.models.converted.convert import convert_function
    from whyood.models.converted.int8 import round_to_int8

    def run_model(inputs: Tensor) -> dict[str, Tensor]:
        shown: dict[LayerCall, Tensor] = {}

        def keep(call: LayerCall, output: Tensor) -> None:
            shown[call] = output.clone()  # the next layer may work in place

        features = reference.forward(inputs, {call: partial(keep, call) for call in layer_calls})
        return {FEATURES: features.reshape(1, -1), **{name_output(call): output for call, output in shown.items()}}

    with reference.forward.lock:
        model = convert_function(run_model, {INPUTS: reference.make_inputs([0], size)}, reference.module)
    if dtype == torch.float32:
        return ir.to_proto(model)
    whole_frame = replace(reference.preprocess, size=size, resize=None, interpolation="bilinear")
    return round_to_int8(model, whole_frame.normalise(torch.stack(list(map(whole_frame, make_varied_images())))))
