from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from whyood.detectors.auto.quality import QUALITY, Quality
from whyood.detectors.auto.whole import UNLIKE, USUAL_SPREAD, Whole
from whyood.detectors.base import Detector
from whyood.detectors.numerics.fusion import Fusion
from whyood.detectors.patch import Patch, Region
from whyood.detectors.patch.tap import PATCHES
from whyood.signals.signals import Need, Signals, Tap
from whyood.signals.store import Store

# Log weights beside the whole image's 0. At −4, evidence counts only where it is far beyond the normal images'.
_REGION_IF_WIDE, _REGION_IF_NARROW = -4.0, 1.0
_QUALITY = -4.5
_WHOLE, _REGION, _FAULT = range(3)
_MEMBERS = (Whole, Patch, Quality)


@dataclass
class Auto(Detector):
    """The default: the image as a whole, its most unusual region, and its exposure and sharpness.

    Each is standardised on normal images that it was not fitted on, and `Fusion` combines them. Regions weigh more
    where the normal images all look alike. With `local` false, or on arrays, only features and logits are read.
    docs/default.md has the method and an ablation.
    """

    local: bool = True

    needs = Need.FEATURES
    wants = Need.LOGITS

    arrays_ = False
    logits_ = False

    @property
    def scoring_needs(self) -> Need:
        return Need.FEATURES | Need.LOGITS if self.logits_ else Need.FEATURES

    @property
    def taps(self) -> Sequence[Tap]:
        return (PATCHES, QUALITY) if self.local and not self.arrays_ else ()

    def _read(self, data: Store | Signals | None, arrays: dict[str, Any], needs: Need, *, fitting: bool) -> Store:
        if fitting:
            self.arrays_ = data is None
        return super()._read(data, arrays, needs, fitting=fitting)

    def _fit(self, data: Store) -> None:
        logits, network = data.signals.logits, self.context.network
        # A probe was fitted on these very images, so it knows no more than the votes, and is too sure of them.
        own_head = network is None or self.context.head is network.head
        self.logits_ = own_head and logits is not None and logits.shape[1] > 1
        data, context = data if self.logits_ else data.with_columns(logits=None), replace(self.context, head=None)

        whole = Whole(layout=bool(self.taps)).fit(data, context)
        members: list[Detector] = [whole]
        normal, weights = [whole.normal_], [0.0]
        if self.taps:
            patch = Patch(detail=whole.narrowness_).fit(data, context)
            # Classes that differ in layout rather than in content are shapes, whose parts vary freely.
            narrow = 0.0 if whole.classes_ and whole.layout_ else whole.narrowness_
            members += [patch, Quality().fit(data, context)]
            normal += [patch.normal_, np.zeros(1)]  # quality is standardised already
            weights += [_REGION_IF_WIDE + narrow * (_REGION_IF_NARROW - _REGION_IF_WIDE), _QUALITY]
        self.members_ = [member.state() for member in members]
        self.fusion_ = Fusion.weighted(normal, weights, USUAL_SPREAD).state()

    @cached_property
    def _members(self) -> list[Any]:
        return [kind(**s["settings"]).load_state(s) for kind, s in zip(_MEMBERS, self.members_, strict=False)]

    def evidence_scores(self, signals: Signals) -> np.ndarray:
        """(N, 3) or, without inner layers, (N, 1): the scores of the whole image, the region and the quality."""
        with self._working():
            return np.column_stack([member._score(signals).numpy() for member in self._members])

    def _score(self, signals: Signals) -> Tensor:
        return torch.from_numpy(Fusion(**self.fusion_).combine(self.evidence_scores(signals)))

    def reasons(self, signals: Signals) -> list[str]:
        """The evidence that adds most to the score; then a plain fault of quality, which often explains it."""
        leaders = Fusion(**self.fusion_).leaders(self.evidence_scores(signals))
        with self._working():
            reasons = self._members[_WHOLE].reasons(signals)
            if not self.taps:
                return reasons
            _, patch, quality = self._members
            if rows := np.flatnonzero(leaders == _REGION).tolist():
                for row, region in zip(rows, patch.regions(signals[rows]), strict=True):
                    reasons[row] = UNLIKE if region.widespread else region.reason
        return [
            fault if leader == _FAULT else f"{reason}, and {fault}" if plain else reason
            for leader, reason, fault, plain in zip(
                leaders, reasons, quality.reasons(signals), quality.plain(signals), strict=True
            )
        ]

    def explain(self, signals: Signals) -> Region | None:
        """The heat map, if a region leads or stands out."""
        if not self.taps:
            return None
        with self._working():
            region = self._members[_REGION].use(self.context.network).explain(signals)
        leads = Fusion(**self.fusion_).leaders(self.evidence_scores(signals))[0] == _REGION
        return replace(region, decisive=bool(leads)) if leads or region.heat.max() > 1 else None
