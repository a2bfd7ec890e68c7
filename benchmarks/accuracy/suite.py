"""The default beside PyOD and pytorch-ood on the eight tasks of suite.json, and its false alarms.

The peers get whyood's own features (DINOv2-small's class token of the whole frame, in int8) in place of their float32
pipelines, so only the methods differ.
"""

import numpy as np
import torch
from scipy.stats import betabinom

from benchmarks.common import tasks as other_tasks
from benchmarks.common.readings import read_task
from benchmarks.common.tables import print_by_task, print_table
from tests.support import data
from whyood import Monitor
from whyood.ensemble.pipeline import open_pipeline
from whyood.evaluation.metrics import auroc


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


def compare(tasks):
    pipeline, results = open_pipeline(), {}
    for name, task in tasks.items():
        monitor, readings = Monitor().fit(task[0]), read_task(pipeline, task)
        results[name] = {
            "whyood": 100 * auroc(*(monitor.score(side, explain=0).scores for side in task[1:])),
            **peers(readings),
        }
    print_by_task(results)


def alarms():
    """Alarms on a task's normal images share one threshold, so their number is beta-binomial."""
    distinct = {tuple(sample.path for sample in task[1]): task for task in read_suite().values()}
    rows = []
    for rate in (0.05, 0.01):
        counts, chances = [], np.ones(1)
        for train, normal, _ in distinct.values():
            monitor = Monitor(false_alarm=rate).fit(train)
            results = monitor.score(normal, explain=0)
            if not results.summary.has_verdicts:
                continue
            steps = results.run.calibration.steps
            above = steps * results.run.calibration.compute_achieved_rate(rate)
            chances = np.convolve(chances, betabinom.pmf(range(len(results) + 1), len(results), above, steps - above))
            counts.append((len(results.flagged), len(results)))
        flagged, total = np.sum(counts, 0)
        low, high = np.searchsorted(chances.cumsum(), [0.025, 0.975]) / total
        found = f"{flagged / total:.1%} ({flagged} of {total:,})"
        rows.append([f"{rate:.0%}", found, f"{low:.1%} to {high:.1%}", " ".join(str(n) for n, _ in counts)])
    print_table(["Asked", "Found", "95% interval", "Alarms by task"], rows)


def read_suite():
    return {name: data.task(name) for name in data.suite()["tasks"]}


def accuracy():
    """AUROC on the suite's tasks."""
    compare(read_suite())


def held_back():
    """AUROC on class splits that had no part in the design."""
    compare(other_tasks.held_back())


PARTS = [accuracy, alarms, held_back]
