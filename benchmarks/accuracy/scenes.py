"""VCN on the paper's two pairs of scenes, for each embedder and scorer.

Defaults are chosen with --train-only, which tests on every fourth training image and never opens the test file.
"""

from functools import cache
from typing import Annotated

import numpy as np
import pyarrow.parquet as pq
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from typer import Argument

from tests.support import data
from whyood.detectors import create_detector
from whyood.ensemble.pipeline import open_pipeline
from whyood.graphs import EMBEDDERS

# Normal, unusual, and whether to leave out pictures with white bars, which only the rooms have.
PAIRS = {"near": ("living_room", "dining_room", False), "far": ("church_outdoor", "dining_room", True)}
TRAINING_IMAGES = {"living_room": 300, "dining_room": 250, "church_outdoor": 150}
PAPER = [f"embedder=fgsd,scorer={name},weighted=false,one_name=false" for name in ("boosting", "ocsvm")]


@cache
def open_vcn():
    return open_pipeline("vcn")


@cache
def detections(split, label):
    """One class's detections, and which of its pictures have white bars."""
    file = f"scenes/{split}.parquet"
    table = pq.read_table(data.require_root() / "data" / file, columns=["label", "white_border"]).to_pandas()
    most = TRAINING_IMAGES[label] if split == "train" else None
    reading = open_vcn().read_for_scoring(data.images(file, [label], most=most))
    return list(zip(reading.store.signals.objects, table.white_border[table.label == label].iloc[:most], strict=True))


def pair(name, train_only):
    """Normal and unusual training detections, then normal and unusual test ones."""
    *labels, plain = PAIRS[name]

    def read(split):
        return [[found for found, bars in detections(split, label) if not (plain and bars)] for label in labels]

    train = read("train")
    if not train_only:
        return *train, *read("test")
    return *([found for n, found in enumerate(side) if n % 4] for side in train), *(side[::4] for side in train)


def measure(settings, vocabulary, sets, supervised):
    """AUROC, and the balanced accuracy of the scorer's own decision."""
    normal, examples, *tests = sets
    detector = create_detector("vcn:" + settings).fit(
        objects=normal, vocabulary=vocabulary, ood=examples if supervised else None
    )
    truth, test = np.repeat([0, 1], list(map(len, tests))), tests[0] + tests[1]
    return roc_auc_score(truth, detector.score(objects=test)), balanced_accuracy_score(truth, detector.decide(test))


def main(
    variants: Annotated[list[str] | None, Argument(help="Such as embedder=fgsd,weighted=false.")] = None,
    train_only: bool = False,
):
    pipeline = open_vcn()
    pairs = [pair(name, train_only) for name in PAIRS]
    print("images:", [[len(part) for part in sets] for sets in pairs])
    print("| Settings | Supervised near | Supervised far | Zero-shot near | Zero-shot far |")
    scorers = [f"scorer={name}" for name in ("boosting", "forest", "mahalanobis", "ocsvm")]
    for settings in variants or [*(f"embedder={name}" for name in EMBEDDERS), *scorers, *PAPER]:
        detector, cells = create_detector("vcn:" + settings), []
        for supervised, possible in ((True, detector.accepts_ood), (False, not detector.uses_ood)):
            for sets in pairs:
                auroc, accuracy = (
                    measure(settings, pipeline.models.finder.vocabulary, sets, supervised) if possible else (0, 0)
                )
                cells.append(f"{100 * auroc:.1f}" * possible + f" / {100 * accuracy:.1f}" * (possible and supervised))
        print(f"| `{settings}` | " + " | ".join(cells) + " |", flush=True)


PARTS = [main]
