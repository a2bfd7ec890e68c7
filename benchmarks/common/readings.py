"""Reading a task once, and measuring detectors on it."""

from whyood.ensemble.ensemble import Ensemble
from whyood.evaluation.metrics import auroc


def read_task(pipeline, task):
    """Return the training, normal and unusual sets of a task."""
    train, normal, unusual = task
    return pipeline.read_for_fitting(train), pipeline.read_for_scoring(normal), pipeline.read_for_scoring(unusual)


def measure_aurocs(pipeline, sets):
    """Return each detector's AUROC in percent, after a fit on all the training images."""
    train, normal, unusual = sets
    ensemble = Ensemble.fit(pipeline, train)
    low, high = ensemble.score(normal.store), ensemble.score(unusual.store)
    return {name: 100 * auroc(low[name], high[name]) for name in low}
