"""What each part of the default adds, on the tasks that it was designed on.

python -m benchmarks.accuracy.ablation
"""

from contextlib import ExitStack
from unittest.mock import patch

import numpy as np

from benchmarks.common import tasks
from benchmarks.common.readings import print_by_task, read
from whyood.detectors import Context
from whyood.detectors.auto import Auto
from whyood.detectors.auto.whole import Whole
from whyood.detectors.numerics.fusion import Fusion
from whyood.ensemble.ensemble import Panel
from whyood.evaluation.metrics import auroc
from whyood.monitor.fitting import grouped

# Each refits the whole-image evidence with some of the package's constants changed.
REFITS = {
    "no class votes": {"whole._BESIDE_LABELS": 1e6, "whole._WITHOUT_LABELS": 1e6},
    "no neighbours": {"whole._BESIDE_LABELS": 0.0, "whole._WITHOUT_LABELS": 0.0},
    "no layout": {"whole._LAYOUT": 0.0},
    "no clusters": {"kinds._COUNTS": ()},
}


def measured(sides):
    return 100 * auroc(*(np.logaddexp.reduce(z, axis=1) for z in sides))


def variants(train, sides, context):
    auto = Auto().fit(train, context)
    fusion = Fusion(**auto.fusion_)
    standard = [fusion.standardise(auto.evidence_scores(side)) for side in sides]
    region = fusion.standardise([0, np.median(auto.members_[1]["learned"]["normal_"]), 0])[1]
    found = {"the default": measured(standard)}
    for name, changes in REFITS.items():
        with ExitStack() as stack:
            for constant, value in changes.items():
                stack.enter_context(patch(f"whyood.detectors.auto.{constant}", value))
            whole = Whole().fit(train, context)
            columns = [z.copy() for z in standard]
            for z, side in zip(columns, sides, strict=True):
                z[:, 0] = Fusion.fit(whole.normal_[:, None]).standardise(whole.score(side)[:, None])[:, 0]
        found[name] = measured(columns)
    local = Auto(local=False).fit(train, context)
    return found | {
        "no regions": measured([z[:, [0, 2]] for z in standard]),
        "regions at equal weight": measured([z - [0, region, 0] for z in standard]),
        "no quality": measured([z[:, :2] for z in standard]),
        "mean in place of log mean exp": 100 * auroc(*(z[:, :2].mean(1) for z in standard)),
        "`auto:local=false`": 100 * auroc(*map(local.score, sides)),
        "`patch` alone": 100 * auroc(*(z[:, 1] for z in standard)),
    }


def main():
    panel, results = Panel(), {}
    for name, task in tasks.development().items():
        train, *sides = read(panel, task)
        signals = [side.store.take(slice(None)) for side in sides]
        results[name] = variants(grouped(train).store, signals, Context(network=panel.network))
    print_by_task(results)


if __name__ == "__main__":
    main()
