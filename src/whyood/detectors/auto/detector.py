"""The default detector, which combines three kinds of evidence."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from whyood.detectors.arrays import Arrays
from whyood.detectors.auto.quality import QUALITY, Quality
from whyood.detectors.auto.settings import DESIGNED, AutoSettings
from whyood.detectors.auto.whole import UNLIKE, WholeImage
from whyood.detectors.base import Detector
from whyood.detectors.numerics.fusion import Fusion
from whyood.detectors.patch import Patch, Region
from whyood.detectors.patch.tap import PATCHES
from whyood.models.network import Network
from whyood.signals.signals import Need, Signals, Tap
from whyood.signals.store import Store

_REGION, _FAULT = 1, 2  # columns of `Auto.score_evidence`


@dataclass
class Auto(Detector):
    """The default: the image as a whole, its most unusual region, and its exposure and sharpness.

    Each is standardised on normal images that it was not fitted on, and the three are combined. Regions weigh more
    where the normal images all look alike. On arrays, only features and logits are read.

    Args:
        local: Whether to read inner layers, for regions, layout and quality.

    Example:
        >>> scores = Auto().fit(features=normal, labels=labels).score(features=new)
    """

    local: bool = True

    needs = Need.FEATURES
    wants = Need.LOGITS
    left_out_up_to = math.inf
    constants: ClassVar[AutoSettings] = DESIGNED

    arrays_ = False
    logits_ = False

    @property
    def scoring_needs(self) -> Need:
        """The features, and the logits if it was fitted with them."""
        return Need.FEATURES | Need.LOGITS if self.logits_ else Need.FEATURES

    @property
    def taps(self) -> Sequence[Tap]:
        """The patches and the measures of quality, unless only features are read."""
        return (PATCHES, QUALITY) if self.local and not self.arrays_ else ()

    def _read_input(self, data: Store | Signals | None, arrays: Arrays, needs: Need, *, fitting: bool) -> Store:
        if fitting:
            self.arrays_ = data is None
        return super()._read_input(data, arrays, needs, fitting=fitting)

    def _fit(self, data: Store) -> None:
        logits = data.signals.logits
        # A probe was fitted on these very images, so it knows no more than the votes, and is too sure of them.
        self.logits_ = not self.context.head_is_probe and logits is not None and logits.shape[1] > 1
        if not self.logits_:
            data = data.with_columns(logits=None)
        context = replace(self.context, head=None)

        self.whole = WholeImage(layout=bool(self.taps)).fit(data, context)
        normal, weights = [self.whole.normal_], [0.0]
        if self.taps:
            self.patch = Patch(detail=self.whole.narrowness_).fit(data, context)
            self.quality = Quality().fit(data, context)
            normal += [self.patch.normal_, np.zeros(1)]  # quality is standardised already
            weights += [self._weigh_regions(), self.constants.quality]
        self.fusion_ = Fusion.weighted(normal, weights, self.constants.usual_spread).state()

    def _weigh_regions(self) -> float:
        """Return the log weight of the most unusual region: higher where the normal images all look alike."""
        # Classes that differ in layout rather than in content are shapes, whose parts vary freely.
        # A classifier's features make the images of a class look alike, whether they do or not.
        is_varied = self.logits_ or (self.whole.classes_ and self.whole.layout_)
        uniformity = 0.0 if is_varied else self.whole.narrowness_
        varied, uniform = self.constants.region_if_varied, self.constants.region_if_uniform
        return varied + uniformity * (uniform - varied)

    def _list_members(self) -> list[Detector]:
        return [self.whole, self.patch, self.quality] if self.taps else [self.whole]

    def state(self) -> dict[str, Any]:
        """Return what is saved, with the state of each member."""
        state = super().state()
        state["learned"]["members_"] = [member.state() for member in self._list_members()]
        return state

    def load_state(self, state: dict[str, Any]) -> Self:
        """Take over what `state` returned, members included."""
        learned = dict(state["learned"])
        whole, *local = learned.pop("members_")
        super().load_state({**state, "learned": learned})
        self.whole = WholeImage(**whole["settings"]).load_state(whole)
        if self.taps:
            patch, quality = local
            self.patch, self.quality = Patch(**patch["settings"]).load_state(patch), Quality().load_state(quality)
        return self

    def use(self, network: Network | None) -> Self:
        """Give a loaded detector its model back. Heat maps are drawn from its preprocessing."""
        if self._widths is not None and self.taps:
            self.patch.use(network)
        return super().use(network)

    def score_evidence(self, signals: Signals) -> Tensor:
        """Return the scores of the whole image, the region and the quality: (N, 3), or (N, 1) without inner layers."""
        return torch.stack([member.score_batch(signals) for member in self._list_members()], 1)

    def _score(self, signals: Signals) -> Tensor:
        return Fusion(**self.fusion_).combine(self.score_evidence(signals))

    def score_left_out(self, data: Store) -> Tensor:
        """Combine the evidence of each image, as if its group had not been fitted on."""
        evidence = [self.whole.score_left_out(data)]
        if self.taps:  # one image hardly moves the quantiles of quality
            evidence += [self.patch.score_left_out(data), torch.from_numpy(self.quality.score(data))]
        return Fusion(**self.fusion_).combine(torch.stack(evidence, 1))

    def reasons(self, signals: Signals) -> list[str]:
        """Name the evidence that adds most to each score, and then any plain fault of quality."""
        leaders = Fusion(**self.fusion_).find_leaders(self.score_evidence(signals))
        with self._full_precision():
            reasons = self.whole.reasons(signals)
            if not self.taps:
                return reasons
            if rows := np.flatnonzero(leaders == _REGION).tolist():
                for row, region in zip(rows, self.patch.find_regions(signals[rows]), strict=True):
                    reasons[row] = UNLIKE if region.widespread else region.reason
        return [
            fault if leader == _FAULT else f"{reason}, and {fault}" if plain else reason
            for leader, reason, fault, plain in zip(
                leaders, reasons, self.quality.reasons(signals), self.quality.find_plain_faults(signals), strict=True
            )
        ]

    def add_normal(self, signals: Signals) -> bool:
        """Teach each kind of evidence the images that it finds unusual."""
        evidence = Fusion(**self.fusion_).standardise(self.score_evidence(signals))
        blamed = evidence >= evidence.amax(1, keepdim=True).clamp_max(self.constants.blamed_from)
        for member, rows in zip(self._list_members(), blamed.T, strict=True):
            if rows.any():
                member.add_normal(signals[rows.nonzero()[:, 0]])
        return True

    def pick_regions(self, signals: Signals) -> tuple[Tensor, Tensor] | None:
        """Return the hottest patches, unless only features are read."""
        return self.patch.pick_regions(signals) if self.taps else None

    def compute_heat(self, signals: Signals) -> Tensor | None:
        """Return the regions' heat maps, unless only features are read."""
        return self.patch.compute_heat(signals) if self.taps else None

    def explain(self, signals: Signals) -> Region | None:
        """Return one image's heat map, if a region leads its score or stands out."""
        if not self.taps:
            return None
        with self._full_precision():
            region = self.patch.explain(signals)
        leads = Fusion(**self.fusion_).find_leaders(self.score_evidence(signals))[0] == _REGION
        return replace(region, decisive=bool(leads)) if leads or region.heat.max() > 1 else None
