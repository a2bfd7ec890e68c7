"""Deciding which one head owns the classes: the model's own, a linear probe, or none."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from whyood.ensemble.probe import fit_probe
from whyood.errors import UsageError, WhyoodError, join_first
from whyood.extraction.image_set import NO_LABEL, ImageSet
from whyood.io.names import split_numbers
from whyood.models.backbone import Backbone
from whyood.models.loading.class_names import Names, match_labels, read_classes
from whyood.models.opening import Models
from whyood.models.options import ModelOptions
from whyood.signals.head import Head
from whyood.signals.signals import Need
from whyood.signals.store import Store

log = logging.getLogger(__name__)

_ADVICE = "name its outputs with --classes, ignore the labels with --labels none, or fit a new head with --probe"
_MANY_CLASSES = 256


@dataclass(frozen=True)
class ClassSpace:
    """The classes of a run, in the order of its head's outputs, and that head."""

    classes: tuple[str, ...] = ()
    head: Head | None = None
    is_model_head: bool = False


def read_head_names(backbone: Backbone | None, options: ModelOptions) -> Names:
    """What is known of the names of the model's own outputs."""
    head = backbone and backbone.network.head
    if options.classes is None:
        return backbone.names if backbone else ()
    if not head:
        raise UsageError("--classes names a head's outputs, and the model has no linear head; --head-layer names one")
    return read_classes(options.classes, len(head.expand_single_logit()))


def uses_model_head(labels: Sequence[str], backbone: Backbone | None, options: ModelOptions, *, needed: bool) -> bool:
    """Tell whether the model's own head is used, and not a probe.

    A user's classifier keeps its head. A published one does where the labels cover most of its classes.

    With fewer, its other classes would pass as known, so a probe is fitted. `needed` is whether any detector
    can't do without classes.
    """
    if backbone is None or backbone.network.head is None or options.probe:
        return False
    if options.classes is not None or backbone.origin.weights is not None:
        return True
    if len(labels) < 2:
        return needed or backbone.origin.local
    outputs = len(backbone.network.head)
    if not backbone.names or all(label.isdecimal() for label in labels):
        return len(labels) == outputs and (backbone.origin.local or not backbone.names)
    return len(match_labels(labels, backbone.names)) == len(labels) > outputs / 2


def are_model_classes(labels: Sequence[str], backbone: Backbone | None) -> bool:
    """Tell whether the labels are as many as the model's own classes, or all name one."""
    if backbone is None or backbone.network.head is None or len(labels) < 2:
        return False
    return len(labels) in (len(backbone.network.head), len(match_labels(labels, backbone.names)))


def may_have_seen(labels: Sequence[str], models: Models, *, needed: bool) -> bool:
    """Tell whether the model may have memorised the user's images: its weights are local, or its head is used."""
    backbone = models.backbone
    return uses_model_head(labels, backbone, models.options, needed=needed) or bool(backbone and backbone.origin.local)


def choose_class_space(images: ImageSet, models: Models, *, needed: bool, seed: int) -> tuple[ClassSpace, Store]:
    """Choose the head, and return the class space with the images' store, whose labels then index it."""
    store, labels, backbone, options = images.store, images.labels, models.backbone, models.options
    if (logits := store.signals.logits) is not None:  # of a model that the user has run
        names = () if options.classes is None else read_classes(options.classes, logits.shape[1])
        return _use_model_head(images, None, names)
    if uses_model_head(labels, backbone, options, needed=needed):
        assert backbone and backbone.network.head
        return _use_model_head(images, backbone.network.head.expand_single_logit(), read_head_names(backbone, options))
    if options.probe and len(labels) < 2:
        raise UsageError(f"--probe needs images of two or more classes, and {images.name} has {len(labels)}")
    if len(labels) < 2:
        return ClassSpace(labels), store
    if not (needed or options.probe) and _name_single_images(len(labels), len(Store(store.signals))):
        log.info("The %d labels are not used as classes, since each has too few images.", len(labels))
        return ClassSpace(), store.with_columns(labels=None)
    # A split may have left a rare class out.
    present = store.gather("labels").unique()
    classes = tuple(labels[number] for number in present.tolist())
    renumbered = torch.zeros(len(labels), dtype=torch.int64).index_put((present,), torch.arange(len(present)))
    store = store.with_columns(labels=renumbered[store.signals.require("labels")])
    head = fit_probe(store, len(classes), seed) if store.signals.features is not None and len(classes) > 1 else None
    return ClassSpace(classes, head), store


def match_outputs(labels: Sequence[str], space: ClassSpace, backbone: Backbone | None) -> dict[str, int]:
    """Return the head's output for each label that names one: by its class, a published name, or else its number."""
    published = backbone.names if backbone and space.is_model_head else ()
    found = match_labels(labels, published) | match_labels(labels, tuple((name,) for name in space.classes))
    if found or not space.is_model_head:
        return found
    return {label: int(label) for label in labels if label.isdecimal() and int(label) < len(space.classes)}


def name_classes(labels: Sequence[str], space: ClassSpace, backbone: Backbone | None) -> dict[str, str]:
    """Return the class of each label that names one."""
    return {label: space.classes[output] for label, output in match_outputs(labels, space, backbone).items()}


def _name_single_images(labels: int, images: int) -> bool:
    """Tell whether labels name single uploads or items. A probe's cost would grow with the square of their number."""
    return images < labels * (4 if labels > _MANY_CLASSES else 2)


def _use_model_head(images: ImageSet, head: Head | None, names: Names) -> tuple[ClassSpace, Store]:
    store, labels = images.store, [label for label in images.labels if label != NO_LABEL]
    count = len(head) if head else store.signals.require("logits").shape[1]
    classes = [known[0] for known in names] or [str(number) for number in range(count)]
    orders = _list_orders(labels, names, count)
    if not orders:
        return ClassSpace(tuple(classes), head, is_model_head=True), store.with_columns(labels=None)

    batches = Store(store.signals).only(Need.FEATURES | Need.LOGITS).batches()
    predicted = torch.cat([Store(batch).with_logits(head).gather("logits").argmax(1) for batch in batches])
    given = store.signals.require("labels")
    counts = np.zeros((len(images.labels), count))
    np.add.at(counts, (given.numpy(), predicted.numpy()), 1)
    counts = counts[[images.labels.index(label) for label in labels]]
    order = max(orders, key=lambda outputs: counts[range(len(labels)), outputs].sum())
    _check_agreement(counts, order, labels, classes if names else [f"output {name}" for name in classes])

    outputs = dict(zip(labels, order, strict=True))
    if not names:
        for label, output in outputs.items():
            classes[output] = label
    numbers: Tensor = torch.tensor([outputs.get(label, -1) for label in images.labels])[given]
    return ClassSpace(tuple(classes), head, is_model_head=True), store.with_columns(
        labels=numbers.where(numbers >= 0, predicted)
    )


def _list_orders(labels: list[str], names: Names, outputs: int) -> list[list[int]]:
    """List each way in which the labels could name outputs. torchvision sorts them as text, and timm naturally."""
    matched = match_labels(labels, names)
    orders = [[matched[label] for label in labels]] if labels and len(matched) == len(labels) else []
    if not orders and labels and all(label.isdecimal() and int(label) < outputs for label in labels):
        orders.append([int(label) for label in labels])
    if not names and len(labels) == outputs:
        for in_order in (labels, sorted(labels), sorted(labels, key=split_numbers)):
            numbers = {label: number for number, label in enumerate(in_order)}
            orders.append([numbers[label] for label in labels])
    if orders or len(labels) < 2:
        return orders
    if names:
        unknown = [label for label in labels if label not in matched]
        raise WhyoodError(
            f"the labels don't fit the model's head: it has no class {join_first(unknown)}, only "
            f"{join_first(known[0] for known in names)}; {_ADVICE}"
        )
    raise WhyoodError(
        f"the labels don't fit the model's head: it has {outputs} outputs, and the images have {len(labels)} "
        f"classes ({join_first(labels)}); {_ADVICE}"
    )


def _check_agreement(counts: np.ndarray, order: list[int], labels: list[str], classes: list[str]) -> None:
    """Refuse labels that plainly mean other outputs. `counts` (labels, outputs) tallies the predictions."""
    from scipy.optimize import linear_sum_assignment

    total, rows = counts.sum(), range(len(labels))
    _, best = linear_sum_assignment(counts, maximize=True)
    agreed, possible = counts[rows, order].sum() / total, counts[rows, best].sum() / total
    if total >= max(30, 5 * len(labels)) and possible > 0.7 and possible - agreed > 0.25 and len(labels) > 1:
        worst = int((counts[rows, best] - counts[rows, order]).argmax())
        raise WhyoodError(
            f"the labels don't fit the model's head: images labelled {labels[worst]} get {classes[best[worst]]}, "
            f"not {classes[order[worst]]}; {_ADVICE}"
        )
    if agreed < 0.5:
        log.warning("The model agrees with only %.0f%% of the labels: check --weights and --preprocess.", 100 * agreed)
    else:
        log.info("The model's own head agrees with %.0f%% of the labels.", 100 * agreed)
