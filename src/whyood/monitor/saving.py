"""A monitor as the tree in its file, which docs/format.md describes. The keys are fixed by the format."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from whyood.archive import read_archive, write_archive
from whyood.detectors.numerics.fusion import Fusion
from whyood.ensemble.detector_set import Detectors, needs_finder
from whyood.ensemble.ensemble import Ensemble
from whyood.extraction.input_rules import LEAST_DECODE_SIDE, InputRules
from whyood.images.decoding.rendering import Rendering
from whyood.images.roi import Roi
from whyood.io.atomic import StrPath
from whyood.models.preprocess import Preprocess
from whyood.models.zoom import Zoom
from whyood.monitor.file_layout import check_layout
from whyood.monitor.fitted import FittedMonitor
from whyood.monitor.gallery import Gallery
from whyood.monitor.threshold import Threshold
from whyood.results.calibration import Calibration


@dataclass(frozen=True)
class MonitorFile:
    """What a monitor's file holds. `models` is the state of the models, which are not opened here."""

    fitted: FittedMonitor
    models: dict[str, Any]
    rules: InputRules
    false_alarm: float
    facts: dict[str, str]

    def write(self, path: StrPath) -> None:
        """Write the file atomically."""
        fitted = self.fitted
        judge = {
            "panel": {"models": self.models, **asdict(self.rules), **fitted.ensemble.state()},
            "fusion": fitted.fusion and fitted.fusion.state(),
            "calibration": fitted.calibration.scores,
            "gallery": fitted.gallery.state(),
            "fitted": fitted.fitted,
            "held_out": fitted.held_out,
            "added": fitted.added,
            "threshold": fitted.threshold.state(),
        }
        write_archive(path, "monitor", {"judge": judge, "false_alarm": self.false_alarm, "facts": self.facts})

    @classmethod
    def read(cls, path: StrPath, user_detectors: Detectors | None) -> MonitorFile:
        """Read and check the file. A detector that is the user's code must be among `user_detectors`."""
        tree = read_archive(path, "monitor")
        check_layout(tree, path)
        judge = tree["judge"]
        panel, scores = judge["panel"], judge["calibration"]
        fitted = FittedMonitor(
            Ensemble.restore(panel, user_detectors),
            judge["fusion"] and Fusion(**judge["fusion"]),
            Threshold.restore(scores, judge["threshold"]) if "threshold" in judge else Threshold(Calibration(scores)),
            Gallery(**judge["gallery"]),
            judge["fitted"],
            judge["held_out"],
            judge.get("added", np.zeros(0, np.int64)),
        )
        rules = InputRules(
            panel.get("decode_side") or _find_largest_side(panel["models"], fitted.ensemble),
            Rendering(**panel.get("rendering", {"windows": None, "all_channels": False})),
            panel.get("only_preprocessed", False),
            Roi(**panel["roi"]) if panel.get("roi") else None,
            Zoom(**panel["zoom"]) if panel.get("zoom") else None,
        )
        return cls(fitted, panel["models"], rules, tree["false_alarm"], tree["facts"])


def _find_largest_side(models: dict[str, Any], ensemble: Ensemble) -> int:
    """Return the largest side of the models that score. A file that states no side was decoded for that one."""
    sides = [LEAST_DECODE_SIDE]
    if models["backbone"]:
        sides.append(Preprocess(**models["backbone"]["preprocess"]).side)
    if needs_finder(ensemble.detectors.scoring.values()):
        sides.append(models["finder"].get("side", 0))
    return max(sides)
