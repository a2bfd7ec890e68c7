"""How the default stands up to foreign images, perturbations and other models, and what it costs."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

import torch

from benchmarks.common.readings import measure_aurocs, read_task
from benchmarks.common.tables import print_by_task, print_table
from benchmarks.common.tasks import development
from tests.support import data
from whyood.detectors import Context, Need
from whyood.detectors.auto import Auto
from whyood.ensemble.pipeline import open_pipeline
from whyood.evaluation.consistency import perturb as run_perturbations
from whyood.images import Source, decode
from whyood.models.options import ModelOptions

_RESNET = "timm/resnet18.a1_in1k"


def foreign():
    """AUROC after fitting on training images of which 1 in 20 is unusual, with a label drawn from the rest."""
    pipeline, results, tasks = open_pipeline(), {}, development()
    for name in ("living room", "church", "rooms", "dogs", "CIFAR", "CIFAR, no labels", "digits", "drawn defects"):
        train, normal, unusual = map(list, tasks[name])
        count = len(train) // 19
        mixed = train + [replace(sample, label=own.label) for sample, own in zip(unusual[:count], train, strict=False)]
        results[name] = {}
        for row, samples in (("clean", train), ("5% foreign", mixed)):
            task = [Source.of(name, side) for side in (samples, normal, unusual[count:])]
            results[name][row] = measure_aurocs(pipeline, read_task(pipeline, task))["auto"]
    print_by_task(results)


def perturb():
    train, normal, _ = data.task("imagenette-dogs")
    print(run_perturbations(train, normal, most=24).srcc, flush=True)


def models():
    """On a ResNet-18's features."""
    options, tasks = ModelOptions(model=_RESNET), development()
    pipeline = open_pipeline(["auto", "auto:local=false", "knn"], options)
    names = ("living room", "rooms", "digits", "drawn defects")
    print_by_task({name: measure_aurocs(pipeline, read_task(pipeline, tasks[name])) for name in names})


def cost():
    """On one core: the time in the taps and in `score`, as a share of the model's own."""
    torch.set_num_threads(1)
    pipeline, rows = open_pipeline(), []
    network, context = pipeline.models.network, Context(network=pipeline.models.network)
    for name in ("imagenette-dogs", "digits-open-set", "tile-defects"):
        source = data.task(name)[0]
        store, auto = pipeline.read_for_fitting(source).store, Auto()
        start = time.process_time()
        auto.fit(store, context)
        row = [name, len(store), time.process_time() - start]
        pixels = torch.stack([network.preprocess(decode(sample.data).image) for sample in list(source)[:32]])
        for count, repeats in ((32, 2), (1, 9)):
            spent = []
            taps = [replace(tap, reduce=_timed(tap.reduce, spent)) for tap in auto.taps]
            shares = []
            for _ in range(repeats):
                spent.clear()
                start = time.process_time()
                signals = network.run(pixels[:count], Need.FEATURES, taps)
                ran = time.process_time()
                auto.score(signals)
                shares.append((time.process_time() - ran + sum(spent)) / (ran - start - sum(spent)))
            row.append(f"{sorted(shares)[(repeats - 1) // 2]:.1%}")
        with tempfile.TemporaryDirectory() as folder:
            auto.save(Path(folder, "auto"))
            rows.append([*row, Path(folder, "auto").stat().st_size / 1e6])
    print_table(["Normal set", "Images", "Fit, s", "Scoring 32", "Scoring 1", "File, MB"], rows)


def _timed(reduce, spent):
    def timed(maps):
        start = time.process_time()
        reduced = reduce(maps)
        spent.append(time.process_time() - start)
        return reduced

    return timed


PARTS = [foreign, perturb, models, cost]
