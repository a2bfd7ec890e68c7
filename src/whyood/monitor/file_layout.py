"""Checking the tree in a monitor's file, so that a wrong value is named when it is loaded.

This is the only place that calls a file with a right checksum damaged. An error that comes later is passed on as it
is, since it may well come from a user's model or detector. What each detector has learned is not looked into.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import isfinite
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from whyood.errors import WhyoodError
from whyood.io.atomic import StrPath
from whyood.models.runtime.precision import PRECISIONS


@dataclass(frozen=True)
class _Each:
    """A list, tuple or dict, as `container` says, whose values all follow `rule`."""

    container: type | tuple[type, ...]
    rule: Any


@dataclass(frozen=True)
class _NoneOr:
    """None, or a value that follows `rule`."""

    rule: Any


@dataclass(frozen=True)
class _Optional:
    """A key that may be absent, and whose value otherwise follows `rule`."""

    rule: Any


def _is_array(kind: type, axes: int, *, floats: bool = True) -> Callable[[Any], bool]:
    """Make a rule for an array of finite floats, or else of whole numbers."""

    def check(value: Any) -> bool:
        if not (isinstance(value, kind) and value.ndim == axes):  # type: ignore[attr-defined]
            return False
        values = torch.as_tensor(value)
        return values.is_floating_point() and bool(values.isfinite().all()) if floats else values.dtype == torch.int64

    return check


def _is_ascending(*, floats: bool) -> Callable[[Any], bool]:
    is_array = _is_array(np.ndarray, 1, floats=floats)
    return lambda value: is_array(value) and len(value) > 0 and bool((value[:-1] <= value[1:]).all())


def _is_one_of(*choices: str) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, str) and value in choices


def _is_size(value: Any) -> bool:
    return isinstance(value, int) or (isinstance(value, tuple) and [type(side) for side in value] == [int, int])


def _is_pair(value: Any) -> bool:
    return isinstance(value, tuple) and _is_size(value) and min(value) > 0


def _is_box(value: Any) -> bool:
    spans = (value[::2], value[1::2]) if isinstance(value, tuple) else (None,)
    return all(span and _is_window(span) and 0 <= span[0] < span[1] for span in spans)


def _is_window(value: Any) -> bool:
    return isinstance(value, tuple) and len(value) == 2 and all(isinstance(v, Real) and isfinite(v) for v in value)


# A rule is a type, a function that tells whether a value is right, a dict of rules, or one of the classes above.
_NAMES = _Each((list, tuple), str)
_HEAD = _NoneOr({"weight": _is_array(Tensor, 2), "bias": _is_array(Tensor, 1)})
_NUMBERS = _Each(tuple, float)
_BACKBONE = {
    "origin": {
        "kind": _is_one_of("hub", "folder", "architecture", "code"),
        "name": str,
        "revision": _NoneOr(str),
        "files": _NoneOr(_Each(dict, bytes)),
        "weights": _NoneOr(_Each(dict, Tensor)),
    },
    "digest": str,
    "preprocess": {
        "size": _is_size,
        "resize": _NoneOr(_is_size),
        "interpolation": str,
        "mean": _NUMBERS,
        "std": _NUMBERS,
        "channels": int,
        **dict.fromkeys(("colour", "rounding", "aspect"), _Optional(str)),
    },
    "head_layer": _NoneOr(str),
    "map_layer": _NoneOr(str),
    **dict.fromkeys(("averaged", "resized", "transform_input"), _Optional(bool)),
    "library": _Optional(_NoneOr(_is_one_of("torchvision", "timm"))),
    "pooling": _Optional(_NoneOr(_is_one_of("first", "mean"))),
    "fingerprint": Tensor,
    "precision": _is_one_of(*PRECISIONS),
}
_DETECTOR = {
    "name": str,
    "class": str,
    "builtin": bool,
    "settings": dict,
    "widths": _Each(dict, int),
    "head": _HEAD,
    "context": {"classes": _NAMES, "vocabulary": _NAMES, "seed": int, "keep_images": bool},
    "learned": dict,
}
_VIEWS = {
    "features": _is_array(Tensor, 2),
    "regions": _Optional(lambda value: isinstance(value, Tensor) and value.ndim == 4 and value.dtype == torch.int8),
    "weights": _Optional(_is_array(Tensor, 2)),
}
_SCORED = {"views": _VIEWS, "scores": _is_array(Tensor, 1), "groups": _is_array(Tensor, 1, floats=False)}
_KIND = {
    "label": _NoneOr(str),
    "view": lambda value: isinstance(value, int) and value in (0, 1),
    "direction": _is_array(Tensor, 1),
    **dict.fromkeys(("start", "slope"), float),
}
_THRESHOLD = {
    "calibration": {"interpolated": bool, "images": _NoneOr(int), "highest": _NoneOr(float)},
    "normal": _NoneOr(_SCORED),
    "examples": _NoneOr(_SCORED | {"labels": _Each(list, _NoneOr(str)), "digests": _SCORED["groups"]}),
    "kinds": _Each(list, _KIND),
    "example_p_values": _is_array(np.ndarray, 1),
}
_MONITOR = {
    "false_alarm": lambda value: isinstance(value, float) and 0 < value < 1,
    "facts": _Each(dict, str),
    "judge": {
        "panel": {
            "models": {"backbone": _NoneOr(_BACKBONE), "finder": _NoneOr({"kind": _is_one_of("model", "file")})},
            "detectors": _Each(dict, _DETECTOR),
            "context": _Each(dict, _DETECTOR),
            "left_out": _Each(dict, str),
            "classes": _NAMES,
            "head": _HEAD,
            "own_head": bool,
            "seed": int,
            "keep_images": bool,
            "decode_side": _Optional(lambda value: isinstance(value, int) and value > 0),
            "rendering": _Optional({"windows": _NoneOr(_Each(dict, _is_window)), "all_channels": bool}),
            "only_preprocessed": _Optional(bool),
            "roi": _Optional(_NoneOr({"bounds": _is_box, "size": _is_pair, "mask": _NoneOr(bytes)})),
            "zoom": _Optional(_NoneOr({"tile": _is_pair, "tiles": _is_pair, "box": _is_box})),
        },
        "fusion": _NoneOr({"centre": _is_array(np.ndarray, 1), "spread": _is_array(np.ndarray, 1)}),
        "calibration": _is_ascending(floats=True),
        "gallery": {
            "paths": _NAMES,
            "labels": _Each(list, _NoneOr(str)),
            "thumbnails": _NoneOr(_Each(list, bytes)),
            "features": _NoneOr(_is_array(Tensor, 2)),
            "groups": _is_array(Tensor, 1, floats=False),
        },
        "fitted": _is_ascending(floats=False),
        "held_out": _is_ascending(floats=False),
        "added": _Optional(_is_array(np.ndarray, 1, floats=False)),
        "threshold": _Optional(_THRESHOLD),
    },
}


def check_layout(tree: Any, path: StrPath) -> None:
    """Raise WhyoodError, naming the key, if the tree lacks one or has a value that can't be right."""
    wrong = next(_find_wrong_keys(tree, _MONITOR, "tree"), None) or next(_find_wrong_sizes(tree["judge"]), None)
    if wrong:
        raise WhyoodError(f"{path} is damaged: its {wrong.removeprefix('tree.')} is missing or wrong")


def _find_wrong_keys(value: Any, rule: Any, key: str) -> Iterator[str]:
    if isinstance(rule, _Optional):
        yield from _find_wrong_keys(value, rule.rule, key)
    elif isinstance(rule, _NoneOr):
        if value is not None:
            yield from _find_wrong_keys(value, rule.rule, key)
    elif isinstance(rule, _Each) and isinstance(value, rule.container):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):  # type: ignore[arg-type]
            yield from _find_wrong_keys(item, rule.rule, f"{key}.{name}")
    elif isinstance(rule, dict) and isinstance(value, dict):
        for name, inner in rule.items():
            if name in value:
                yield from _find_wrong_keys(value[name], inner, f"{key}.{name}")
            elif not isinstance(inner, _Optional):
                yield f"{key}.{name}"
    elif isinstance(rule, _Each | dict) or not (isinstance(value, rule) if isinstance(rule, type) else rule(value)):
        yield key


def _find_wrong_sizes(judge: dict[str, Any]) -> Iterator[str]:
    """Yield the keys of the arrays that don't fit the others, in a tree whose keys are all right."""
    panel, gallery, fusion = judge["panel"], judge["gallery"], judge["fusion"]
    detectors, backbone = len(panel["detectors"]), panel["models"]["backbone"]
    if not detectors or [len(part) for part in (fusion or {}).values()] != [detectors] * (2 if detectors > 1 else 0):
        yield "judge.fusion"
    if any(column is not None and len(column) != len(gallery["paths"]) for column in gallery.values()):
        yield "judge.gallery"
    widths = {
        rows.shape[-1:] for rows in (gallery["features"], backbone and backbone["fingerprint"]) if rows is not None
    }
    if len(widths) > 1 or (gallery["features"] is None and backbone is not None):
        yield "judge.gallery.features"
    for name in ("normal", "examples"):
        if scored := dict(judge.get("threshold", {}).get(name) or {}):
            views = scored.pop("views")
            if len(set(map(len, (*scored.values(), *views.values())))) > 1 or {views["features"].shape[1:]} != widths:
                yield f"judge.threshold.{name}"
    heads = [state["head"] for state in (panel, *panel["detectors"].values())]
    if any(heads) and not all(heads):
        yield "judge.panel.head"
    for head in filter(None, heads):
        if {len(head["weight"]), len(head["bias"])} != {len(panel["classes"])} or {head["weight"].shape[1:]} != widths:
            yield "judge.panel.head"
