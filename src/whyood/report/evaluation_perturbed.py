"""The report on a perturbation run: the CODE paper's Table 3, with the curves of its Figure 3 in the cells."""

import numpy as np
import pandas as pd

from whyood.evaluation.consistency import Consistency
from whyood.evaluation.perturbations import PERTURBATIONS, STRONG, WEAK
from whyood.io.atomic import StrPath
from whyood.report.html import render, write_page


def write_report(consistency: Consistency, path: StrPath) -> None:
    """Write the page for a `Consistency`."""
    page = render(
        "perturbation.html",
        consistency=consistency,
        ranking=consistency.summary.to_dict("records"),
        kinds={name: PERTURBATIONS[name] for name in consistency.srcc.perturbation},
        cells=consistency.srcc.set_index(["detector", "perturbation"]).to_dict("index"),
        curves={key: _place_points(curve) for key, curve in consistency.curves.groupby(["detector", "perturbation"])},
        weak=WEAK,
        strong=STRONG,
    )
    write_page(page, path)


def _place_points(curve: pd.DataFrame) -> list[tuple[float, float, float, float]]:
    """Each point's place in a box of 140 x 44, and its magnitude and confidence."""

    def spread(values: np.ndarray) -> np.ndarray:
        return (values - values.min()) / np.ptp(values) if np.ptp(values) else np.full(len(values), 0.5)

    magnitudes, confidences = curve.magnitude.to_numpy(), curve.confidence.to_numpy()
    x, y = (4 + 132 * spread(magnitudes)).round(1), (40 - 36 * spread(confidences)).round(1)
    return list(zip(x, y, magnitudes, confidences, strict=True))
