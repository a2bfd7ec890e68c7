"""Each check takes a detector, works on copies of it, and raises AssertionError with what went wrong."""

import tempfile
from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from whyood.detectors.base import Detector
from whyood.detectors.contract.fixture import World, make_world
from whyood.detectors.registry import create
from whyood.errors import NotFittedError, WhyoodError
from whyood.signals.detections import Detections
from whyood.signals.signals import Signals


def check_detector(detector: Detector | str) -> None:
    """Run every check."""
    for check in CHECKS:
        check(create(detector))


def check_direction(detector: Detector) -> None:
    """Plainly unusual images score higher than normal ones."""
    fitted, world = _fitted(detector)
    normal, unusual = fitted.score(world.normal), fitted.score(world.unusual)
    _expect(normal.shape == (len(world.normal),), f"there must be one score an image, not {normal.shape}")
    auroc = float(np.mean((np.sign(unusual[:, None] - normal) + 1) / 2))
    _expect(auroc >= 0.9, f"higher must mean more unusual, but the AUROC on easy data is {auroc:.2f}")


def check_batch_and_order(detector: Detector) -> None:
    """An image's score depends neither on its neighbours nor on its place."""
    fitted, world = _fitted(detector)
    for signals in (world.normal, world.unusual):
        together = fitted.score(signals)
        backwards = fitted.score(signals[torch.arange(len(signals)).flip(0)])[::-1]
        _expect_close(backwards, together, "scores depend on the order of the images")
        alone = np.concatenate([fitted.score(signals[[row]]) for row in range(len(signals))])
        _expect_close(alone, together, "scores depend on the batch")


def check_scoring_changes_nothing(detector: Detector) -> None:
    """Scoring leaves the detector as it was. Other detectors read the same signals, so those stay as they were too."""
    fitted, world = _fitted(detector)
    first = fitted.score(world.unusual)
    fitted.score(world.normal)
    untouched = make_world(detector)
    _expect(_same(world.train, untouched.train), "fitting changed the signals that it was given")
    _expect(_same(world.unusual, untouched.unusual), "scoring changed the signals that it was given")
    _expect(np.array_equal(fitted.score(world.unusual), first), "scoring twice gives other scores")


def check_caller_modes(detector: Detector) -> None:
    """Scores are the same inside `torch.inference_mode` and `torch.autocast`, where a guard is often called."""
    fitted, world = _fitted(detector)
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        inside = fitted.score(world.unusual[torch.arange(len(world.unusual))])
    _expect_close(inside, fitted.score(world.unusual), "scores depend on the caller's torch modes")


def check_repeat_fit(detector: Detector) -> None:
    """The same data and seed give the same scores, whatever the detector was fitted on before."""
    fitted, world = _fitted(detector)
    other = make_world(detector, seed=1)
    again = create(detector).fit(other.train, other.context)
    again.score(other.normal)
    again.fit(world.train, world.context)
    _expect_close(again.score(world.unusual), fitted.score(world.unusual), "a second fit gives other scores")


def check_save_and_load(detector: Detector) -> None:
    """A loaded detector scores, gives reasons and explains exactly as the saved one did."""
    fitted, world = _fitted(detector)
    with tempfile.TemporaryDirectory() as folder:
        fitted.save(Path(folder, "saved"))
        loaded = type(detector).load(Path(folder, "saved"), world.context.network)
    for signals in (world.normal, world.unusual):
        _expect(np.array_equal(loaded.score(signals), fitted.score(signals)), "loading changes the scores")
    reasons = fitted.reasons(world.unusual)
    _expect(len(reasons) == len(world.unusual) and all(reasons), "there must be a reason for each image")
    _expect(loaded.reasons(world.unusual) == reasons, "loading changes the reasons")
    for signals in (world.normal[:1], world.unusual[:1]):
        _expect(_same(loaded.explain(signals), fitted.explain(signals)), "loading changes an explanation")
    _expect(_same(loaded.describe(), fitted.describe()), "loading changes the description")


def check_use_before_fit(detector: Detector) -> None:
    """Scoring before `fit` raises NotFittedError."""
    try:
        create(detector).score(make_world(detector).normal)
    except NotFittedError:
        return
    raise AssertionError("scoring before fit must raise NotFittedError")


def check_degenerate_input(detector: Detector) -> None:
    """No images, blank ones and saturated logits get finite scores; so does a fit with no spread or with gaps."""
    fitted, world = _fitted(detector)
    _expect(fitted.score(world.normal[:0]).shape == (0,), "no images must give no scores")
    _expect_finite(fitted, _blank(world.normal[:2]), "images whose signals are all zero")
    logits = world.normal.require("logits")
    _expect_finite(fitted, replace(world.normal, logits=1000.0 * (logits == logits.amax(1, True))), "huge logits")

    gaps = world.train[(world.train.require("labels") != 1).nonzero()[:, 0]]
    _expect_finite(create(detector).fit(gaps, world.context), world.normal, "a class missing from the fit")
    for rows, case in (([0] * 120, "identical images"), ([0], "one image"), (range(0, 240, 4), "one class")):
        try:
            poor = create(detector).fit(world.train[list(rows)], world.context)
        except WhyoodError:  # a clear refusal is as good
            continue
        for signals in (world.train[:4], world.unusual):
            _expect_finite(poor, signals, f"a fit on {case}")


CHECKS: tuple[Callable[[Detector], None], ...] = (
    check_direction,
    check_batch_and_order,
    check_scoring_changes_nothing,
    check_caller_modes,
    check_repeat_fit,
    check_save_and_load,
    check_use_before_fit,
    check_degenerate_input,
)


def _fitted(detector: Detector) -> tuple[Detector, World]:
    world = make_world(detector)
    return create(detector).fit(world.train, world.context), world


def _blank(signals: Signals) -> Signals:
    nothing = Detections(np.zeros((0, 4), np.float32), np.zeros(0, np.int64), np.zeros(0, np.float32), (16, 16))
    zeros = {name: torch.zeros_like(signals.require(name)) for name in ("features", "logits", "maps", "pixels")}
    taps = {key: [torch.zeros_like(layer) for layer in layers] for key, layers in signals.taps.items()}
    return Signals(**{**signals.columns(), **zeros, "objects": [nothing] * len(signals)}, taps=taps)


def _same(one: Any, other: Any) -> bool:
    """Whether two trees of plain data are equal."""
    if type(one) is not type(other):
        return False
    if is_dataclass(one):
        return all(_same(getattr(one, item.name), getattr(other, item.name)) for item in fields(one))
    if isinstance(one, dict):
        return _same(list(one.items()), list(other.items()))
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(_same, one, other))
    if isinstance(one, torch.Tensor | np.ndarray | float):
        return np.array_equal(one, other, equal_nan=np.asarray(one).dtype.kind == "f")
    return bool(one == other)


def _expect(holds: bool, fault: str) -> None:
    if not holds:
        raise AssertionError(fault)


def _expect_close(found: np.ndarray, expected: np.ndarray, fault: str) -> None:
    gap = float(np.abs(found - expected).max())
    _expect(gap <= 1e-4 * float(np.abs(expected).max()) + 1e-7, f"{fault}: they differ by up to {gap:.3g}")


def _expect_finite(detector: Detector, signals: Signals, case: str) -> None:
    _expect(bool(np.isfinite(detector.score(signals)).all()), f"scores must be finite with {case}")
