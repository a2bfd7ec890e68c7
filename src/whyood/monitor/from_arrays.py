"""Checking the features and logits of a model that the caller has already run."""

from typing import Any

import torch

from whyood.detectors.arrays import as_signals
from whyood.ensemble.ensemble import GUARD_DETECTOR, Panel
from whyood.errors import UsageError, WhyoodError
from whyood.extraction.extractor import Extracted
from whyood.images import Sample
from whyood.models.network import relative_error
from whyood.signals.signals import Need, Signals

_LOGITS_MAY_DIFFER = 0.1  # as in bfloat16


def as_batch(panel: Panel, features: Any, logits: Any) -> Extracted:
    """Rows are named by their position, and one that isn't finite fails alone."""
    signals = _signals(panel, features, logits)
    finite = signals.finite_rows()
    samples = [Sample(f"[{row}]", None) for row in range(len(signals))]
    errors = [None if usable else "its features or logits are not finite" for usable in finite.tolist()]
    return Extracted(samples, errors, signals[finite.nonzero()[:, 0]])


def _signals(panel: Panel, features: Any, logits: Any) -> Signals:
    """With a probe, the model's own logits are of other classes, so the probe's are computed in their place."""
    for name, detector in panel.detectors.items():
        if detector.taps or detector.scoring_needs & (Need.MAPS | Need.PIXELS | Need.OBJECTS):
            raise UsageError(
                f"{name} reads more than features and logits: score the images, or fit the monitor with a "
                f"detector such as {GUARD_DETECTOR}, energy or knn"
            )
    signals = as_signals(features=features, logits=logits if panel.space.own else None)
    if signals.features is None and signals.logits is None:
        raise UsageError("this monitor doesn't use the model's own head, so it needs features=")
    if signals.logits is None or panel.head is None:
        return signals
    given = signals.logits
    if given.shape[1] == 1:
        given = torch.cat([-given, given], 1) / 2
    if given.shape[1] != len(panel.head):
        raise WhyoodError(f"the monitor's model has {len(panel.head)} logits, not {given.shape[1]}")
    if signals.features is not None:
        finite = signals.finite_rows()
        if relative_error(given[finite], panel.head(signals.features[finite])) > _LOGITS_MAY_DIFFER:
            raise WhyoodError(
                "the head doesn't turn these features into these logits: give the input and the output of the last "
                "linear layer, before any softmax, from the weights that the monitor was fitted with"
            )
    return Signals(features=signals.features, logits=given)
