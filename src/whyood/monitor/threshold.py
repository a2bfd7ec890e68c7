"""Setting a monitor's threshold, from the scores of normal images and from any known unusual examples."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from whyood.detectors.numerics.fusion import Fusion
from whyood.errors import WhyoodError
from whyood.monitor.examples import Examples, Kind, learn_kinds
from whyood.monitor.views import Views
from whyood.results.calibration import Calibration

MOST_VIEWED = 1000
"""The most calibration images whose views are kept, unless the rate needs more."""


@dataclass(frozen=True, eq=False)
class NormalViews:
    """Some of the calibration images, as a monitor keeps them to learn from examples later, without the images."""

    views: Views
    scores: Tensor
    """Before any rise."""
    groups: Tensor


@dataclass(frozen=True, eq=False)
class Threshold:
    """How scores become p-values, with all that was learned from examples and all that more of them would need."""

    calibration: Calibration
    normal: NormalViews | None = None
    examples: Examples | None = None
    kinds: tuple[Kind, ...] = ()
    example_p_values: np.ndarray = field(default_factory=lambda: np.zeros(0))
    """Ascending: that of one example from each group, under a fit without the group."""

    def learn_from(self, examples: Examples) -> Threshold:
        """Return the threshold that follows from these examples, in place of any earlier ones."""
        normal = self.normal
        if normal is None:
            raise WhyoodError(
                "this monitor keeps no features of its calibration images, so it can't learn from unusual examples: "
                "recalibrate it on fresh normal images, or fit it again"
            )
        spread = float(Fusion.fit(normal.scores[:, None].numpy()).spread[0])
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            lesson = learn_kinds(examples, normal.views, normal.groups, spread)
        scores, count = (normal.scores + lesson.normal_rises).numpy(), min(len(self.calibration), len(normal.scores))
        calibration = Calibration.of_groups(
            scores, normal.groups.numpy(), count, interpolated=self.calibration.interpolated
        )
        firsts = np.unique(examples.groups.numpy(), return_index=True)[1]
        p_values = calibration.p_values(examples.scores + lesson.example_rises).numpy()[firsts]
        return replace(
            self, calibration=calibration, examples=examples, kinds=lesson.kinds, example_p_values=np.sort(p_values)
        )

    def find_rate_to_catch(self, share: float) -> float:
        """Return the lowest false-alarm rate at which a new image like the examples is caught with this chance."""
        count = len(self.example_p_values)
        needed = math.ceil(share * (count + 1) - 1e-9)
        if needed > count:
            raise WhyoodError(
                f"to catch {share:g} takes at least {math.ceil(share / (1 - share) - 1e-9):,} different unusual "
                f"examples; these {count:,} allow --catch {math.floor(100 * count / (count + 1)) / 100:g} at most"
            )
        if self.example_p_values[needed - 1] >= 1:
            raise WhyoodError(f"to catch {share:g} of the examples, every normal image would have to be flagged too")
        return float(self.example_p_values[needed - 1])

    def state(self) -> dict[str, Any]:
        """Return all but the calibration's scores, as the tree that `restore` takes."""
        calibration = self.calibration
        return {
            "calibration": {name: getattr(calibration, name) for name in ("interpolated", "images", "highest")},
            "normal": self.normal and vars(self.normal) | {"views": self.normal.views.state()},
            "examples": self.examples.state() if self.examples else None,
            "kinds": [kind._asdict() for kind in self.kinds],
            "example_p_values": self.example_p_values,
        }

    @classmethod
    def restore(cls, scores: np.ndarray, state: dict[str, Any]) -> Threshold:
        """Rebuild a threshold from the calibration's `scores`, and the rest of its `state`."""
        normal = state["normal"]
        return cls(
            Calibration(scores, **state["calibration"]),
            normal and NormalViews(**normal | {"views": Views(**normal["views"])}),
            state["examples"] and Examples.restore(state["examples"]),
            tuple(Kind(**kind) for kind in state["kinds"]),
            state["example_p_values"],
        )
