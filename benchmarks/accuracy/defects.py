"""The default on five sets of real factory images, beside AnomalyDINO's recipe and PatchCore."""

import time

import numpy as np

from benchmarks.common.defect_peers import fit_anomaly_dino, fit_patchcore
from benchmarks.common.tables import print_by_task, print_table
from tests.support import data
from whyood import Monitor
from whyood.evaluation import defects
from whyood.evaluation.metrics import auroc
from whyood.evaluation.protocols.products import find_products

DESIGNED_ON = ("deeppcb", "loco_juice_bottle", "mvtec3d_tire")
"""The design saw every other test image of these, from the first of each kind, and nothing of the other sets."""


def accuracy():
    """With no options."""
    result = defects(data.require_root() / "data" / "defects")
    images = result.images.assign(good=result.images.defect.isna())
    is_even = images.groupby(["product", "defect"], dropna=False).cumcount() % 2 == 0
    unseen = images[~(is_even & images["product"].isin(DESIGNED_ON))]
    table = result.summary.set_index("product")
    table.insert(1, "unseen_auroc", unseen.groupby("product").apply(lambda p: auroc(p.score[p.good], p.score[~p.good])))
    table.loc["mean", "unseen_auroc"] = table.unseen_auroc.mean()
    print_table(["", *table], [[name, *(f"{100 * v:.1f}" for v in values)] for name, *values in table.itertuples()])
    for name, part in (("All", images), ("Unseen", unseen)):
        good, bad, boxed = part.is_ood[part.good], part.is_ood[~part.good], part.box_touches.dropna()
        print(f"{name}: {bad.sum()} of {len(bad)} caught, {good.sum()} of {len(good)} false alarms, ", end="")
        print(f"{boxed.sum()} of {len(boxed)} boxes touch")


def _fit_whyood(files):
    monitor = Monitor(cache=False).fit(files)
    return lambda others: monitor.score(others, explain=0).scores


def _compare(methods, count):
    aurocs, seconds = {}, {name: np.zeros(2) for name in methods}
    for product in find_products([data.require_root() / "data" / "defects"]):
        train = product.train[:: len(product.train) // count][:count]
        is_good = np.array([case.kind is None for case in product.cases])
        if "whyood" in methods:
            Monitor().fit(train)  # the model is converted once for each size, and that is not timed
        for name, fit in methods.items():
            started = time.perf_counter()
            score, fitted = fit(train), time.perf_counter()
            scores = score([case.file for case in product.cases])
            seconds[name] += fitted - started, time.perf_counter() - fitted
            aurocs.setdefault(product.name, {})[name] = 100 * auroc(scores[is_good], scores[~is_good])
    print_by_task(aurocs)
    print_table(
        ["", "Fitting, s", "Scoring, s"], [[name, *(f"{s:.0f}" for s in spent)] for name, spent in seconds.items()]
    )


def anomaly_dino():
    """AUROC and time from 40 good images, without the cache."""
    _compare({"whyood": _fit_whyood, "AnomalyDINO's recipe": fit_anomaly_dino}, 40)


def patchcore():
    """From 20 good images, since choosing its coreset is slow on a CPU. It needs anomalib.

    With glibc, set MALLOC_MMAP_THRESHOLD_=4000000, or that choice takes over 20 GB.
    """
    _compare({"PatchCore": fit_patchcore}, 20)


PARTS = [accuracy, anomaly_dino, patchcore]
