"""The features and logits of a model that the caller has already run, to fit on or to score."""

import hashlib
from dataclasses import replace

import numpy as np
import torch

from whyood.detectors.arrays import Array, Arrays
from whyood.ensemble.detector_set import GUARD_DETECTOR, DetectorSet
from whyood.ensemble.ensemble import Ensemble
from whyood.errors import UsageError, WhyoodError
from whyood.extraction.image_set import ImageSet
from whyood.extraction.record import Batch, Record
from whyood.images import Sample, Source, open_source
from whyood.images.sources import Column
from whyood.models.runtime.fingerprints import relative_error
from whyood.monitor.gallery import Gallery
from whyood.signals.signals import Need, Signals

_BEYOND_OUTPUTS = Need.MAPS | Need.PIXELS | Need.OBJECTS
_LOGITS_MAY_DIFFER = 0.1  # as in bfloat16
_LEAST_GAP_FOR_INT8 = 0.5  # between unit features, which int8 moves by about 0.1


def require_same_threshold(gallery: Gallery) -> None:
    """Refuse a float model's outputs for a monitor in int8, where the difference would move the false-alarm rate."""
    if gallery.usual_gap < _LEAST_GAP_FOR_INT8:
        raise UsageError(
            "this monitor runs its model in int8, and its normal images are so alike that your own model's outputs "
            'would count as unusual: score the images, or fit it with precision="float32"'
        )


def read_outputs(
    detectors: DetectorSet, features: Array | None, logits: Array | None, labels: Column | None, groups: Column | None
) -> ImageSet:
    """Make a set to fit on from a model's outputs."""
    for name, detector in detectors.members.items():
        if detector.taps or detector.needs & (_BEYOND_OUTPUTS | Need.HEAD):
            raise UsageError(
                f"{name} needs the model itself: fit on images, or use a detector such as {GUARD_DETECTOR}, energy "
                "or knn"
            )
    if features is None:
        raise UsageError("to fit on a model's outputs, give features= too: the input of its last linear layer")
    signals = _expand_single_logit(Arrays(features, logits).to_signals())
    given = signals.logits
    if given is not None and len(given) and given.min() >= 0 and (given.sum(1) - 1).abs().max() < 0.01:
        raise WhyoodError("these logits are probabilities: give the last linear layer's output, before any softmax")
    source, batch = _make_batch(signals, labels, groups)
    return ImageSet.collect(source, [batch])


def make_batch(
    ensemble: Ensemble, features: Array | None, logits: Array | None, labels: Column | None, groups: Column | None
) -> tuple[Source, Batch]:
    """Make a batch to score from a model's outputs, and the source that names its rows."""
    return _make_batch(_check_outputs(ensemble, features, logits), labels, groups)


def _make_batch(signals: Signals, labels: Column | None, groups: Column | None) -> tuple[Source, Batch]:
    """Rows are named by their position and known by their values. One that isn't finite fails alone."""
    paths, values = [f"[{row}]" for row in range(len(signals))], signals.list_model_outputs()[0].numpy()
    rows = Source.of("the model's outputs", [Sample(path, None) for path in paths])
    source = open_source(rows, labels=labels, groups=groups)
    hashes = b"".join(hashlib.blake2b(row.tobytes(), digest_size=8).digest() for row in values)
    signals = replace(signals, paths=paths, digests=torch.from_numpy(np.frombuffer(hashes, "<i8").copy()))
    return source, Batch.of(list(map(Record, source)), signals, "its features or logits are not finite")


def _expand_single_logit(signals: Signals) -> Signals:
    logits = signals.logits
    if logits is None or logits.shape[1] > 1:
        return signals
    return replace(signals, logits=torch.cat([-logits, logits], 1) / 2)


def _check_outputs(ensemble: Ensemble, features: Array | None, logits: Array | None) -> Signals:
    """Check the arrays against the model. With a probe, its logits replace the model's, which are of other classes."""
    head, classes = ensemble.space.head, len(ensemble.space.classes)
    for name, detector in ensemble.detectors.scoring.items():
        if detector.taps or detector.scoring_needs & _BEYOND_OUTPUTS:
            raise UsageError(
                f"{name} reads more than features and logits: score the images, or fit the monitor with a "
                f"detector such as {GUARD_DETECTOR}, energy or knn"
            )
    signals = _expand_single_logit(Arrays(features, logits if ensemble.space.is_model_head else None).to_signals())
    if signals.features is None and signals.logits is None:
        raise UsageError("this monitor doesn't use the model's own head, so it needs features=")
    if (given := signals.logits) is not None and given.shape[1] != classes:
        raise WhyoodError(f"the monitor's model has {classes} logits, not {given.shape[1]}")
    if signals.features is not None and given is not None and head is not None:
        finite = signals.find_finite_rows()
        if relative_error(given[finite], head(signals.features[finite])) > _LOGITS_MAY_DIFFER:
            raise WhyoodError(
                "the head doesn't turn these features into these logits: give the input and the output of the last "
                "linear layer, before any softmax, from the weights that the monitor was fitted with"
            )
    return signals
