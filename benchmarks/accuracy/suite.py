"""The default beside PyOD and pytorch-ood on the eight tasks of suite.json, and its false alarms.

    python -m benchmarks.accuracy.suite [accuracy] [alarms] [held-back]

The peers get whyood's own features (DINOv2-small's class token of the whole frame, in bfloat16 where the
processor has it) in place of their float32 pipelines, so only the methods differ. They fit on all the training
images, while a Monitor keeps a quarter for its threshold.
"""

import sys

import numpy as np
import torch
from scipy.stats import betabinom

from benchmarks.common.readings import panel_aurocs, print_by_task, print_rows, read
from tests.support import data
from whyood import Monitor
from whyood.ensemble.ensemble import Panel
from whyood.errors import WhyoodError
from whyood.evaluation.metrics import auroc
from whyood.images import Source


def peers(readings):
    from pyod.models.embedding import EmbeddingOD
    from pytorch_ood.detector import KNN, Mahalanobis

    train, *sides = (reading.store.gather("features") for reading in readings)
    labels = readings[0].store.gather("labels") if readings[0].labels else torch.zeros(len(train), dtype=torch.int64)
    preset = EmbeddingOD.for_image("fast", encoder=np.asarray).fit(train.numpy())
    knn, mahalanobis = KNN(None), Mahalanobis(None)
    knn.fit_features(train, labels)
    mahalanobis.fit_features(train, labels)
    scorers = {
        "PyOD, image preset": lambda features: preset.decision_function(features.numpy()),
        "pytorch-ood KNN": knn.predict_features,
        "pytorch-ood Mahalanobis": mahalanobis.predict_features,
    }
    return {name: 100 * auroc(*(np.asarray(score(side)) for side in sides)) for name, score in scorers.items()}


def accuracy(tasks):
    panel, results = Panel(), {}
    for name, task in tasks.items():
        monitor, readings = Monitor().fit(task[0]), read(panel, task)
        results[name] = {
            "whyood Monitor": 100 * auroc(monitor.score(task[1]).scores, monitor.score(task[2]).scores),
            "whyood, fitted on all": panel_aurocs(panel, readings)["auto"],
            **peers(readings),
        }
    print_by_task(results)


def alarms(tasks):
    """Alarms on a task's normal images share one threshold, so their number is beta-binomial."""
    distinct = {tuple(sample.path for sample in task[1]): task for task in tasks.values()}
    rows = []
    for rate, most in ((0.05, None), (0.01, None), (0.05, 100)):
        counts, chances = [], np.ones(1)
        for train, normal, _ in distinct.values():
            try:
                monitor = Monitor(false_alarm=rate).fit(Source.of(train.name, list(train)[:most]))
            except WhyoodError as error:
                print(f"Refused: {error}")
                continue
            results = monitor.score(normal)
            steps = results.run.calibration.steps
            above = int(rate * steps + 1e-9)
            chances = np.convolve(chances, betabinom.pmf(range(len(results) + 1), len(results), above, steps - above))
            counts.append((len(results.flagged), len(results)))
        flagged, total = np.sum(counts, 0)
        low, high = np.searchsorted(chances.cumsum(), [0.025, 0.975]) / total
        found = f"{flagged / total:.1%} ({flagged} of {total:,})"
        rows.append(
            [f"{rate:.0%}", most or "all", found, f"{low:.1%} to {high:.1%}", " ".join(str(n) for n, _ in counts)]
        )
    print_rows(["Asked", "Normal images", "Found", "95% interval", "Alarms by task"], rows)


def main(parts):
    tasks = {name: data.task(name) for name in data.suite()["tasks"]}
    if "accuracy" in parts:
        accuracy(tasks)
    if "alarms" in parts:
        alarms(tasks)
    if "held-back" in parts:
        accuracy(held_back())


if __name__ == "__main__":
    main(sys.argv[1:] or ["accuracy", "alarms", "held-back"])
