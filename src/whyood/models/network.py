"""Any image model behind one interface: pixels in, `Signals` out, in one pass."""

import logging
import math
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from whyood.errors import UnsuitedError, WhyoodError, first_line, some
from whyood.models.head import Head
from whyood.models.layers import Site, as_map, find_layers, first_tensor, watching
from whyood.models.preprocess import Preprocess
from whyood.models.runtime import synthetic_images
from whyood.models.signals import Need, Signals, Tap
from whyood.models.speedup import faster_copy

log = logging.getLogger(__name__)

# The relative error in features that a precision may have. Other weights give errors near 1.
TOLERANCE = {torch.float32: 5e-3, torch.float16: 0.05, torch.bfloat16: 0.1}
_PIXELS = Site("pixels", -1)


class Network:
    """Wraps a module that it owns from then on: hand it a copy of a user's model.

    `head` is the model's own linear head, checked against its output, or None.
    """

    def __init__(
        self,
        module: nn.Module,
        preprocess: Preprocess,
        *,
        device: torch.device | str = "cpu",
        dtype: torch.dtype = torch.float32,
        head_layer: str | None = None,
        map_layer: str | None = None,
        headless: bool = False,
    ) -> None:
        self.preprocess, self.device, self.dtype = preprocess, torch.device(device), dtype
        self.module = module.eval().requires_grad_(False).to(self.device, torch.float32)
        self.synthetic = torch.stack([preprocess(image) for image in synthetic_images()])
        # Hooks belong to the module, so two threads must not run it at once.
        self._lock = threading.Lock()
        try:
            self.layers = find_layers(module, self.inputs(self.synthetic), head_layer, map_layer, headless=headless)
        except WhyoodError:
            raise
        except Exception as error:  # whatever the model's own code raises
            raise WhyoodError(
                f"the model fails on an input of shape {tuple(self.synthetic.shape[1:])}; check its "
                f"preprocessing ({first_line(error)})"
            ) from error
        self.head = Head.of(module.get_submodule(self.layers.head)) if self.layers.head else None

    @property
    def stages(self) -> list[str]:
        """Names of the inner layers that a `Tap` reads by default, first to last."""
        return [site.name for site in self.layers.stages]

    @property
    def batch_size(self) -> int:
        """Images to run at once: on a CPU, few enough for the activations to stay in its cache."""
        height, width = self.preprocess.size
        return max(1, min(256, (8 if self.device.type == "cpu" else 64) * 224 * 224 // (height * width)))

    @cached_property
    def fingerprint(self) -> Tensor:
        """The features of fixed synthetic images, by which a saved monitor knows its model."""
        return self.run(self.synthetic).require("features")

    def inputs(self, pixels: Tensor) -> Tensor:
        """`Signals.pixels` as normalised float32 inputs on the model's device."""
        return self.preprocess.normalise(pixels.to(self.device)).contiguous()

    def run(self, pixels: Tensor, needs: Need = Need.FEATURES, taps: Sequence[Tap] = ()) -> Signals:
        """Features, and the maps, pixels and taps asked for. Logits are left to whichever head is chosen."""
        parts = []
        with torch.no_grad():
            for chunk in pixels.split(self.batch_size):
                features, maps, tapped = self._forward(self._fast, self.inputs(chunk), Need.MAPS in needs, taps)
                parts.append((features, maps, tapped))
        return Signals(
            features=torch.cat([part[0] for part in parts]).cpu(),
            maps=torch.cat([part[1] for part in parts]).cpu() if Need.MAPS in needs else None,
            pixels=pixels if Need.PIXELS in needs else None,
            taps={
                tap.key: [torch.cat(layer).cpu() for layer in zip(*(part[2][tap.key] for part in parts), strict=True)]
                for tap in taps
            },
        )

    def features(self, inputs: Tensor) -> Tensor:
        """Pooled features of normalised inputs, in float32 throughout, with gradients if these are on."""
        return self._forward(self._exact, inputs, False, ())[0]

    def maps(self, inputs: Tensor) -> Tensor:
        """The last feature map of normalised inputs, as `run` computes it, with gradients if these are on."""
        return self._forward(self._fast, inputs, True, ())[1].float()

    def check(self, needs: Need, taps: Sequence[Tap]) -> None:
        """Raise UnsuitedError if this model can't give what a detector asks for."""
        if Need.MAPS in needs and self.layers.map is None:
            raise UnsuitedError("needs a feature map, and the model has none larger than 1 x 1: --map-layer names one")
        for tap in taps:
            self.sites(tap)

    def sites(self, tap: Tap) -> list[Site]:
        """Where `tap` reads this model."""
        stages, spatial = self.layers.stages, self.layers.spatial
        sites = []
        for layer in range(len(stages)) if tap.layers is None else tap.layers:
            if isinstance(layer, int) and -len(stages) <= layer < len(stages):
                sites.append(stages[layer])
            elif isinstance(layer, float) and stages and 0 < layer <= 1:
                sites.append(stages[math.ceil(layer * len(stages)) - 1])
            elif layer == _PIXELS.name:
                sites.append(_PIXELS)
            elif isinstance(layer, str) and layer in spatial:
                sites.append(spatial[layer])
            else:
                raise UnsuitedError(f"can't read a map at layer {layer!r}; the stages are {some(self.stages, 12)}")
        if not sites:
            raise UnsuitedError("needs inner feature maps, and the model has none")
        return sites

    @cached_property
    def _fast(self) -> tuple[nn.Module, torch.dtype]:
        """The model in the precision asked for, or in float32 if that is too coarse for it."""
        if self.dtype != torch.float32 and (fast := self._faster(self.dtype)):
            return fast, self.dtype
        self.dtype = torch.float32
        return self._exact

    @cached_property
    def _exact(self) -> tuple[nn.Module, torch.dtype]:
        return self._faster(torch.float32) or self.module, torch.float32

    def _faster(self, dtype: torch.dtype) -> nn.Module | None:
        """A faster copy, if it gives the model's features."""
        try:
            with torch.inference_mode(False), torch.no_grad():
                inputs = self.inputs(self.synthetic)
                fast = faster_copy(self.module, inputs, dtype)
                runners = (fast, dtype), (self.module, torch.float32)
                error = relative_error(*(self._forward(runner, inputs, False, ())[0] for runner in runners))
            if error <= TOLERANCE[dtype]:
                return fast
            cause = f"its features move by {error:.1%}"
        except Exception as failure:  # whatever the model's own code raises
            cause = first_line(failure)
        log.info("The model's fast %s form is not used: %s.", str(dtype).removeprefix("torch."), cause)
        return None

    def _forward(
        self, runner: tuple[nn.Module, torch.dtype], inputs: Tensor, want_map: bool, taps: Sequence[Tap]
    ) -> tuple[Tensor, Any, dict[str, list[Any]]]:
        module, dtype = runner
        seen: dict[str, Any] = {}
        tapped: dict[str, list[Any]] = {}
        readers: dict[Site, list[Callable[[Tensor], None]]] = defaultdict(list)
        if want_map:
            self.check(Need.MAPS, ())
            assert self.layers.map is not None
            # Cloned: the next layer may work in place.
            readers[self.layers.map].append(lambda found: seen.update(map=found.to(dtype, copy=True)))
        for tap in taps:
            sites = self.sites(tap)
            tapped[tap.key] = [None] * len(sites)
            for position, site in enumerate(sites):
                readers[site].append(self._reducer(tap, tapped[tap.key], position))

        for read in readers.pop(_PIXELS, ()):
            read(self.preprocess.denormalise(inputs))

        def see(site: Site, _: nn.Module, arguments: Any, output: Any) -> None:
            if site.name == self.layers.head:
                seen["features"] = arguments[0]
            for read in readers.get(site, ()):
                found = as_map(first_tensor(output), inputs)
                assert found is not None
                read(found)

        names = [site.name for site in readers] + ([self.layers.head] if self.layers.head else [])
        precision = nullcontext() if dtype == torch.float32 else torch.autocast(self.device.type, dtype)
        with self._lock, precision, watching(module, names, see):
            output = first_tensor(module(inputs))
        return seen.get("features", output).flatten(1).float(), seen.get("map"), tapped

    def _reducer(self, tap: Tap, results: list[Any], position: int) -> Callable[[Tensor], None]:
        def read(found: Tensor) -> None:
            with torch.autocast(self.device.type, enabled=False):
                results[position] = tap.reduce(found.float()).clone()

        return read


def relative_error(found: Tensor, expected: Tensor) -> float:
    """‖found − expected‖ / ‖expected‖, which is infinite where the shapes differ or a value is NaN."""
    if found.shape != expected.shape:
        return float("inf")
    return float(((found - expected).norm() / expected.norm().clamp_min(1e-12)).nan_to_num(float("inf")))
