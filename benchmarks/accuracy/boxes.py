"""Object detectors against the boxes that COCO's annotators drew, by resolution and threshold.

The first half of the images chooses the defaults, and the second half checks the choice.
"""

import time
from typing import Annotated

from typer import Argument, Option

from tests.support import data
from tests.support.boxes import annotated, detect, quality
from whyood.models.objects import DEFAULT_MODEL, open_finder


def main(
    model: Annotated[str, Argument()] = DEFAULT_MODEL,
    side: list[int] = (384, 512, 768),
    threshold: list[float] = (0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.5),
    first_half: Annotated[bool, Option(help="Leave the second half out.")] = False,
):
    truths = list(annotated(data.require_root()))
    half = len(truths) // 2
    truths = truths[:half] if first_half else truths
    parts = {
        "first half": range(half),
        "second half": range(half, len(truths)),
        "3:2 or longer": [n for n, (image, _, _) in enumerate(truths) if max(image.size) >= 1.49 * min(image.size)],
    }
    for pixels in side:
        finder = open_finder(f"{model}:side={pixels}", "coco")
        start = time.perf_counter()
        found = detect(finder, truths)
        print(f"side {pixels}: {len(truths) / (time.perf_counter() - start):.1f} images/s")
        for name, rows in filter(lambda part: part[1], parts.items()):
            chosen = [found[n] for n in rows], [truths[n] for n in rows]
            mean, points = quality(*chosen, finder.vocabulary, threshold)
            cells = "  ".join(f"{t}: " + "/".join(f"{100 * v:.0f}" for v in point) for t, point in points.items())
            print(f"  {name} ({len(rows)}): AP50 {100 * mean:.1f}  precision/recall/F1 at {cells}", flush=True)


PARTS = [main]
