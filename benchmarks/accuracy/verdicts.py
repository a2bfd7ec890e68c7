"""The default monitor on data as people have it: bursts of frames, and sets that nobody has cleaned."""

import io
from dataclasses import replace
from typing import Annotated

import numpy as np
from PIL import Image, ImageEnhance
from sklearn.metrics import roc_auc_score
from typer import Argument

from tests.support import data
from whyood import Monitor
from whyood.images import Source, decode
from whyood.results.calibration import count_to_hold_out

RATE = 0.05
SCENES, FRAMES, NEW, SEEDS = 80, 10, 120, 5
FOREIGN, MOST_NORMAL = 0.05, 1200


def jittered(sample, random):
    """Cropped by up to 3% a side, 5% brighter or darker, with noise of 2 grey levels, as a JPEG."""
    image = decode(sample.data).image
    box = (random.uniform(0, 0.03, 4) * [1, 1, -1, -1] + [0, 0, 1, 1]) * (image.size * 2)
    image = image.resize(image.size, Image.Resampling.BICUBIC, tuple(box))
    image = ImageEnhance.Brightness(image).enhance(random.uniform(0.95, 1.05))
    pixels = np.asarray(image) + random.normal(0, 2, (image.height, image.width, 1))
    encoded = io.BytesIO()
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(encoded, "JPEG", quality=90)
    return replace(sample, data=encoded.getvalue())


def bursts(tasks: Annotated[list[str] | None, Argument()] = None):
    """Each normal image is present as ten frames, shuffled, and no groups are given."""
    rates = []
    for name in tasks or data.suite()["tasks"]:
        (train, normal, _), random = data.task(name), np.random.default_rng(0)
        frames = [jittered(sample, random) for sample in list(train)[:SCENES] for _ in range(FRAMES)]
        frames = Source.of(name, [frames[row] for row in random.permutation(len(frames))])
        new = Source.of(name, [jittered(sample, random) for sample in list(normal)[:NEW]])
        monitors = [Monitor(false_alarm=RATE, seed=seed).fit(frames) for seed in range(SEEDS)]
        rates.append(np.mean([monitor.score(new).rejected.mean() for monitor in monitors]))
        print(f"{name:<22}{rates[-1]:6.1%} false alarms; {monitors[0].facts_['Normal images']}", flush=True)
    low, high = interval(len(rates))
    print(f"{'pooled':<22}{np.mean(rates):6.1%}, for {RATE:.0%} asked (95% interval {low:.1%} to {high:.1%})")


def interval(tasks):
    """Where the pooled rate of an exact monitor would fall, by simulating these sizes."""
    random, held = np.random.default_rng(0), count_to_hold_out(SCENES, RATE)
    scenes = np.repeat(random.random((2000, tasks, 1, SCENES)), SEEDS, 2)
    thresholds = np.sort(random.permuted(scenes, axis=3)[..., :held])[..., [-round(RATE * (held + 1))]]
    return np.quantile((random.random((2000, tasks, 1, NEW)) > thresholds).mean((1, 2, 3)), [0.025, 0.975])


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


PARTS = [bursts, uncleaned]
