"""Checking the features and logits of a model that the caller has already run."""

import torch

from whyood.detectors.arrays import Array, Arrays
from whyood.ensemble.detector_set import GUARD_DETECTOR
from whyood.ensemble.ensemble import Ensemble
from whyood.errors import UsageError, WhyoodError
from whyood.extraction.record import Batch, Record
from whyood.images import Sample
from whyood.models.runtime.fingerprints import relative_error
from whyood.monitor.gallery import Gallery
from whyood.signals.signals import Need, Signals

_LOGITS_MAY_DIFFER = 0.1  # as in bfloat16
_LEAST_GAP_FOR_INT8 = 0.5  # between unit features, which int8 moves by about 0.1


def require_same_threshold(gallery: Gallery) -> None:
    """Refuse a float model's outputs for a monitor in int8, where the difference would move the false-alarm rate."""
    if gallery.usual_gap < _LEAST_GAP_FOR_INT8:
        raise UsageError(
            "this monitor runs its model in int8, and its normal images are so alike that your own model's outputs "
            'would count as unusual: score the images, or fit it with precision="float32"'
        )


def make_batch(ensemble: Ensemble, features: Array | None, logits: Array | None) -> Batch:
    """Make a batch of a model's outputs. Rows are named by their position, and one that isn't finite fails alone."""
    signals = _check_outputs(ensemble, features, logits)
    records = [Record(Sample(f"[{row}]", None)) for row in range(len(signals))]
    return Batch.of(records, signals, "its features or logits are not finite")


def _check_outputs(ensemble: Ensemble, features: Array | None, logits: Array | None) -> Signals:
    """Check the arrays against the model. With a probe, its logits replace the model's, which are of other classes."""
    head = ensemble.space.head
    for name, detector in ensemble.detectors.scoring.items():
        if detector.taps or detector.scoring_needs & (Need.MAPS | Need.PIXELS | Need.OBJECTS):
            raise UsageError(
                f"{name} reads more than features and logits: score the images, or fit the monitor with a "
                f"detector such as {GUARD_DETECTOR}, energy or knn"
            )
    signals = Arrays(features, logits if ensemble.space.is_model_head else None).to_signals()
    if signals.features is None and signals.logits is None:
        raise UsageError("this monitor doesn't use the model's own head, so it needs features=")
    if signals.logits is None or head is None:
        return signals
    given = signals.logits
    if given.shape[1] == 1:
        given = torch.cat([-given, given], 1) / 2
    if given.shape[1] != len(head):
        raise WhyoodError(f"the monitor's model has {len(head)} logits, not {given.shape[1]}")
    if signals.features is not None:
        finite = signals.find_finite_rows()
        if relative_error(given[finite], head(signals.features[finite])) > _LOGITS_MAY_DIFFER:
            raise WhyoodError(
                "the head doesn't turn these features into these logits: give the input and the output of the last "
                "linear layer, before any softmax, from the weights that the monitor was fitted with"
            )
    return Signals(features=signals.features, logits=given)
