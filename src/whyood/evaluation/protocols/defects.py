"""Industrial inspection: fit on each product's good images, and find and locate the defects of its test images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

from whyood.ensemble.detector_set import Detectors
from whyood.errors import UnsuitedError, WhyoodError
from whyood.evaluation.metrics import auroc
from whyood.evaluation.outcome import Outcome
from whyood.evaluation.pixel_metrics import PixelCounts
from whyood.evaluation.protocols.products import Case, Product, find_products
from whyood.images import decode, make_thumbnail
from whyood.io.atomic import StrPath
from whyood.models.options import Model, Preprocessing
from whyood.monitor import Monitor
from whyood.results.results import Results
from whyood.specs import suggest_keywords

_MOST_MISSES, _MOST_FALSE_ALARMS = 6, 3
_PICTURE_SIDE = 512


class Mistake(NamedTuple):
    """A wrong verdict. The `heat` and the true `mask` are of the size of the `picture`, a JPEG."""

    product: str
    path: str
    kind: str | None
    p_value: float
    picture: bytes
    heat: np.ndarray
    mask: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class Defects(Outcome):
    """The result of `defects`. `summary` has a row for each product, and their mean."""

    images: pd.DataFrame
    """Each test image's kind, score, verdict and reason, and whether its strongest box touches its mask."""
    mistakes: list[Mistake]
    """For each product, the missed defects with the lowest scores and the false alarms with the highest."""

    def report(self, path: StrPath) -> None:
        """Write one HTML file with the figures and the worst mistakes.

        Args:
            path: The file to write.

        Raises:
            WhyoodError: The file can't be written.
        """
        from whyood.report.defects import render_defects
        from whyood.report.html import write_page

        write_page(render_defects(self), path)


@suggest_keywords
def defects(
    data: StrPath | Sequence[StrPath],
    *,
    model: Model | None = None,
    detectors: Detectors | None = None,
    false_alarm: float = 0.05,
    most_normal: int | None = None,
    resolution: int | None = None,
    seed: int = 0,
    weights: StrPath | None = None,
    preprocess: Preprocessing | None = None,
    device: str = "auto",
    precision: str = "auto",
    cache: bool = True,
    ray: str | None = None,
) -> Defects:
    """Measure how well defects are found and located, by a monitor for each product.

    Args:
        data: One or more folders, each a product or a data set of them, laid out as MVTec AD or VisA is.
        model: The image model, as in `Monitor`.
        detectors: The detectors, as in `Monitor`.
        false_alarm: The share of good images that may be flagged.
        most_normal: Fit on at most this many of a product's good images, evenly spaced.
        resolution: The longer side at which small defects are searched for, as in `Monitor`.
        seed: Seeds every split and random choice.
        weights: A file of your own weights for the model.
        preprocess: How an image becomes the model's input, as in `Monitor`.
        device: Where the model runs: "auto", "cpu", "cuda", "cuda:1" or "mps".
        precision: "float32", "bfloat16", "float16", "int8", or "auto" for the fastest that keeps the accuracy.
        cache: Whether to keep the model's outputs on disk. Without it, each test image is read twice.
        ray: The HOST:PORT of a Ray cluster to run the model on, or "auto" for that of this machine.

    Returns:
        Each product's image AUROC, pixel AUROC and AUPRO, the shares of defective and of good images that are
        flagged, and the share of flagged defects whose strongest box touches the true mask.

    Raises:
        WhyoodError: A folder has neither layout, or the model or a mask can't be read.

    Example:
        >>> defects("mvtec").report("defects.html")
    """
    options: dict[str, Any] = {"false_alarm": false_alarm, "resolution": resolution, "seed": seed, "weights": weights}
    options |= {"preprocess": preprocess, "device": device, "precision": precision, "cache": cache, "ray": ray}
    mistakes: list[Mistake] = []
    rows, tables, failures, notes = [], [], [], []
    for product in find_products(data if isinstance(data, Sequence) and not isinstance(data, str) else [data]):
        train = product.train[:: max(1, len(product.train) // (most_normal or len(product.train) or 1))][:most_normal]
        monitor = Monitor(model, detectors, thumbnails=False, **options).fit(train, labels="none", unseen=True)
        results = monitor.score([case.file for case in product.cases], labels="none", explain=0)
        table = _tabulate(product, results)
        counts = _count_pixels(product, monitor, table, mistakes)
        rows.append({"product": product.name, **_summarise(table.dropna(subset="score"), counts)})
        tables.append(table)
        failures += [*monitor.failed_, *results.failed]
        if unmasked := sum(bool(case.kind) and not case.masks for case in product.cases):
            notes.append(f"{product.name}: {unmasked:,} defective images have no mask, and count only as images.")
    summary = pd.DataFrame(rows)
    if len(rows) > 1:
        summary.loc[len(rows)] = {"product": "mean", **summary.mean(numeric_only=True).to_dict()}
    return Defects(summary, failures, notes, pd.concat(tables, ignore_index=True), mistakes)


def _tabulate(product: Product, results: Results) -> pd.DataFrame:
    touches: list[bool | None] = [
        False if row["is_ood"] and case.masks else None for case, row in zip(product.cases, results, strict=True)
    ]
    for row, box in {box.row: box for box in reversed(results.regions)}.items():
        if touches[row] is not None:
            mask = product.cases[row].read_mask(results.mask(row).shape[::-1])
            touches[row] = bool(mask[box.y : box.y + box.height, box.x : box.x + box.width].any())
    table = results.to_pandas()[["path", "score", "p_value", "is_ood", "reason"]]
    table.insert(0, "product", product.name)
    table.insert(2, "defect", [case.kind for case in product.cases])
    return table.assign(box_touches=pd.array(touches, "boolean"))


def _count_pixels(product: Product, monitor: Monitor, table: pd.DataFrame, mistakes: list[Mistake]) -> PixelCounts:
    """Count the pixels of all the images whose truth is known, and add the worst verdicts to `mistakes`."""
    flagged, is_good = table.is_ood.fillna(False), table.defect.isna()
    missed, false = table[~flagged & ~is_good].dropna(subset="score"), table[flagged & is_good]
    worst = [*missed.nsmallest(_MOST_MISSES, "score").index, *false.nlargest(_MOST_FALSE_ALARMS, "score").index]
    counts, heats = PixelCounts(), {}
    try:
        for row, heat in enumerate(monitor.heat_maps([case.file for case in product.cases])):
            case = product.cases[row]
            if heat is not None and (case.masks or case.kind is None):
                counts.add(heat, case.read_mask(heat.shape[::-1]))
            if heat is not None and row in worst:
                heats[row] = Image.fromarray(heat).reduce(max(1, max(heat.shape) // _PICTURE_SIDE))
    except UnsuitedError:  # no detector looks at regions
        pass
    mistakes += [_show_mistake(product.name, product.cases[row], table.p_value[row], heats.get(row)) for row in worst]
    return counts


def _show_mistake(product: str, case: Case, p_value: float, heat: Image.Image | None) -> Mistake:
    picture = decode(case.file, _PICTURE_SIDE // 2)
    small = picture.image.copy()
    small.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
    mask = np.asarray(
        Image.fromarray(case.read_mask(picture.size)).convert("F").resize(small.size, Image.Resampling.BOX)
    )
    shown = np.asarray((heat or Image.new("F", (1, 1))).resize(small.size, Image.Resampling.BILINEAR))
    return Mistake(product, str(case.file), case.kind, p_value, make_thumbnail(small, _PICTURE_SIDE), shown, mask > 0)


def _summarise(table: pd.DataFrame, counts: PixelCounts) -> dict[str, float]:
    good, defective = table[table.defect.isna()], table[table.defect.notna()]
    if good.empty or defective.empty:
        raise WhyoodError("a product needs good and defective test images that can be read")
    pixel_auroc = counts.compute_auroc()
    return {
        "image_auroc": auroc(good.score, defective.score),
        "pixel_auroc": pixel_auroc,
        "aupro": counts.compute_aupro(),
        "caught": defective.is_ood.astype(float).mean(),
        "false_alarms": good.is_ood.astype(float).mean(),
        "boxes_touching": math.nan if math.isnan(pixel_auroc) else table.box_touches.astype(float).mean(),
    }
