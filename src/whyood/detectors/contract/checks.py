"""Each check takes a detector, works on copies of it, and raises AssertionError with what went wrong."""

import tempfile
from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from whyood.detectors.base import Detector
from whyood.detectors.contract.fixture import Fixture, make_fixture
from whyood.detectors.registry import create_detector
from whyood.errors import NotFittedError, WhyoodError
from whyood.signals.detections import Detections
from whyood.signals.signals import Signals


def check_detector(detector: Detector | str) -> None:
    """Run every check of the contract on copies of a detector.

    Args:
        detector: The detector, or its name with any settings.

    Raises:
        AssertionError: A check fails. The message says what went wrong.

    Example:
        >>> check_detector(MyDetector(k=3))
    """
    for check in CHECKS:
        check(create_detector(detector))


def check_direction(detector: Detector) -> None:
    """Check that plainly unusual images score higher than normal ones.

    Args:
        detector: The detector, which is copied.

    Raises:
        AssertionError: The check fails.
    """
    fitted, fixture = _fit_copy(detector)
    normal, unusual = fitted.score(fixture.normal), fitted.score(fixture.unusual)
    _expect(normal.shape == (len(fixture.normal),), f"there must be one score an image, not {normal.shape}")
    auroc = float(np.mean((np.sign(unusual[:, None] - normal) + 1) / 2))
    _expect(auroc >= 0.9, f"higher must mean more unusual, but the AUROC on easy data is {auroc:.2f}")


def check_batch_and_order(detector: Detector) -> None:
    """Check that an image's score depends neither on its batch nor on its position there.

    Args:
        detector: The detector, which is copied.

    Raises:
        AssertionError: The check fails.
    """
    fitted, fixture = _fit_copy(detector)
    for signals in (fixture.normal, fixture.unusual):
        together = fitted.score(signals)
        backwards = fitted.score(signals[torch.arange(len(signals)).flip(0)])[::-1]
        _expect_close(backwards, together, "scores depend on the order of the images")
        alone = np.concatenate([fitted.score(signals[[row]]) for row in range(len(signals))])
        _expect_close(alone, together, "scores depend on the batch")


def check_scoring_changes_nothing(detector: Detector) -> None:
    """Check that scoring changes neither the detector nor the signals, which other detectors read too.

    Args:
        detector: The detector, which is copied.

    Raises:
        AssertionError: The check fails.
    """
    fitted, fixture = _fit_copy(detector)
    first = fitted.score(fixture.unusual)
    fitted.score(fixture.normal)
    untouched = make_fixture(detector)
    _expect(_is_same(fixture.train, untouched.train), "fitting changed the signals that it was given")
    _expect(_is_same(fixture.unusual, untouched.unusual), "scoring changed the signals that it was given")
    _expect(np.array_equal(fitted.score(fixture.unusual), first), "scoring twice gives other scores")


def check_caller_modes(detector: Detector) -> None:
    """Check that scores are the same inside `torch.inference_mode` and `torch.autocast`.

    Args:
        detector: The detector, which is copied.

    Raises:
        AssertionError: The check fails.
    """
    fitted, fixture = _fit_copy(detector)
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        inside = fitted.score(fixture.unusual[torch.arange(len(fixture.unusual))])
    _expect_close(inside, fitted.score(fixture.unusual), "scores depend on the caller's torch modes")


def check_repeat_fit(detector: Detector) -> None:
    """Check that the same data and seed give the same scores, whatever the detector was fitted on before.

    Args:
        detector: The detector, which is copied.

    Raises:
        AssertionError: The check fails.
    """
    fitted, fixture = _fit_copy(detector)
    other = make_fixture(detector, seed=1)
    again = create_detector(detector).fit(other.train, other.context)
    again.score(other.normal)
    again.fit(fixture.train, fixture.context)
    _expect_close(again.score(fixture.unusual), fitted.score(fixture.unusual), "a second fit gives other scores")


def check_save_and_load(detector: Detector) -> None:
    """Check that a loaded detector scores, gives reasons and explains exactly as the saved one did.

    Args:
        detector: The detector, which is copied.

    Raises:
        AssertionError: The check fails.
    """
    fitted, fixture = _fit_copy(detector)
    with tempfile.TemporaryDirectory() as folder:
        fitted.save(Path(folder, "saved"))
        loaded = type(detector).load(Path(folder, "saved"), fixture.context.network)
    for signals in (fixture.normal, fixture.unusual):
        _expect(np.array_equal(loaded.score(signals), fitted.score(signals)), "loading changes the scores")
    reasons = fitted.reasons(fixture.unusual)
    _expect(len(reasons) == len(fixture.unusual) and all(reasons), "there must be a reason for each image")
    _expect(loaded.reasons(fixture.unusual) == reasons, "loading changes the reasons")
    for signals in (fixture.normal[:1], fixture.unusual[:1]):
        _expect(_is_same(loaded.explain(signals), fitted.explain(signals)), "loading changes an explanation")
    _expect(_is_same(loaded.describe(), fitted.describe()), "loading changes the description")


def check_use_before_fit(detector: Detector) -> None:
    """Check that scoring before `fit` raises NotFittedError.

    Args:
        detector: The detector, which is copied.

    Raises:
        AssertionError: The check fails.
    """
    try:
        create_detector(detector).score(make_fixture(detector).normal)
    except NotFittedError:
        return
    raise AssertionError("scoring before fit must raise NotFittedError")


def check_degenerate_input(detector: Detector) -> None:
    """Check that scores are finite for blank images, saturated logits, and a fit with no spread or with gaps.

    Args:
        detector: The detector, which is copied.

    Raises:
        AssertionError: The check fails.
    """
    fitted, fixture = _fit_copy(detector)
    _expect(fitted.score(fixture.normal[:0]).shape == (0,), "no images must give no scores")
    _expect_finite(fitted, _make_blank(fixture.normal[:2]), "images whose signals are all zero")
    logits = fixture.normal.require("logits")
    _expect_finite(fitted, replace(fixture.normal, logits=1000.0 * (logits == logits.amax(1, True))), "huge logits")

    gaps = fixture.train[(fixture.train.require("labels") != 1).nonzero()[:, 0]]
    _expect_finite(create_detector(detector).fit(gaps, fixture.context), fixture.normal, "a class missing from the fit")
    for rows, case in (([0] * 120, "identical images"), ([0], "one image"), (range(0, 240, 4), "one class")):
        try:
            poor = create_detector(detector).fit(fixture.train[list(rows)], fixture.context)
        except WhyoodError:  # a clear refusal is as good
            continue
        for signals in (fixture.train[:4], fixture.unusual):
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


def _fit_copy(detector: Detector) -> tuple[Detector, Fixture]:
    fixture = make_fixture(detector)
    return create_detector(detector).fit(fixture.train, fixture.context), fixture


def _make_blank(signals: Signals) -> Signals:
    nothing = Detections(np.zeros((0, 4), np.float32), np.zeros(0, np.int64), np.zeros(0, np.float32), (16, 16))
    zeros = {name: torch.zeros_like(signals.require(name)) for name in ("features", "logits", "maps", "pixels")}
    taps = {key: [torch.zeros_like(layer) for layer in layers] for key, layers in signals.taps.items()}
    return Signals(**{**signals.columns(), **zeros, "objects": [nothing] * len(signals)}, taps=taps)


def _is_same(one: Any, other: Any) -> bool:
    """Whether two trees of plain data are equal."""
    if type(one) is not type(other):
        return False
    if is_dataclass(one):
        return all(_is_same(getattr(one, item.name), getattr(other, item.name)) for item in fields(one))
    if isinstance(one, dict):
        return _is_same(list(one.items()), list(other.items()))
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(_is_same, one, other, strict=True))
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
