"""Choosing the detectors of a run, from what the user named and what the models allow."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from whyood.detectors import DETECTORS, Detector, create_detector
from whyood.errors import UnsuitedError, UsageError
from whyood.models.opening import Models
from whyood.models.options import ModelOptions
from whyood.signals.signals import Need, Tap

log = logging.getLogger(__name__)

type Detectors = str | Detector | Sequence[str | Detector]
"""One detector or several, each a `Detector` or a name with any settings, such as "knn:k=10"."""

DEFAULT_DETECTOR = "auto"
GUARD_DETECTOR = "auto:local=false"
"""The default for a classifier. It reads no inner layer, so it can score the outputs of a model that has run."""
_FROM_BACKBONE = Need.FEATURES | Need.LOGITS | Need.MAPS | Need.PIXELS | Need.HEAD


@dataclass(frozen=True)
class DetectorSet:
    """The detectors of a run, each under the name of its column."""

    scoring: Mapping[str, Detector]
    context: Mapping[str, Detector] = field(default_factory=dict)
    """Detectors that are fitted too, but only explain."""
    left_out: Mapping[str, str] = field(default_factory=dict)
    """Why each of the `optional` ones is not used."""
    optional: frozenset[str] = frozenset()
    """The scoring detectors that "all" stood for. Any other is an error if it doesn't suit."""
    is_default: bool = False
    """Whether the user named no detector."""

    @property
    def members(self) -> dict[str, Detector]:
        """The scoring detectors, and then those for context."""
        return {**self.scoring, **self.context}

    @property
    def needs_classes(self) -> bool:
        """Whether any scoring detector can't do without classes."""
        return any(detector.needs & (Need.LOGITS | Need.HEAD | Need.LABELS) for detector in self.scoring.values())

    @property
    def reads_backbone(self) -> bool:
        """Whether any scoring detector reads the image model. One that only gives context has no say in verdicts."""
        return needs_backbone(self.scoring.values())

    @property
    def accepts_ood(self) -> bool:
        """Whether any scoring detector learns from unusual examples itself."""
        return any(detector.accepts_ood for detector in self.scoring.values())

    def leave_out(self, name: str, reason: str) -> DetectorSet:
        """Return the set without an optional detector. `reason` completes "<name> ..."."""
        scoring = {other: detector for other, detector in self.scoring.items() if other != name}
        return replace(self, scoring=scoring, left_out={**self.left_out, name: reason})

    def drop_unsuited(self, name: str, error: UnsuitedError) -> DetectorSet:
        """Leave a detector out if it is optional, and else raise its `error`."""
        if name not in self.optional or name not in self.scoring:
            raise error
        reason = str(error).removeprefix(f"{name} ")
        log.info("Left out %s: it %s.", name, reason)
        return self.leave_out(name, reason)

    def copy_unfitted(self) -> DetectorSet:
        """Return new detectors with the same settings."""
        return replace(
            self,
            scoring={name: create_detector(detector) for name, detector in self.scoring.items()},
            context={name: create_detector(detector) for name, detector in self.context.items()},
        )


def parse_detectors(detectors: Detectors | None, context: Detectors | None, options: ModelOptions) -> DetectorSet:
    """Make the detectors that the user named. No model is opened, so a mistyped name fails at once."""
    specs = list_specs(detectors)
    named = [create_detector(spec) for spec in specs or [DEFAULT_DETECTOR] if not _is_all(spec)]
    others = []
    if any(map(_is_all, specs)):
        others = [name for name in DETECTORS if name not in {detector.name for detector in named}]
    scoring = _name_columns([*named, *map(create_detector, others)])
    chosen = DetectorSet(scoring, optional=frozenset(others), is_default=not specs)
    if not (options.object_model or options.vocabulary or options.detections):
        for name in others:
            if needs_finder([scoring[name]]):
                chosen = chosen.drop_unsuited(
                    name, UnsuitedError("needs a second model: name it, or give --vocabulary")
                )
    explaining = map(create_detector, list_specs(context))
    return replace(chosen, context=_name_columns([d for d in explaining if d.name not in chosen.scoring]))


def resolve_detectors(detectors: DetectorSet, models: Models, *, guarding: bool) -> DetectorSet:
    """Return the detectors that suit the backbone, with the default reading no inner layer if `guarding`."""
    network = models.network
    if network is None:
        return detectors
    default = detectors.scoring.get(DEFAULT_DETECTOR)
    is_unnamed = detectors.is_default or DEFAULT_DETECTOR in detectors.optional
    is_guard = not network.stages or (guarding and is_unnamed and network.head is not None)
    if default and default.spec == DEFAULT_DETECTOR and is_guard:
        detectors = replace(detectors, scoring={**detectors.scoring, DEFAULT_DETECTOR: create_detector(GUARD_DETECTOR)})
    for name, detector in detectors.members.items():
        try:
            network.check(detector.needs, detector.taps)
        except UnsuitedError as error:
            detectors = detectors.drop_unsuited(name, UnsuitedError(f"{detector.name} {error}"))
    return detectors


def needs_backbone(detectors: Iterable[Detector]) -> bool:
    """Tell whether any of the detectors reads the image model."""
    return any(detector.needs & _FROM_BACKBONE or detector.taps for detector in detectors)


def needs_finder(detectors: Iterable[Detector]) -> bool:
    """Tell whether any of the detectors reads objects."""
    return any(Need.OBJECTS in detector.needs for detector in detectors)


def list_taps(detectors: Iterable[Detector]) -> list[Tap]:
    """List each tap of the detectors once."""
    return list({tap.key: tap for detector in detectors for tap in detector.taps}.values())


def list_specs(detectors: Detectors | None) -> list[str | Detector]:
    """Return one detector, several or none as a list."""
    if detectors is None:
        return []
    return [detectors] if isinstance(detectors, str | Detector | type) else list(detectors)


def _is_all(spec: str | Detector) -> bool:
    return isinstance(spec, str) and spec.strip().lower() == "all"


def _name_columns(detectors: list[Detector]) -> dict[str, Detector]:
    """Key the detectors by name, or by name and settings where two share one."""
    names = Counter(detector.name for detector in detectors)
    columns = [detector.spec if names[detector.name] > 1 else detector.name for detector in detectors]
    if twice := [column for column, count in Counter(columns).items() if count > 1]:
        raise UsageError(f"the detector {twice[0]} is given twice")
    return dict(zip(columns, detectors, strict=True))
