"""AUROC of the baselines beside pytorch-ood 0.4's, on the same features of real images.

python -m benchmarks.accuracy.baselines [--model HUB_ID] [--gradients] [TASK...]

The head is a linear probe on the task's classes. The peer has the settings of whyood's defaults.
"""

import argparse

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.speed.detectors import NAMES
from tests.support import data
from tests.support.peer_detectors import Rows, fit_peer, linear
from whyood.ensemble.ensemble import Panel
from whyood.models.options import ModelOptions

SHARED = NAMES.split()


def auroc(normal, unusual):
    truth = np.arange(len(normal) + len(unusual)) >= len(normal)
    return f"{100 * roc_auc_score(truth, np.concatenate([normal, unusual])):.1f}"


def compare(panel, task):
    """For each detector, its AUROC and the peer's."""
    train, *tests = data.task(task)
    train, tests = panel.read(train, fitting=True), [panel.read(test) for test in tests]
    panel.fit(train)
    scores = [panel.score(test.store) for test in tests]
    head = linear(panel.head.weight, panel.head.bias)

    def rows(reading):
        features = reading.store.gather("features")
        return Rows(features, head(features), reading.store.gather("labels"))

    def peers(name):
        score = fit_peer(name, rows(train), head)
        return auroc(*(score(rows(test)) for test in tests))

    return {
        name: (auroc(*(side[name] for side in scores)), peers(name) if name in SHARED else "")
        for name in panel.detectors
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="*", default=["imagenette-textures", "imagenette-dogs"])
    parser.add_argument("--model", default="timm/resnet50.a1_in1k")
    parser.add_argument("--gradients", action="store_true", help="add odin and adascale, which take far longer")
    options = parser.parse_args()
    names = [*SHARED, "mds++", "rmds++", "centroid", "gram", "fnrd", *(["odin", "adascale"] * options.gradients)]
    panel = Panel(names, ModelOptions(model=options.model))
    columns = [compare(panel, task) for task in options.tasks]
    print("| Method |", *(f"{task} | Peer's |" for task in options.tasks))
    print("|---|" + "---|---|" * len(columns))
    for name in names:
        print(f"| {name} |", *("{} | {} |".format(*column[name]) for column in columns))
