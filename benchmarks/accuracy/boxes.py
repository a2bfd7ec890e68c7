"""Object detectors against the boxes that COCO's annotators drew, by resolution and threshold.

    python -m benchmarks.accuracy.boxes [MODEL] [--sides 384 512 768]

The first half of the images chooses the defaults, and the second half checks the choice.
"""

import argparse
import time

from tests.support import data
from tests.support.boxes import annotated, detect, quality
from whyood.models.objects import DEFAULT_MODEL, open_finder


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=DEFAULT_MODEL)
    parser.add_argument("--sides", type=int, nargs="+", default=[384, 512, 768])
    parser.add_argument("--thresholds", type=float, nargs="+", default=[0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.5])
    parser.add_argument("--first-half", action="store_true", help="leave the second half out")
    options = parser.parse_args()
    truths = list(annotated(data.require_root()))
    half = len(truths) // 2
    truths = truths[:half] if options.first_half else truths
    parts = {
        "first half": range(half),
        "second half": range(half, len(truths)),
        "3:2 or longer": [n for n, (image, _, _) in enumerate(truths) if max(image.size) >= 1.49 * min(image.size)],
    }
    for side in options.sides:
        finder = open_finder(f"{options.model}:side={side}", "coco")
        start = time.perf_counter()
        found = detect(finder, truths)
        print(f"side {side}: {len(truths) / (time.perf_counter() - start):.1f} images/s")
        for name, rows in filter(lambda part: part[1], parts.items()):
            chosen = [found[n] for n in rows], [truths[n] for n in rows]
            mean, points = quality(*chosen, finder.vocabulary, options.thresholds)
            cells = "  ".join(f"{t}: " + "/".join(f"{100 * v:.0f}" for v in point) for t, point in points.items())
            print(f"  {name} ({len(rows)}): AP50 {100 * mean:.1f}  precision/recall/F1 at {cells}", flush=True)


if __name__ == "__main__":
    main()
