"""AUROC of the baselines beside pytorch-ood 0.4's, on the same features of real images.

The head is a linear probe on the task's classes. The peer has the settings of whyood's defaults.
"""

from typing import Annotated

import numpy as np
from sklearn.metrics import roc_auc_score
from typer import Argument, Option

from benchmarks.common.tables import print_table
from benchmarks.speed.detectors import NAMES
from tests.support import data
from tests.support.peer_detectors import Rows, fit_peer, linear
from whyood.ensemble.ensemble import Ensemble
from whyood.ensemble.pipeline import open_pipeline
from whyood.models.options import ModelOptions

SHARED = NAMES.split()


def auroc(normal, unusual):
    truth = np.arange(len(normal) + len(unusual)) >= len(normal)
    return f"{100 * roc_auc_score(truth, np.concatenate([normal, unusual])):.1f}"


def compare(pipeline, task):
    """For each detector, its AUROC and the peer's."""
    train, *tests = data.task(task)
    train, tests = pipeline.read_for_fitting(train), [pipeline.read_for_scoring(test) for test in tests]
    ensemble = Ensemble.fit(pipeline, train)
    scores = [ensemble.score(test.store) for test in tests]
    head = linear(ensemble.space.head.weight, ensemble.space.head.bias)

    def rows(reading):
        features = reading.store.gather("features")
        return Rows(features, head(features), reading.store.gather("labels"))

    def peers(name):
        score = fit_peer(name, rows(train), head)
        return auroc(*(score(rows(test)) for test in tests))

    return {
        name: (auroc(*(side[name] for side in scores)), peers(name) if name in SHARED else "") for name in scores[0]
    }


def main(
    tasks: Annotated[list[str] | None, Argument()] = None,
    model: str = "timm/resnet50.a1_in1k",
    gradients: Annotated[bool, Option(help="Add odin and adascale, which take far longer.")] = False,
):
    tasks = tasks or ["imagenette-textures", "imagenette-dogs"]
    names = [*SHARED, "mds++", "rmds++", "centroid", "gram", "fnrd", *(["odin", "adascale"] * gradients)]
    pipeline = open_pipeline(names, ModelOptions(model))
    columns = [compare(pipeline, task) for task in tasks]
    headings = ["Method", *(heading for task in tasks for heading in (task, "Peer's"))]
    print_table(headings, [[name, *(cell for column in columns for cell in column[name])] for name in names])


PARTS = [main]
