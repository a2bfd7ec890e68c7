"""False alarms for 5% asked, over many draws of the normal images, and what the threshold catches."""

import io
import logging
from dataclasses import replace
from itertools import combinations

import numpy as np
from PIL import Image

from benchmarks.common.tables import print_table
from tests.support import data
from whyood import Monitor
from whyood.images import Sample, Source, decode, open_source

_PHOTOGRAPHS = ("living-dining", "imagenette-dogs", "cifar10-cifar100", "digits-open-set")
_PARTS = ("deeppcb", "loco_juice_bottle", "mvtec3d_tire", "mvtec_bottle")
_CAMERA_PATH = [(0, 0), (24, 0), (48, 0), (48, 24), (48, 48), (24, 48), (0, 48), (0, 24)]
_MOST_NEW = 300

logging.getLogger("whyood").setLevel(logging.ERROR)


def read_pools():
    """All the normal images of each of some sets."""
    pools = {name: [*(task := data.task(name))[0], *task[1]] for name in _PHOTOGRAPHS}
    return pools | {name: list(open_source(data.require_root() / "data/defects" / name / "train")) for name in _PARTS}


def draw(pool, count, seed):
    """`count` images to fit on, and others."""
    shuffled = [pool[row] for row in np.random.default_rng(seed).permutation(len(pool))]
    return Source.of("normal", shuffled[:count]), Source.of("new", shuffled[count : count + _MOST_NEW])


def measure_rate(normal, new, detectors=None, resolution=None):
    return Monitor(detectors=detectors, resolution=resolution).fit(normal).score(new, explain=0).rejected.mean()


def describe(rates):
    """The mean with its standard error, and the deviation between draws."""
    return [len(rates), f"{np.mean(rates):.1%} ± {np.std(rates) / len(rates) ** 0.5:.1%}", f"{np.std(rates):.1%}"]


def independent():
    """The default, on independent images. Factory parts get one resolution, so that the draws share the cache."""
    pools, rows = read_pools(), []
    for count, draws in ((30, 16), (100, 8), (1000, 4)):
        for kind, names, resolution in (("photographs and digits", _PHOTOGRAPHS, None), ("factory parts", _PARTS, 448)):
            sets = [draw(pools[name], count, s) for name in names if len(pools[name]) > count for s in range(draws)]
            if rates := [measure_rate(*sides, resolution=resolution) for sides in sets]:
                rows.append([f"{count:,} {kind}", *describe(rates)])
    print_table("Normal images|Draws|False alarms|Deviation", rows)


def detectors():
    """Other detectors that leave each image out, on 100 labelled images."""
    pools = [pool for name, pool in read_pools().items() if name in _PHOTOGRAPHS[1:]]
    rows = (
        [", ".join(names), *describe([measure_rate(*draw(p, 100, seed), names) for p in pools for seed in range(6)])]
        for names in (["knn"], ["mds"], ["energy"], ["auto", "knn:k=10", "fdbd"])
    )
    print_table("Detectors|Draws|False alarms|Deviation", rows)


def related(draws: int = 4):
    """Normal images that are related, with no option given. New images are of new scenes, but for the camera."""
    photos = [decode(sample.data).image for sample in data.images("scenes/train.parquet", most=200)]
    small = list(data.images("cifar100/train.parquet", most=900))

    def film(scene):
        return [photos[scene].crop((x, y, x + 176, y + 176)) for x, y in _CAMERA_PATH]

    def augment(scene):
        random = np.random.default_rng(scene)
        boxes = (random.uniform(0, 0.2, (3, 4)) * [1, 1, -1, -1] + [0, 0, 1, 1]) * 224
        return [photos[scene].crop(box).transpose(random.choice([0, 0, 2, 4])) for box in boxes.round().tolist()]

    def of_scenes(make, name, seed):
        scenes = np.random.default_rng(seed).permutation(len(photos))
        normal = [(name(s, n), image) for s in scenes[:45] for n, image in enumerate(make(s))]
        return as_files(normal), as_files((f"{s}", make(s)[s % 3]) for s in scenes[45:])

    def repeated(seed):
        sides = draw(small, 240, seed)
        black = [Sample(f"black-{number}.png", Image.new("RGB", (32, 32))) for number in range(160)]
        return [Source.of("mixed", [replace(sample, label=None) for sample in side] + black) for side in sides]

    def still(seed):
        random, scene = np.random.default_rng(seed), np.asarray(photos[seed].resize((96, 96)))
        frames = (scene + random.normal(0, 2, (250, *scene.shape))).clip(0, 255).astype(np.uint8)
        return frames[:100], frames[100:]

    def uploads(seed):
        normal, new = draw(small, 300, seed)
        return Source.of("uploads", [Sample(f"{n}/photo.png", s.data, f"{n}") for n, s in enumerate(normal)]), new

    cases = {
        "45 videos of 8 frames, a folder each": lambda seed: of_scenes(film, lambda s, n: f"{s}/{n}", seed),
        "The same in one folder": lambda seed: of_scenes(film, lambda s, n: f"{8 * s + n}", seed),
        "3 flipped or turned crops of each of 45, named at random": lambda seed: of_scenes(
            augment, lambda s, n: f"{hash((s, n))}", seed
        ),
        "One black frame as 160 of 400 images": repeated,
        "300 images of 100 classes": lambda seed: draw(small, 300, seed),
        "100 frames of a still camera": still,
        "300 images, a folder each": uploads,
    }
    rows = ([name, *describe([measure_rate(*make(seed)) for seed in range(draws)])] for name, make in cases.items())
    print_table("Normal images|Draws|False alarms|Deviation", rows)


def as_files(named):
    """A source of JPEG files, labelled by their folders."""
    samples = []
    for name, image in named:
        image.save(encoded := io.BytesIO(), "JPEG", quality=90)
        samples.append(Sample(f"{name}.jpg", encoded.getvalue(), name.rpartition("/")[0] or None))
    return Source.of("files", samples)


def tiles(draws: int = 12):
    """100 normal tiles: how far seeds agree, and the catch beside that at the 95th percentile of other good tiles."""
    train, good, defective = (list(side) for side in data.task("tile-defects"))
    agreements, figures = [], []
    for number in range(draws):
        normal, others = draw(train, 100, number)
        seen = {sample.group for sample in normal}
        fresh = good + [sample for sample in others if sample.group not in seen]
        new = Source.of("new", fresh + defective)
        found = [Monitor(seed=seed).fit(normal).score(new, explain=0) for seed in range(3)]
        agreements += [(one.rejected == other.rejected).mean() for one, other in combinations(found, 2)]
        for results in found:
            (alarms, caught), (low, high) = (np.split(v, [len(fresh)]) for v in (results.rejected, results.scores))
            figures.append([alarms.mean(), caught.mean(), (high > np.quantile(low, 0.95)).mean()])
    shares = [np.mean(agreements), min(agreements), *np.mean(figures, 0)]
    headings = "Two seeds agree|At the least|False alarms|Caught|Caught at the true 95th percentile"
    print_table(headings, [[f"{share:.1%}" for share in shares]])


PARTS = [independent, detectors, related, tiles]
