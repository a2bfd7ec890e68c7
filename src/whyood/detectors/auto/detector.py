"""The default detector, which combines several kinds of evidence."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from whyood.detectors.arrays import Arrays
from whyood.detectors.auto.arrangement import Arrangement
from whyood.detectors.auto.details import Details
from whyood.detectors.auto.foreign import Foreign
from whyood.detectors.auto.quality import QUALITY, Quality
from whyood.detectors.auto.settings import DESIGNED, AutoSettings
from whyood.detectors.auto.weighing import weigh_evidence
from whyood.detectors.auto.whole import UNLIKE, WholeImage
from whyood.detectors.base import Detector
from whyood.detectors.numerics.fusion import Fusion
from whyood.detectors.patch import Patch, Region
from whyood.detectors.patch.maps import MapDetector
from whyood.detectors.patch.tap import DETAILS, PATCHES, THINGS
from whyood.models.network import Network
from whyood.signals.signals import Need, Signals, Tap
from whyood.signals.store import Store

_NAMED = {kind.__name__: kind for kind in (Details, Patch, Foreign, Arrangement, Quality)}


@dataclass
class Auto(Detector):
    """The default: the image as a whole, its most unusual region, its arrangement, and its exposure and sharpness.

    Each is standardised on normal images that it was not fitted on, and weighed by what those are like. On arrays,
    only features and logits are read.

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
        return (PATCHES, THINGS, QUALITY, DETAILS) if self.local and not self.arrays_ else ()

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

        whole = WholeImage(layout=bool(self.taps)).fit(data, context)
        weighed = weigh_evidence(data, whole, context, self.constants) if self.taps else []
        self.members: list[Any] = [whole, *(member.fit(data, context) for member, _ in weighed)]
        """The kinds of evidence, each a detector."""
        self.fusion_ = Fusion.weighted(
            self._list_normal_scores(),
            [0.0, *(weight for _, weight in weighed)],
            self.constants.usual_spread,
            [self.constants.foreign_slope if isinstance(member, Foreign) else 1 for member in self.members],
        ).state()

    @property
    def whole(self) -> WholeImage:
        """The evidence about the image as a whole."""
        return self.members[0]

    def state(self) -> dict[str, Any]:
        """Return what is saved, with the state of each member."""
        state = super().state()
        state["learned"]["members_"] = [member.state() for member in self.members]
        return state

    def load_state(self, state: dict[str, Any]) -> Self:
        """Take over what `state` returned, members included."""
        learned = dict(state["learned"])
        whole, *others = learned.pop("members_")
        self.members = [WholeImage(**whole["settings"]).load_state(whole)]
        self.members += [_NAMED[member["class"]](**member["settings"]).load_state(member) for member in others]
        return super().load_state({**state, "learned": learned})

    def use(self, network: Network | None) -> Self:
        """Give a loaded detector its model back. Heat maps are drawn from its preprocessing."""
        for member in self.members if self._widths is not None else ():
            member.use(network)
        return super().use(network)

    def score_evidence(self, signals: Signals) -> Tensor:
        """Return the scores (N, members) of each kind of evidence."""
        return torch.stack([member.score_batch(signals) for member in self.members], 1)

    def _score(self, signals: Signals) -> Tensor:
        return Fusion(**self.fusion_).combine(self.score_evidence(signals))

    def score_left_out(self, data: Store) -> Tensor:
        """Combine the evidence of each image, as if its group had not been fitted on."""
        return Fusion(**self.fusion_).combine(torch.stack([member.score_left_out(data) for member in self.members], 1))

    def reasons(self, signals: Signals) -> list[str]:
        """Name the evidence that adds most to each image's score, and any plain fault in its exposure or sharpness."""
        return self.reasons_from(signals, self.find_regions(signals))

    def reasons_from(self, signals: Signals, regions: Sequence[Region | None]) -> list[str]:
        """Give those reasons, with the words of each region that leads."""
        reasons, leaders = self.whole.reasons(signals), self._find_leaders(signals)
        if not self.taps:
            return reasons
        for row, region in enumerate(regions):
            if region and region.decisive:
                reasons[row] = UNLIKE if region.widespread else region.reason
        quality = next(member for member in self.members if isinstance(member, Quality))
        return [
            fault if leader is quality else f"{reason}, and {fault}" if plain else reason
            for leader, reason, fault, plain in zip(
                leaders, reasons, quality.reasons(signals), quality.find_plain_faults(signals), strict=True
            )
        ]

    def _find_leaders(self, signals: Signals) -> list[Detector]:
        return [self.members[column] for column in Fusion(**self.fusion_).find_leaders(self.score_evidence(signals))]

    def add_normal(self, signals: Signals) -> bool:
        """Teach each kind of evidence the images that it finds unusual."""
        evidence = Fusion(**self.fusion_).standardise(self.score_evidence(signals))
        blamed = evidence >= evidence.amax(1, keepdim=True).clamp_max(self.constants.blamed_from)
        for member, rows in zip(self.members, blamed.T, strict=True):
            if rows.any():
                member.add_normal(signals[rows.nonzero()[:, 0]])
        return True

    def pick_regions(self, signals: Signals) -> tuple[Tensor, Tensor] | None:
        """Return the hottest patches of the finest evidence, unless only features are read."""
        return next((member.pick_regions(signals) for member in self.members if isinstance(member, MapDetector)), None)

    def compute_heat(self, signals: Signals, alarm: float) -> Tensor | None:
        """Return the highest heat that any evidence gives each place, unless only features are read."""
        if not self.taps:
            return None
        heats: dict[type, Tensor] = {}
        grid = None  # that of the finest evidence, which comes first
        for member, own in zip(self.members, Fusion(**self.fusion_).find_alarms(alarm).tolist(), strict=True):
            if isinstance(member, MapDetector):
                heat = heats[type(member)] = member.compute_heat(signals, own, grid)
                grid = heat.shape[1], heat.shape[2]
        if (fine := heats.get(Details)) is not None:
            # A coarser map of a defect that the zoomed view finds would only blur its outline. The arrangement's
            # stays where it adds more to the score, since a missing part is larger than any odd patch of it.
            evidence = Fusion(**self.fusion_).standardise(self.score_evidence(signals))[..., None, None]
            for column, kind in enumerate(list(heats)[1:], 2):
                is_kept = _find_peak(fine * (heats[kind] > _find_peak(heats[kind]) / 2)) <= 1
                if kind is Arrangement:
                    is_kept = is_kept | (evidence[:, column] > evidence[:, 1])
                heats[kind] = heats[kind] * is_kept
        return torch.stack(list(heats.values())).amax(0)

    def find_regions(self, signals: Signals, alarm: float | None = None) -> list[Region | None]:
        """Make the heat map of each image in which a region leads the score or stands out."""
        with self._full_precision():
            heats = self.compute_heat(signals, self._estimate_alarm() if alarm is None else alarm)
            if heats is None:
                return [None] * len(signals)
            preprocess, regions = self.context.network.preprocess if self.context.network else None, []
            for row, (heat, leader) in enumerate(zip(heats.numpy(), self._find_leaders(signals), strict=True)):
                leads = isinstance(leader, MapDetector)
                fault = leader.name_faults(signals[row : row + 1])[0] if isinstance(leader, MapDetector) else ""
                is_shown = leads or heat.max() > self.constants.shown_heat
                regions.append(Region(heat, preprocess, leads, fault) if is_shown else None)
        return regions

    def _estimate_alarm(self) -> float:
        """Return about the score that 1 normal image in 20 reaches."""
        highs = [np.quantile(scores, 0.95) for scores in self._list_normal_scores()]
        return float(Fusion(**self.fusion_).combine(np.array([highs])))

    def _list_normal_scores(self) -> list[np.ndarray]:
        return [getattr(member, "normal_", np.zeros(1)) for member in self.members]  # quality is standardised already

    def explain(self, signals: Signals) -> Region | None:
        """Return one image's heat map, if a region leads its score or stands out."""
        return self.find_regions(signals)[0]


def _find_peak(heat: Tensor) -> Tensor:
    return heat.amax((1, 2), keepdim=True)
