"""What each detector does for a classifier's accuracy, when the images that it rejects are set aside."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from whyood.evaluation.metrics import threshold95
from whyood.results.accuracy import Accuracy, compute_risks

SOFTMAX = "softmax confidence"
_POINTS = 100


def measure_selection(scores: pd.DataFrame, normal: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Measure each detector on the `normal` images alone, and together with each unusual set.

    Args:
        scores: A row for each image, with its `set`, whether it is `correct`, its `confidence` and each
            `score_<detector>`.
        normal: The name of the normal set.

    Returns:
        The accuracies at the threshold that keeps 95% of the normal images, and the risk-coverage curves.
    """
    accuracies, curves, is_normal = [], [], scores["set"] == normal
    for name in scores["set"].unique():
        rows = scores[is_normal | (scores["set"] == name)]
        correct, confidences = rows.correct.to_numpy(bool), rows.confidence.to_numpy()
        rankings = _list_rankings(rows)
        for detector, ranking in {**rankings, SOFTMAX: -confidences}.items():
            risks = compute_risks(correct, ranking)
            counts = np.unique(np.linspace(len(risks) / _POINTS, len(risks), _POINTS).round().clip(1).astype(int))
            curve = {"coverage": counts / len(risks), "risk": risks[counts - 1]}
            curves.append(pd.DataFrame({"detector": detector, "set": name, **curve}))
            if detector in rankings:
                kept = ranking <= threshold95(ranking[rows["set"] == normal])
                found = vars(Accuracy.of(correct, kept, confidences))
                accuracies.append({"detector": detector, "set": name, **found, "aurc": risks.mean()})
    return pd.DataFrame(accuracies), pd.concat(curves, ignore_index=True)


def _list_rankings(rows: pd.DataFrame) -> Mapping[str, np.ndarray]:
    return {name.removeprefix("score_"): rows[name].to_numpy() for name in rows if name.startswith("score_")}
