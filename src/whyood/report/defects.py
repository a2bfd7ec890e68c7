"""The page of `whyood benchmark defects`: its figures, and its worst mistakes as pictures."""

import io
from itertools import groupby
from pathlib import PurePath

import numpy as np
from PIL import Image, ImageFilter

from whyood.detectors.patch import Region
from whyood.evaluation.protocols.defects import Defects, Mistake
from whyood.report.html import format_p_value, render
from whyood.report.sections import Section, Tile, TileRow
from whyood.report.views.region import draw_heat

_OUTLINE = (60, 230, 90)
_HEADINGS = "Product", "Image AUROC", "Pixel AUROC", "AUPRO", "Caught", "False alarms", "Boxes that touch"


def render_defects(result: Defects) -> str:
    """Make the page."""
    rows = [
        (name, ["-" if np.isnan(value) else f"{100 * value:.1f}" for value in values])
        for name, *values in result.summary.itertuples(index=False)
    ]
    sections = [
        Section(
            f"{product}: {'missed defects, the lowest score' if missed else 'false alarms, the highest score'} first",
            rows=list(map(_draw_mistake, mistakes)),
            side=240,
        )
        for (product, missed), mistakes in groupby(
            result.mistakes, lambda mistake: (mistake.product, bool(mistake.kind))
        )
    ]
    return render("defects.html", headings=_HEADINGS, rows=rows, sections=sections, result=result)


def _draw_mistake(mistake: Mistake) -> TileRow:
    picture = Image.open(io.BytesIO(mistake.picture), formats=["JPEG"]).convert("RGB")
    heat = draw_heat(Region(mistake.heat), picture, [])
    inner, outer = (Image.fromarray(mistake.mask).convert("L").filter(ImageFilter.MaxFilter(size)) for size in (7, 11))
    picture.paste(_OUTLINE, mask=Image.fromarray(np.asarray(outer) > np.asarray(inner)))
    name = "/".join(PurePath(mistake.path).parts[-2:])
    return TileRow([Tile(picture, name), Tile(heat, f"Heat map; p-value {format_p_value(mistake.p_value)}")])
