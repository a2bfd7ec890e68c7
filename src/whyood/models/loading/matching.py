"""Choosing the weights in a checkpoint that are a model's, and loading them strictly."""

import logging
import re
from collections import defaultdict
from dataclasses import dataclass, field
from operator import attrgetter

import torch
from torch import Tensor, nn

from whyood.errors import WhyoodError, join_first
from whyood.models.loading.checkpoint import Checkpoint, Weights

log = logging.getLogger(__name__)

# Of several copies of the weights, the one under the earliest of these is taken.
_USUAL_KEYS = ("", "state_dict_ema", "model_ema", "state_dict", "model_state_dict", "model_state", "model", "net")
_HEAD_KEY = re.compile(r"(?:^|[._])(?:head|classifier|fc|linear)(?:$|[._])")
_AVERAGED = re.compile(r"(?<![a-z])(?:ema|swa|averaged)(?![a-z])|(?<![A-Z])(?:EMA|SWA|Ema|Swa)(?![a-z])")
# What DataParallel, torch.compile, FSDP and activation checkpointing put in the names of the part that they wrap.
_WRAPPERS = {"module", "_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"}
# What only training reads: losses, metrics, teachers, auxiliary heads, and the counts of averagers and profilers.
_FOR_TRAINING = re.compile(
    r"^[^.]*(loss|criterion|(?<![a-z])metric|teacher|(class|pos)_weight|n_averaged)|^aux|(^|\.)total_(ops|params)$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Selection:
    """The weights that a checkpoint holds for one model, under the model's names."""

    weights: Weights
    outer_layers: Weights
    """The layers of a wrapper around the model, which may change its outputs."""
    left_out: list[str]
    source: str
    """Where the weights were, if the checkpoint has other copies or they are averaged; else empty."""
    averaged: bool
    separate_head: Weights = field(default_factory=dict)
    """The state dicts that were saved apart from the model's, under a name for a head."""


@dataclass(frozen=True)
class _Copy:
    """The keys that start with `prefix`, in the state dict at `place`."""

    place: str
    prefix: str
    parameters: frozenset[str]
    """Those of them that name one of the model's parameters."""

    @property
    def source(self) -> str:
        return f"{self.place}.{self.prefix}".strip(".")

    @property
    def averaged(self) -> int:
        """How often the names say so. An averager may hold both copies, as `ema.model` and `ema.ema_model`."""
        return len(_AVERAGED.findall(self.source))


def select_weights(checkpoint: Checkpoint, module: nn.Module, *, prefer_averaged: bool) -> Selection:
    """Find the model's weights under any key and prefix.

    Raises:
        WhyoodError: There are several copies that differ, and their names don't say which is meant.
    """
    if list(checkpoint) == [""] and checkpoint[""].keys() == module.state_dict().keys():
        return Selection(checkpoint[""], {}, [], "", averaged=False)
    names, copies = _find_copies(checkpoint, module)

    def rank(copy: _Copy, *, averaged_first: bool) -> tuple[int, ...]:
        keys = (copy.place.partition(".")[0], copy.prefix.partition(".")[0])
        usual = (_USUAL_KEYS.index(key) if key in _USUAL_KEYS else len(_USUAL_KEYS) for key in keys)
        return -copy.averaged if averaged_first else copy.averaged, *usual

    def read(copy: _Copy) -> Weights:
        others = tuple(c.prefix for c in copies if c.place == copy.place and len(c.prefix) > len(copy.prefix))
        stored = checkpoint[copy.place].items()
        inside = {
            k.removeprefix(copy.prefix): v for k, v in stored if k.startswith(copy.prefix) and not k.startswith(others)
        }
        return {names.get(_drop_wrappers(key), key): value for key, value in inside.items()}

    chosen = min(copies, key=lambda copy: rank(copy, averaged_first=prefer_averaged))
    weights = read(chosen)
    for other in copies:
        tied = rank(other, averaged_first=True) == rank(chosen, averaged_first=True)
        if other is not chosen and tied and not _are_equal(read(other), weights):
            raise WhyoodError(
                f"the checkpoint holds different weights under {chosen.source} and {other.source}: save the ones "
                "that you use, with torch.save(model.state_dict(), FILE)"
            )
    if chosen.averaged:  # some averagers keep no buffers or frozen layers
        weights = read(min(copies, key=lambda copy: rank(copy, averaged_first=False))) | weights

    expected = module.state_dict()
    unused = [key for key, value in weights.items() if key not in expected and _is_unused(key, value, module)]
    prefixes = tuple(copy.prefix for copy in copies if copy.place == chosen.place)
    outside = {key: value for key, value in checkpoint[chosen.place].items() if not key.startswith(prefixes)}
    layers = {key: value for key, value in outside.items() if _is_outer_layer(key, value, chosen.prefix)}
    heads = [place for place in checkpoint if place != chosen.place and _HEAD_KEY.search(place)]
    return Selection(
        {key: value for key, value in weights.items() if key not in unused},
        layers,
        [*unused, *(key for key in outside if key not in layers)],
        chosen.source if len(copies) > 1 or chosen.averaged else "",
        bool(chosen.averaged),
        {f"{place}.{key}": value for place in heads for key, value in checkpoint[place].items()},
    )


def _find_copies(checkpoint: Checkpoint, module: nn.Module) -> tuple[dict[str, str], list[_Copy]]:
    """Return the model's name for each name that a checkpoint may use, and the copies of its weights."""
    parameters = {name for name, _ in module.named_parameters(remove_duplicate=False)}
    names = {_drop_wrappers(name): name for name in module.state_dict()}
    for spelling in (names, _number_children(names, module), _drop_first_part(names)):
        known = {key for key, name in spelling.items() if name in parameters}
        copies = [copy for place, weights in checkpoint.items() for copy in _find_prefixes(place, weights, known)]
        if any(2 * len(copy.parameters) > len(known) for copy in copies):
            most = max(len(copy.parameters) for copy in copies)
            return spelling, [c for c in copies if 2 * len(c.parameters) > most and _is_in_use(c, checkpoint)] or copies
    return names, [_Copy(max(checkpoint, key=lambda place: len(checkpoint[place])), "", frozenset())]


def _find_prefixes(place: str, weights: Weights, parameters: set[str]) -> list[_Copy]:
    """List the prefixes under which a state dict has the most of a model's parameters."""
    found = defaultdict(set)
    for key in weights:
        for start in (0, *(dot.end() for dot in re.finditer(r"\.", key))):
            if _drop_wrappers(key[start:]) in parameters:
                found[key[:start]].add(key)
    most = max(map(len, found.values()), default=0)
    longest = {frozenset(found[prefix]): prefix for prefix in sorted(found, key=len) if len(found[prefix]) == most}
    return [_Copy(place, prefix, keys) for keys, prefix in longest.items()]


def _drop_wrappers(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in _WRAPPERS)


def _number_children(names: dict[str, str], module: nn.Module) -> dict[str, str]:
    """Spell the names as `nn.Sequential(*model.children())` does, for a ResNet, which runs its children in turn."""
    if type(module).__name__ != "ResNet":
        return {}
    numbers = {child: number for number, (child, _) in enumerate(module.named_children())}
    parts = ((*key.partition(".")[::2], name) for key, name in names.items())
    return {f"{numbers[child]}.{rest}": name for child, rest, name in parts if child in numbers}


def _drop_first_part(names: dict[str, str]) -> dict[str, str]:
    """Spell the names as the inner model does, where the model is a wrapper with no weights of its own."""
    is_wrapper = len({key.partition(".")[0] for key in names}) == 1 and any(key.count(".") > 1 for key in names)
    return {key.partition(".")[2]: name for key, name in names.items()} if is_wrapper else {}


def _is_in_use(copy: _Copy, checkpoint: Checkpoint) -> bool:
    """Tell whether a copy is not an average of nothing yet, nor the plain weights that MMEngine files as averaged."""
    weights = checkpoint[copy.place]
    count = weights.get(f"{copy.prefix.removesuffix('module.')}n_averaged")
    return (count is None or bool(count.any())) and not (copy.place == "ema_state_dict" and "steps" in weights)


def _are_equal(first: Weights, second: Weights) -> bool:
    return first.keys() == second.keys() and all(torch.equal(value, second[key]) for key, value in first.items())


def _is_unused(key: str, value: Tensor, module: nn.Module) -> bool:
    """Tell whether a tensor that the model's state dict lacks is for training, or a constant that the model has too."""
    if _FOR_TRAINING.search(key):
        return True
    try:
        own = attrgetter(key)(module)
    except AttributeError:
        return False
    return isinstance(own, Tensor) and torch.equal(own.cpu(), value)


def _is_outer_layer(key: str, value: Tensor, prefix: str) -> bool:
    """Tell whether a tensor outside the model's prefix is a layer's, and not a wrapper's buffer or for training."""
    parts, inner = key.split("."), prefix.split(".")
    shared = next((n for n, (one, other) in enumerate(zip(parts, inner, strict=False)) if one != other), 0)
    is_layer = parts[-1] in ("bias", "running_mean") or (parts[-1] == "weight" and value.ndim > 1)
    return is_layer and not _FOR_TRAINING.search(".".join(parts[shared:]))


def list_mismatches(module: nn.Module, selection: Selection) -> list[tuple[str, list[str]]]:
    """List each way in which the weights don't fit, and the tensors concerned."""
    expected, weights = module.state_dict(), selection.weights
    missing = [key for key in expected if key not in weights and not key.endswith("num_batches_tracked")]
    extra = [*(key for key in weights if key not in expected), *selection.outer_layers]
    shapes = [
        f"{key} is {list(weights[key].shape)} where the model's is {list(tensor.shape)}"
        for key, tensor in expected.items()
        if key in weights and weights[key].shape != tensor.shape
    ]
    found = (("shapes differ:", shapes), ("they lack", missing), ("the model has no", extra))
    return [(problem, keys) for problem, keys in found if keys]


def load_strictly(module: nn.Module, selection: Selection, model: str, advice: str = "") -> None:
    """Load weights into a model and log which they are; or say which of them don't fit, followed by `advice`."""
    if problems := list_mismatches(module, selection):
        listed = "; ".join(f"{problem} {join_first(keys, 2)}" for problem, keys in problems)
        raise WhyoodError(f"the weights don't fit {model}: {listed}{advice}")
    module.load_state_dict(selection.weights, strict=False)
    if selection.source:
        log.info("Using the checkpoint's %sweights under %s.", "averaged " * selection.averaged, selection.source)
    if selection.left_out:
        log.info("Left out of the checkpoint, as not the model's: %s.", join_first(selection.left_out))
