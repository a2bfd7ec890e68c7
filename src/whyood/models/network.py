"""Any image model behind one interface: pixels in, `Signals` out, in one pass."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from whyood.errors import UnsuitedError, WhyoodError, first_line, some
from whyood.models.layers import Site, as_map, find_layers, first_tensor, watching
from whyood.models.preprocess import Preprocess
from whyood.models.runtime.devices import is_native, name_of, synthetic_images
from whyood.models.runtime.eager import Hooked, Runner, faster_copy
from whyood.models.runtime.onednn import fuse
from whyood.models.runtime.onednn.prune import pruned
from whyood.models.runtime.onednn.trace import Tape, record
from whyood.models.runtime.threads import lane_count, side_by_side, uploaded
from whyood.signals.head import Head
from whyood.signals.signals import Need, Signals, Tap

log = logging.getLogger(__name__)

R = TypeVar("R", bound=Runner)

# The relative error in features that a precision may have. Other weights give errors near 1.
TOLERANCE = {torch.float32: 5e-3, torch.float16: 0.05, torch.bfloat16: 0.1}
_PIXELS = Site("pixels", -1)
_MOST_IN_A_LANE = 16

_Outputs = tuple[Tensor, Any, dict[str, list[Any]]]
"""Features, the map or None, and each tap's layers."""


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
        seen: dict[str, Any] = {}

        def see(site: Site, _: nn.Module, arguments: Any, output: Any) -> None:
            seen[site.name] = first_tensor(arguments if site.name else output)

        ends = ["", *(name for name, part in module.named_modules() if isinstance(part, nn.Linear | nn.Conv2d))]
        try:
            with watching(module, ends, see):
                inputs = self.inputs(self.synthetic)
                self.layers = find_layers(module, inputs, head_layer, map_layer, headless=headless)
        except WhyoodError:
            raise
        except Exception as error:  # whatever the model's own code raises
            raise WhyoodError(
                f"the model fails on an input of shape {tuple(self.synthetic.shape[1:])}; check its "
                f"preprocessing ({first_line(error)})"
            ) from error
        self.head = Head.of(module.get_submodule(self.layers.head)) if self.layers.head else None
        self._expected = seen[self.layers.head or ""].flatten(1)
        self._plain = Hooked(self.module, self.layers.head)
        self._usual = frozenset(filter(None, (*self.layers.stages, self.layers.map)))
        self._tapes: dict[tuple[int, frozenset[Site], torch.dtype], Tape | None] = {}
        self._copies: dict[torch.dtype, Hooked | None] = {}

    def __getstate__(self) -> dict[str, Any]:
        """The fast forms suit one machine, and are made again."""
        return vars(self) | {"_tapes": {}, "_copies": {}}

    @property
    def stages(self) -> list[str]:
        """Names of the inner layers that a `Tap` reads by default, first to last."""
        return [site.name for site in self.layers.stages]

    @property
    def batch_size(self) -> int:
        """Images to run at once: on a CPU, few enough for the activations to stay in its cache."""
        height, width = self.preprocess.size
        return max(1, min(256, (8 if self.device.type == "cpu" else 64) * 224 * 224 // (height * width)))

    @property
    def appetite(self) -> int:
        """Images to give `run` at once, so that every core has several turns, or a GPU's copies overlap its work."""
        return 4 * (lane_count() * self._lane_size if fuse.available(self.device) else self.batch_size)

    @cached_property
    def fingerprint(self) -> Tensor:
        """The features of fixed synthetic images, by which a saved monitor knows its model."""
        return self.run(self.synthetic).require("features")

    def gives(self, fingerprint: Tensor, dtype: torch.dtype) -> bool:
        """Whether `fingerprint`, taken in `dtype`, is this model's but for rounding."""
        return relative_error(self.fingerprint, fingerprint) <= max(TOLERANCE[dtype], TOLERANCE[self.dtype])

    def inputs(self, pixels: Tensor) -> Tensor:
        """`Signals.pixels` as normalised float32 inputs on the model's device."""
        return self.preprocess.normalise(pixels.to(self.device)).contiguous()

    def run(self, pixels: Tensor, needs: Need = Need.FEATURES, taps: Sequence[Tap] = ()) -> Signals:
        """Features, and the maps, pixels and taps asked for. Logits are left to whichever head is chosen."""
        parts = self._chunks(pixels, Need.MAPS in needs, taps)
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
        return self._forward(self._copy(torch.float32) or self._plain, torch.float32, inputs)[0]

    def maps(self, inputs: Tensor) -> Tensor:
        """The last feature map of normalised inputs, as from `run` but for rounding, with gradients if they're on."""
        self._settle()
        dtype = self.dtype if self._copy(self.dtype) else torch.float32
        return self._forward(self._copy(dtype) or self._plain, dtype, inputs, True)[1].float()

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

    @property
    def _lane_size(self) -> int:
        """Images that one core takes at once: a single one, unless they are small."""
        return max(1, min(_MOST_IN_A_LANE, 224 * 224 // math.prod(self.preprocess.size)))

    def _settle(self) -> None:
        """Go back to float32 if the precision asked for is too coarse for this model."""
        if self.dtype != torch.float32 and not (self._tape(1, self._usual) or self._copy(self.dtype)):
            log.info("The model runs in float32: %s doesn't suit it on this machine.", name_of(self.dtype))
            self.dtype = torch.float32

    def _chunks(self, pixels: Tensor, want_map: bool, taps: Sequence[Tap]) -> list[_Outputs]:
        """Run by the fastest form that gives the model's outputs: a fused tape, a faster copy, or the model."""
        self._settle()

        def forward(job: tuple[Any, Tensor]) -> _Outputs:
            with torch.no_grad():
                return self._forward(job[0], self.dtype, self.inputs(job[1]), want_map, taps)

        mapped = [self.layers.map] if want_map and self.layers.map else []
        sites = frozenset(mapped).union(*map(self.sites, taps)) - {_PIXELS}
        whole = len(pixels) - len(pixels) % self._lane_size
        chunks = [*pixels[:whole].split(self._lane_size), *pixels[whole:].split(1)]
        jobs = [(self._tape(len(chunk), sites), chunk) for chunk in chunks if len(chunk)]
        if jobs and all(tape for tape, _ in jobs):
            return side_by_side(forward, jobs)
        runner = self._copy(self.dtype) or self._plain
        return [forward((runner, chunk)) for chunk in uploaded(pixels.split(self.batch_size), self.device)]

    def _tape(self, size: int, sites: frozenset[Site]) -> Tape | None:
        """For `size` images. One recording, on one synthetic image, serves all the usual sites; the other checks it."""
        key = (size, sites, self.dtype)
        if key not in self._tapes:
            full = None if sites >= self._usual else self._tape(size, sites | self._usual)

            def make() -> Tape:
                if full:
                    return pruned(full, sites)
                tape = record(self.module, self.inputs(self.synthetic[[0] * size]), sites, self.layers.head)
                return fuse.fused(tape, self.dtype)

            rows = [(row + 1) % 2 for row in range(size)]
            possible = full or (sites >= self._usual and fuse.available(self.device))
            self._tapes[key] = (self._checked(make, self.dtype, rows) or full) if possible else None
        return self._tapes[key]

    def _copy(self, dtype: torch.dtype) -> Hooked | None:
        """For any number of images, any device, and gradients."""

        def make() -> Hooked:
            return Hooked(faster_copy(self.module, self.inputs(self.synthetic[:1]), dtype), self.layers.head)

        if dtype not in self._copies:
            crawls = self.device.type == "cpu" and not is_native(dtype, self.device)
            self._copies[dtype] = None if crawls else self._checked(make, dtype, [0, 1])
        return self._copies[dtype]

    def _checked(self, make: Callable[[], R], dtype: torch.dtype, rows: list[int]) -> R | None:
        """What `make` makes, if it gives the model's features for those synthetic images."""
        try:
            with self._plain.lock, torch.inference_mode(False), torch.no_grad(), self._autocast(torch.float32):
                runner = make()
                found = self._forward(runner, dtype, self.inputs(self.synthetic[rows]))[0]
            error = relative_error(found, self._expected[rows])
            if error <= TOLERANCE[dtype]:
                return runner
            cause = f"its features move by {error:.1%}"
        except Exception as failure:  # whatever the model's own code raises
            cause = first_line(failure)
        log.debug("A fast %s form of the model is not used: %s.", name_of(dtype), cause)
        return None

    def _autocast(self, dtype: torch.dtype) -> torch.autocast:
        """Also turns off any that the caller has on."""
        lower = dtype != torch.float32
        return torch.autocast(self.device.type, dtype if lower else None, enabled=lower)

    def _forward(
        self, runner: Runner, dtype: torch.dtype, inputs: Tensor, want_map: bool = False, taps: Sequence[Tap] = ()
    ) -> _Outputs:
        maps: list[Tensor] = []
        tapped: dict[str, list[Any]] = {}
        readers: dict[Site, list[Callable[[Tensor], None]]] = defaultdict(list)
        if want_map:
            self.check(Need.MAPS, ())
            assert self.layers.map is not None
            # Cloned: the next layer may work in place.
            readers[self.layers.map].append(lambda found: maps.append(found.to(dtype, copy=True)))
        for tap in taps:
            sites = self.sites(tap)
            tapped[tap.key] = [None] * len(sites)
            for position, site in enumerate(sites):
                readers[site].append(self._reducer(tap, tapped[tap.key], position))

        for read in readers.pop(_PIXELS, ()):
            read(self.preprocess.denormalise(inputs))

        def show(site: Site, output: Tensor) -> None:
            found = as_map(output, inputs)
            assert found is not None
            for read in readers[site]:
                read(found)

        with self._autocast(dtype):
            features = runner(inputs, {site: partial(show, site) for site in readers})
        return features.reshape(len(inputs), -1).float(), maps[0] if maps else None, tapped

    def _reducer(self, tap: Tap, results: list[Any], position: int) -> Callable[[Tensor], None]:
        def read(found: Tensor) -> None:
            with self._autocast(torch.float32):
                results[position] = tap.reduce(found.float()).clone()

        return read


def relative_error(found: Tensor, expected: Tensor) -> float:
    """‖found − expected‖ / ‖expected‖, which is infinite where the shapes differ or a value is NaN."""
    if found.shape != expected.shape:
        return float("inf")
    return float(((found - expected).norm() / expected.norm().clamp_min(1e-12)).nan_to_num(float("inf")))
