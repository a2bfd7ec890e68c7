"""VCN on the paper's two pairs of scenes, for each embedder and scorer.

    python -m benchmarks.accuracy.scenes [--train-only] [SETTINGS...]     # such as embedder=fgsd,weighted=false

Defaults are chosen with --train-only, which tests on every fourth training image and never opens the test file.
"""

import argparse
from functools import cache

import numpy as np
import pyarrow.parquet as pq
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from tests.support import data
from whyood.detectors import create
from whyood.ensemble.ensemble import Panel
from whyood.graphs import EMBEDDERS

# Normal, unusual, and whether to leave out pictures with white bars, which only the rooms have.
PAIRS = {"near": ("living_room", "dining_room", False), "far": ("church_outdoor", "dining_room", True)}
TRAINING_IMAGES = {"living_room": 300, "dining_room": 250, "church_outdoor": 150}
PAPER = [f"embedder=fgsd,scorer={name},weighted=false,one_name=false" for name in ("boosting", "ocsvm")]


@cache
def detections(panel, split, label):
    """One class's detections, and which of its pictures have white bars."""
    file = f"scenes/{split}.parquet"
    table = pq.read_table(data.require_root() / "data" / file, columns=["label", "white_border"]).to_pandas()
    most = TRAINING_IMAGES[label] if split == "train" else None
    reading = panel.read(data.images(file, [label], most=most))
    return list(zip(reading.store.signals.objects, table.white_border[table.label == label].iloc[:most], strict=True))


def pair(panel, name, train_only):
    """Normal and unusual training detections, then normal and unusual test ones."""
    *labels, plain = PAIRS[name]

    def read(split):
        return [[found for found, bars in detections(panel, split, label) if not (plain and bars)] for label in labels]

    train = read("train")
    if not train_only:
        return *train, *read("test")
    return *([found for n, found in enumerate(side) if n % 4] for side in train), *(side[::4] for side in train)


def measure(settings, vocabulary, sets, supervised):
    """AUROC, and the balanced accuracy of the scorer's own decision."""
    normal, examples, *tests = sets
    detector = create("vcn:" + settings).fit(
        objects=normal, vocabulary=vocabulary, ood=examples if supervised else None
    )
    truth, test = np.repeat([0, 1], list(map(len, tests))), tests[0] + tests[1]
    return roc_auc_score(truth, detector.score(objects=test)), balanced_accuracy_score(truth, detector.decide(test))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--train-only", action="store_true")
    options = parser.parse_args()
    panel = Panel(["vcn"])
    pairs = [pair(panel, name, options.train_only) for name in PAIRS]
    print("images:", [[len(part) for part in sets] for sets in pairs])
    print("| Settings | Supervised near | Supervised far | Zero-shot near | Zero-shot far |")
    scorers = [f"scorer={name}" for name in ("boosting", "forest", "mahalanobis", "ocsvm")]
    for settings in options.settings or [*(f"embedder={name}" for name in EMBEDDERS), *scorers, *PAPER]:
        detector, cells = create("vcn:" + settings), []
        for supervised, possible in ((True, detector.accepts_ood), (False, not detector.uses_ood)):
            for sets in pairs:
                auroc, accuracy = measure(settings, panel.finder.vocabulary, sets, supervised) if possible else (0, 0)
                cells.append(f"{100 * auroc:.1f}" * possible + f" / {100 * accuracy:.1f}" * (possible and supervised))
        print(f"| `{settings}` | " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
