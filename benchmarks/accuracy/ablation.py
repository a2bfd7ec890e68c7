"""What each part of the default adds, on the tasks that it was designed on."""

import numpy as np

from benchmarks.common import tasks
from benchmarks.common.readings import read_task
from benchmarks.common.tables import print_by_task
from whyood.detectors import Context
from whyood.detectors.auto import Auto
from whyood.detectors.auto.foreign import Foreign
from whyood.detectors.auto.settings import AutoSettings
from whyood.detectors.auto.whole import WholeImage
from whyood.detectors.numerics.fusion import Fusion
from whyood.detectors.patch import Patch
from whyood.ensemble.pipeline import open_pipeline
from whyood.evaluation.metrics import auroc
from whyood.monitor.grouping import group_images

# Each refits the whole-image evidence with other constants.
REFITS = {
    "no class votes": AutoSettings(neighbours_with_labels=1e6, neighbours_without_labels=1e6),
    "no neighbours": AutoSettings(neighbours_with_labels=0, neighbours_without_labels=0),
    "no layout": AutoSettings(layout=0),
    "no clusters": AutoSettings(cluster_counts=()),
}


def measured(sides):
    return 100 * auroc(*(np.logaddexp.reduce(z, axis=1) for z in sides))


def variants(train, sides, context):
    auto = Auto().fit(train, context)
    fusion = Fusion(**auto.fusion_)
    standard = [fusion.standardise(auto.score_evidence(side)).numpy() for side in sides]
    found = {"the default": measured(standard)}
    for name, constants in REFITS.items():
        whole = type("Ablated", (WholeImage,), {"constants": constants})().fit(train, context)
        columns = [z.copy() for z in standard]
        for z, side in zip(columns, sides, strict=True):
            z[:, 0] = Fusion.fit(whole.normal_[:, None]).standardise(whole.score(side)[:, None])[:, 0]
        found[name] = measured(columns)
    foreign = np.array([isinstance(member, Foreign) for member in auto.members])
    local = Auto(local=False).fit(train, context)
    return found | {
        "no regions": measured([z[:, [0, -1]] for z in standard]),
        "no foreign objects": measured([z[:, ~foreign] for z in standard]),
        "foreign objects 2 higher": measured([z + 2 * foreign for z in standard]),
        "no quality": measured([z[:, :-1] for z in standard]),
        "`auto:local=false`": 100 * auroc(*map(local.score, sides)),
        "`patch` alone": 100 * auroc(*map(Patch().fit(train, context).score, sides)),
    }


def main():
    pipeline, results = open_pipeline(), {}
    for name, task in tasks.development().items():
        train, *sides = read_task(pipeline, task)
        signals = [side.store.take(slice(None)) for side in sides]
        results[name] = variants(
            group_images(train, None, 0.05, pipeline).store, signals, Context(network=pipeline.models.network)
        )
    print_by_task(results)


PARTS = [main]
