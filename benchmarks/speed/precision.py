"""What int8 does to AUROC and to verdicts."""

import logging
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import tasks
from benchmarks.common.tables import print_by_task, print_table
from benchmarks.speed.peer_jobs import RESNET
from tests.support import data
from whyood import Monitor
from whyood.evaluation.metrics import auroc
from whyood.images import Source, open_source


def spaced(source, most):
    samples = list(source)
    return Source.of(source.name, [samples[int(i)] for i in np.unique(np.linspace(0, len(samples) - 1, most).round())])


def judge(monitor, sides):
    """The AUROC in points, every verdict, and the verdicts on the normal side."""
    normal, unusual = (monitor.score(side, explain=0) for side in sides)
    return 100 * auroc(normal.scores, unusual.scores), np.r_[normal.rejected, unusual.rejected], normal.rejected


def suite():
    """The default on the whole of each task. The last column is the int8 monitor, forced to run in float32."""
    logging.getLogger("whyood").setLevel(logging.ERROR)
    found = {}
    for name in data.suite()["tasks"]:
        train, *sides = data.task(name)
        monitors = [Monitor(precision=precision).fit(train) for precision in ("float32", "int8")]
        with tempfile.TemporaryDirectory() as folder:
            monitors[1].save(Path(folder, "monitor"))
            monitors.append(Monitor.load(Path(folder, "monitor"), precision="float32"))
        found[name] = list(map(np.array, zip(*(judge(monitor, sides) for monitor in monitors), strict=True)))
    aurocs, verdicts, alarms = zip(*found.values(), strict=True)
    found["All"] = np.mean(aurocs, 0), np.hstack(verdicts), np.hstack(alarms)
    rows = []
    for name, ((exact, rounded, _), flagged, false) in found.items():
        shares = (flagged[0] == flagged[1]).mean(), *false.mean(1)
        rows.append([name, f"{exact:.2f}", f"{rounded - exact:+.2f}", *(f"{share:.1%}" for share in shares)])
    print_table(
        "Task|AUROC in float32|Change in int8|Same verdict|False alarms: float32|int8|int8 forced to float32", rows
    )


def resnet():
    """ResNet-50, on 300 + 150 + 150 images of some development tasks: the change in each detector's AUROC."""
    changes, development = {}, tasks.development()
    for name in ("living room", "rooms", "dogs", "CIFAR", "digits", "drawn defects"):
        train, *sides = map(spaced, development[name], (300, 150, 150), strict=True)
        found = []
        for precision in ("float32", "int8"):
            monitor = Monitor(RESNET, ["auto", "knn:k=10", "mds", "energy", "code"], precision=precision)
            monitor.fit(train, unseen=True)
            normal, unusual = (monitor.score(side, explain=0).to_pandas() for side in sides)
            found.append(
                {key: 100 * auroc(normal[f"score_{key}"], unusual[f"score_{key}"]) for key in monitor.columns_}
            )
        changes[name] = {key: found[1][key] - found[0][key] for key in found[0]}
    print_by_task(changes)


def defects():
    """The default on inspection data, whose normal images differ least."""
    changes = {}
    for folder in sorted((data.require_root() / "data/defects").iterdir()):
        test = list(open_source(folder / "test"))
        sides = [Source.of("test", [s for s in test if (s.label == "good") == good]) for good in (True, False)]
        exact, rounded = (judge(Monitor(precision=p).fit(folder / "train"), sides)[0] for p in ("float32", "int8"))
        changes[folder.name] = {"float32": exact, "int8": rounded}
    print_by_task(changes)


PARTS = [suite, resnet, defects]
