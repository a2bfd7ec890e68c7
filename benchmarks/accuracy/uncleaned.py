"""The default on sets that nobody has cleaned."""

from typing import Annotated

from sklearn.metrics import roc_auc_score
from typer import Argument

from tests.support import data
from whyood import Monitor
from whyood.images import Source

FOREIGN, MOST_NORMAL = 0.05, 1200


def uncleaned(tasks: Annotated[list[str] | None, Argument()] = None):
    """One unlabelled set with 5% foreign images, against a fit on its training images, on the same test images."""
    for name in tasks or data.suite()["tasks"]:
        train, normal, unusual = (list(side) for side in data.task(name))
        train = train[: MOST_NORMAL - len(normal)]
        foreign = unusual[: round(FOREIGN / (1 - FOREIGN) * (len(train) + len(normal)))]
        truth = [False] * len(normal) + [True] * len(foreign)
        clean = Monitor().fit(Source.of(name, train), labels="none").score(Source.of(name, normal + foreign)).scores
        mixed = Monitor().check(Source.of(name, train + normal + foreign), labels="none").scores[len(train) :]
        clean, mixed = (100 * roc_auc_score(truth, scores) for scores in (clean, mixed))
        print(f"{name:<22}clean fit {clean:5.1f}   check {mixed:5.1f}   {len(foreign)} foreign", flush=True)


PARTS = [uncleaned]
