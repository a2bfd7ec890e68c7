"""What bfloat16 does to the default's AUROC and verdicts, on evenly spaced samples of the suite's tasks."""

import logging
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common.tables import print_table
from tests.support import data
from whyood import Monitor
from whyood.images import Source

TRAIN, TEST = 500, 300


def spaced(source, most):
    samples = list(source)
    return Source.of(source.name, [samples[int(i)] for i in np.unique(np.linspace(0, len(samples) - 1, most).round())])


def judged(monitor, sides):
    """The AUROC in points, every verdict, and the verdicts on the normal side."""
    from sklearn.metrics import roc_auc_score

    normal, unusual = (monitor.score(side).to_pandas() for side in sides)
    auroc = roc_auc_score([0] * len(normal) + [1] * len(unusual), [*normal.score, *unusual.score])
    return 100 * auroc, np.array([*normal.is_ood, *unusual.is_ood]), np.array(normal.is_ood, bool)


def precision():
    logging.getLogger("whyood").setLevel(logging.ERROR)
    rows, pooled = [], []
    for name in data.suite()["tasks"]:
        train, *sides = map(spaced, data.task(name), (TRAIN, TEST, TEST))
        exact, half = (Monitor(precision=precision).fit(train) for precision in ("float32", "bfloat16"))
        with tempfile.TemporaryDirectory() as folder:
            half.save(Path(folder, "monitor"))
            moved = Monitor.load(Path(folder, "monitor"), precision="float32")
        aurocs, verdicts, alarms = zip(*(judged(monitor, sides) for monitor in (exact, half, moved)), strict=True)
        pooled.append((np.array(verdicts), np.array(alarms)))
        change = [f"{aurocs[0]:.2f}", f"{aurocs[1] - aurocs[0]:+.2f}"]
        rows.append([name, f"{train.total} + {len(verdicts[0])}", *change, *agreement(*pooled[-1])])
        print(rows[-1], flush=True)
    rows.append(["all", "", "", "", *agreement(*(np.hstack(parts) for parts in zip(*pooled, strict=True)))])
    headings = (
        "Task|Images|AUROC, float32|Change in bfloat16|Same verdict|Moved: same verdict|False alarms: before, moved"
    )
    print_table(headings, rows)


def agreement(verdicts, alarms):
    """`moved` is the bfloat16 monitor, loaded with precision="float32"."""
    exact, half, moved = verdicts
    return (
        f"{(exact == half).mean():.1%}",
        f"{(moved == half).mean():.1%}",
        "{:.1%}, {:.1%}".format(*alarms.mean(1)[1:]),
    )


PARTS = [precision]
