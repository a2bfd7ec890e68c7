"""Any image model behind one interface: pixels in, `Signals` out, in one pass."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from whyood.errors import UnsuitedError, WhyoodError, first_line, join_first
from whyood.models.layers import LayerCall, as_map, find_layers
from whyood.models.preprocess import Preprocess
from whyood.models.repeatability import check_repeatable
from whyood.models.runtime.batches import BatchLimit, choose_batch_size
from whyood.models.runtime.choice import open_runners
from whyood.models.runtime.eager import EagerRunner
from whyood.models.runtime.fingerprints import make_synthetic_images, relative_error
from whyood.models.runtime.onnx import OnnxRunner, run_converted
from whyood.models.runtime.precision import HALVES, TOLERANCE, use_precision
from whyood.models.runtime.reference import ReferenceModel
from whyood.models.runtime.runner import NO_FEATURES, Forward, Runner
from whyood.models.runtime.threads import keep_to_quota
from whyood.signals.head import Head
from whyood.signals.signals import Need, Signals, Tap

_PIXELS = LayerCall("pixels", -1)
_MANY_IMAGES = 10_000


class _AllReadError(Exception):
    """Stops a pass whose later layers nobody reads."""


class _Outputs(NamedTuple):
    """What one pass gave, on the model's device."""

    features: Tensor
    map: Any
    taps: dict[str, list[Any]]


class Network:
    """A torch module with its preprocessing, head and layers, run by the fastest runtime that gives its outputs.

    Args:
        module: The model. The network changes its mode and device, so pass a copy of one that is used elsewhere.
        preprocess: How an image becomes its input.
        device: Where it runs.
        dtype: The precision to run in. It falls back to float32 where this one is too coarse for the model.
        try_int8: Whether to run in int8 instead, on a CPU, if that barely moves the features.
        key: What tells a published model from all others. Its converted form is kept on disk under this.
        head_layer: The name of its last linear layer. By default it is found.
        map_layer: The name of the layer that gives its last feature map. By default it is found.
        headless: Whether its output is to be taken as features, even if it ends in a linear layer.

    Attributes:
        head: The model's own linear head, checked against its output and scaled as that is, or None.
        dtype: The precision that it runs in.

    Raises:
        WhyoodError: The model fails on an input, or a named layer doesn't fit.
    """

    def __init__(
        self,
        module: nn.Module,
        preprocess: Preprocess,
        *,
        device: torch.device | str = "cpu",
        dtype: torch.dtype = torch.float32,
        try_int8: bool = False,
        key: str | None = None,
        head_layer: str | None = None,
        map_layer: str | None = None,
        headless: bool = False,
    ) -> None:
        self.preprocess, self.device = preprocess, torch.device(device)
        self.module = module.eval().requires_grad_(False).to(self.device, torch.float32)
        self.synthetic = torch.stack([preprocess(image) for image in make_synthetic_images()])
        try:
            with use_precision(self.device, torch.float32):
                inputs = self.normalise(self.synthetic)
                self.layers, features = find_layers(module, inputs, head_layer, map_layer, headless=headless)
        except WhyoodError:
            raise
        except Exception as error:  # whatever the model's own code raises
            raise WhyoodError(
                f"the model fails on an input of shape {tuple(self.synthetic.shape[1:])}; check its "
                f"preprocessing ({first_line(error)})"
            ) from error
        head, scale = self.layers.head, self.layers.head_scale
        unscaled = Head.of(module.get_submodule(head)) if head else None
        self.head = Head(scale * unscaled.weight, scale * unscaled.bias) if unscaled else None
        reference = self._reference = ReferenceModel(module, head, preprocess, self.synthetic, features)
        self.key, self._usual_calls = key, frozenset(filter(None, (*self.layers.stages, self.layers.map)))
        self.dtype, self._fast_runners, self._eager = open_runners(
            reference, dtype, self._usual_calls, key, try_int8=try_int8
        )
        self._batch_limit = BatchLimit()
        self._float32 = EagerRunner(reference, torch.float32) if self.dtype in HALVES else self._eager

    @property
    def stages(self) -> list[str]:
        """The names of the inner layers that a `Tap` reads by default, first to last."""
        return [call.name for call in self.layers.stages]

    @property
    def patch(self) -> int | None:
        """The side of the patches that the model cuts an input of any size into, or None if that is not known."""
        return getattr(self.module, "any_size_patch", None)

    @property
    def images_per_call(self) -> int:
        """How many images `run` needs to keep the hardware busy."""
        return self._get_runner().images_per_call

    @property
    def runtime(self) -> str:
        """The name of what runs the model."""
        return self._get_runner().name

    def prepare(self, images: int | None) -> None:
        """Get ready for a job of that many images, or of an unknown number. A large one may get a faster runtime."""
        for runner in self._fast_runners:
            runner.prepare(self.layers.multiplications * (_MANY_IMAGES if images is None else images))

    @cached_property
    def fingerprint(self) -> Tensor:
        """The features of fixed synthetic images, by which a saved monitor knows its model."""
        return self.run(self.synthetic).require("features")

    def matches_fingerprint(self, fingerprint: Tensor, dtype: torch.dtype) -> bool:
        """Tell whether `fingerprint`, taken in `dtype`, is this model's but for rounding."""
        return relative_error(self.fingerprint, fingerprint) <= max(TOLERANCE[dtype], TOLERANCE[self.dtype])

    def check_repeatable(self) -> None:
        """Raise WhyoodError if the model's answer for an image changes between passes, or with its batch."""
        check_repeatable(self._reference)

    def normalise(self, pixels: Tensor) -> Tensor:
        """Turn `Signals.pixels` into normalised float32 inputs on the model's device."""
        return self.preprocess.normalise(pixels.to(self.device)).contiguous()

    def run(self, pixels: Tensor, needs: Need = Need.FEATURES, taps: Sequence[Tap] = ()) -> Signals:
        """Run the model on a batch, without gradients.

        Args:
            pixels: (images, channels, height, width), as `Signals.pixels`, of any size that the model takes.
            needs: Whether to keep the last feature map and the pixels, besides the features.
            taps: The inner layers to read. Zoomed ones are left to `run_tiles`.

        Returns:
            The features, and what else was asked for, on the CPU. Logits are left to whichever head is chosen.
        """
        with keep_to_quota():
            parts = self._run_chunks(pixels, Need.MAPS in needs, [tap for tap in taps if not tap.zoomed])
        return replace(_join_outputs(parts), pixels=pixels if Need.PIXELS in needs else None)

    def run_tiles(self, tiles: Tensor, tap: Tap) -> Tensor:
        """Return a zoomed tap's values for the pixels of some `tiles`. The model stops after the tap's last layer."""

        def work(forward: Forward, chunk: Tensor) -> Tensor:
            with torch.no_grad():
                return self.read_tiles(forward, self.normalise(chunk), tap).cpu()

        with keep_to_quota():
            return torch.cat(self._use_first_runner(work, tiles, self._list_calls(False, [tap]) | {NO_FEATURES}))

    def read_tiles(self, forward: Forward, inputs: Tensor, tap: Tap) -> Tensor:
        """Return a zoomed tap's values from one pass of `forward` over normalised `inputs`."""
        calls, maps = self.locate_tap(tap), {}

        def keep(call: LayerCall, output: Tensor) -> None:
            found = as_map(output, inputs)
            assert found is not None
            maps[call] = found.to(torch.float32, copy=True)
            if maps.keys() >= set(calls):
                raise _AllReadError

        with use_precision(self.device, self.dtype), suppress(_AllReadError):
            forward(inputs, {call: partial(keep, call) for call in calls})
        with use_precision(self.device, torch.float32):
            return tap.reduce([maps[call] for call in calls])

    def convert(self, needs: Need, taps: Sequence[Tap]) -> bytes:
        """Return the model in ONNX, for one normalised input, with the layers that are read. It must be on the CPU.

        In int8 it is the model that `run` uses. Otherwise it is in float32.
        """
        return self._open_converter().convert(self.preprocess.size, self._list_calls(Need.MAPS in needs, taps))

    def convert_for_tiles(self, size: tuple[int, int], taps: Sequence[Tap]) -> bytes:
        """Return the model that `run_tiles` uses for one tile of `size`, as `convert` does."""
        return self._open_converter().convert(size, self._list_calls(False, taps) | {NO_FEATURES})

    def _open_converter(self) -> OnnxRunner:
        runner = next((runner for runner in self._fast_runners if isinstance(runner, OnnxRunner)), None)
        runner = runner or OnnxRunner(self._reference, torch.float32, self._usual_calls, self.key)
        if not runner.supports_precision():
            raise WhyoodError(f"the model can't be converted to ONNX: {self._reference.last_fault}")
        return runner

    def read_converted(self, inputs: Tensor, outputs: dict[str, Tensor], needs: Need, taps: Sequence[Tap]) -> Signals:
        """Turn the `outputs` that the model from `convert` gave for `inputs` into what `run` would return."""
        dtype = self.dtype if self.dtype == torch.int8 else torch.float32
        forward = partial(run_converted, lambda _: outputs)
        return _join_outputs([self._run_forward(forward, dtype, inputs, Need.MAPS in needs, taps)])

    def map_batches[T](self, work: Callable[[Tensor], T], pixels: Tensor) -> list[T]:
        """Return `work(batch)` for batches of `pixels` that leave room for the gradients of `features` or `maps`."""
        size = choose_batch_size(self.device, pixels.shape[2:])
        if self.device.type != "cpu":
            size = max(1, size // 4)  # a backward pass keeps every activation
        with use_precision(self.device, torch.float32):
            return self._batch_limit.run(lambda batches: [work(batch) for batch in batches], pixels, size)

    def features(self, inputs: Tensor) -> Tensor:
        """Compute the pooled features of normalised inputs, in float32 throughout, with gradients if these are on."""
        return self._run_forward(self._float32.open_forward(), torch.float32, inputs).features

    def maps(self, inputs: Tensor) -> Tensor:
        """Compute the last feature map of normalised inputs, with gradients if these are on."""
        dtype = self.dtype if self.dtype in HALVES else torch.float32
        forward = self._eager.open_forward(self._list_calls(True, ()))
        return self._run_forward(forward, dtype, inputs, want_map=True).map.float()

    def check(self, needs: Need, taps: Sequence[Tap]) -> None:
        """Raise UnsuitedError if this model can't give what a detector asks for."""
        if Need.MAPS in needs and self.layers.map is None:
            raise UnsuitedError("needs a feature map, and the model has none larger than 1 x 1: --map-layer names one")
        for tap in taps:
            self.locate_tap(tap)

    def locate_tap(self, tap: Tap) -> list[LayerCall]:
        """List the layers of this model that `tap` reads."""
        stages, spatial = self.layers.stages, self.layers.spatial
        calls = []
        for layer in range(len(stages)) if tap.layers is None else tap.layers:
            if isinstance(layer, int) and -len(stages) <= layer < len(stages):
                calls.append(stages[layer])
            elif isinstance(layer, float) and stages and 0 < layer <= 1:
                calls.append(stages[math.ceil(layer * len(stages)) - 1])
            elif layer == _PIXELS.name:
                calls.append(_PIXELS)
            elif isinstance(layer, str) and layer in spatial:
                calls.append(spatial[layer])
            else:
                known = join_first(self.stages, 12)
                raise UnsuitedError(f"can't read a map at layer {layer!r}; the stages are {known}")
        if not calls:
            raise UnsuitedError("needs inner feature maps, and the model has none")
        return calls

    def _get_runner(self) -> Runner:
        return next((runner for runner in self._fast_runners if runner.is_ready), self._eager)

    def _list_calls(self, want_map: bool, taps: Sequence[Tap]) -> frozenset[LayerCall]:
        mapped = [self.layers.map] if want_map and self.layers.map else []
        return frozenset(mapped).union(*map(self.locate_tap, taps)) - {_PIXELS}

    def _run_chunks(self, pixels: Tensor, want_map: bool, taps: Sequence[Tap]) -> list[_Outputs]:
        def work(forward: Forward, chunk: Tensor) -> _Outputs:
            with torch.no_grad():
                return self._run_forward(forward, self.dtype, self.normalise(chunk), want_map, taps)

        return self._use_first_runner(work, pixels, self._list_calls(want_map, taps))

    def _use_first_runner[T](
        self, work: Callable[[Forward, Tensor], T], pixels: Tensor, calls: frozenset[LayerCall]
    ) -> list[T]:
        """Hand the pixels to the first runner that takes them."""
        for runner in self._fast_runners:
            if (parts := runner.run(work, pixels, calls)) is not None:
                return parts
        return self._eager.run(work, pixels, calls)

    def _run_forward(
        self, forward: Forward, dtype: torch.dtype, inputs: Tensor, want_map: bool = False, taps: Sequence[Tap] = ()
    ) -> _Outputs:
        maps: list[Tensor] = []
        tapped: dict[str, list[Any]] = {}
        readers: dict[LayerCall, list[Callable[[Tensor], None]]] = defaultdict(list)
        if want_map:
            self.check(Need.MAPS, ())
            assert self.layers.map is not None
            kept = torch.bfloat16 if dtype == torch.int8 else dtype
            # Copied: the next layer may work in place.
            readers[self.layers.map].append(lambda found: maps.append(found.to(kept, copy=True)))
        for tap in taps:
            calls = self.locate_tap(tap)
            tapped[tap.key] = [None] * len(calls)
            for position, call in enumerate(calls):
                readers[call].append(partial(self._reduce_layer, tap, tapped[tap.key], position))

        for read in readers.pop(_PIXELS, ()):
            read(self.preprocess.denormalise(inputs))

        def read_layer(call: LayerCall, output: Tensor) -> None:
            found = as_map(output, inputs)
            assert found is not None
            for read in readers[call]:
                read(found)

        with use_precision(self.device, dtype):
            features = forward(inputs, {call: partial(read_layer, call) for call in readers})
        return _Outputs(features.reshape(len(inputs), -1).float(), maps[0] if maps else None, tapped)

    def _reduce_layer(self, tap: Tap, results: list[Any], position: int, found: Tensor) -> None:
        with use_precision(self.device, torch.float32):
            results[position] = tap.reduce(found.float()).clone()


def _join_outputs(parts: list[_Outputs]) -> Signals:
    """Lay the outputs of several passes end to end, on the CPU."""
    taps = {}
    for key in parts[0].taps:
        layers = zip(*(part.taps[key] for part in parts), strict=True)
        taps[key] = [torch.cat(layer).cpu() for layer in layers]
    maps = None if parts[0].map is None else torch.cat([part.map for part in parts]).cpu()
    return Signals(features=torch.cat([part.features for part in parts]).cpu(), maps=maps, taps=taps)
