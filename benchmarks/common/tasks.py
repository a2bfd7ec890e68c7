"""Tasks beside the suite: those that the default was designed on, and those kept for one last check."""

import io
from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
from PIL import Image

from tests.support import data
from tests.support.defects import DEFECTS, with_defect, with_object
from whyood.evaluation.perturbations import dim
from whyood.images import Source, decode

_TILES = "magnetic_tile/train.parquet"
_ROOMS = ["bedroom", "classroom", "kitchen", "restaurant"]
_OTHER_ROOMS = ["conference_room", "dining_room", "living_room"]
_DOGS = range(151, 269)
_ENGLISH_SPRINGER = 217


def development():
    """{name: (training, normal, unusual)}. No image is from a test side of the suite."""
    living = _split("scenes/train.parquet", ["living_room"], 600, 800)
    church = _split("scenes128/train.parquet", ["church_outdoor"], 350, 500)
    rooms = *_split("scenes128/train.parquet", _ROOMS, 220, 300), _rows("scenes128/train.parquet", _OTHER_ROOMS, 80)
    cifar = *_split("cifar10/train.parquet", None, 160, 200), _rows("cifar100/train.parquet", _hundred(0), 6)
    samples = "imagenet_1k_samples/samples.parquet"
    numbered = zip(_rows(samples), column(samples, "imagenet_index"), strict=True)
    dogs = [sample for sample, number in numbered if number in _DOGS and number != _ENGLISH_SPRINGER]
    tasks = {
        "living room": (*living, _rows("scenes/train.parquet", ["dining_room"], 200)),
        "church": (*church, _rows("scenes128/train.parquet", ["bridge", "skyscraper"], 75)),
        "rooms": rooms,
        "rooms, no labels": _unlabelled(rooms),
        "dogs": (*_split("imagenette/train.parquet", None, 160, 200), dogs),
        "CIFAR": cifar,
        "CIFAR, no labels": _unlabelled(cifar),
        "200 CIFAR, no labels": _unlabelled((cifar[0][:200], *cifar[1:])),
        "digits": (*_split("mnist/train.npz", list("012345"), 150, 200), _rows("mnist/train.npz", list("6789"), 75)),
        "drawn defects": _tiles(),
        "pasted objects": (*living, pasted(living[1][:100], _rows("imagenette/train.parquet", None, 10))[0]),
        "dimmed": (*living, [replace(s, data=_png(dim(decode(s.data).image, 0.25))) for s in living[1][100:160]]),
    }
    return _sources(tasks)


def held_back():
    """Class splits that had no part in any choice."""
    known = ["bridge", "conference_room", "dining_room", "living_room"]
    others = ["bedroom", "church_outdoor", "classroom", "kitchen", "restaurant"]
    train, test = "scenes128/train.parquet", "scenes128/test.parquet"
    scenes = _rows(train, known, 150), _rows(test, known, 75), _rows(test, others, 60)
    names = _hundred(1)
    sides = ("train", names[::2]), ("test", names[::2]), ("test", names[1::2])
    cifar = tuple(_rows(f"cifar100/{side}.parquet", labels) for side, labels in sides)
    tasks = {
        "4 scenes": scenes,
        "4 scenes, no labels": _unlabelled(scenes),
        "restaurant": (_rows(train, ["restaurant"], 300), _rows(test, ["restaurant"]), _rows(test, _OTHER_ROOMS, 50)),
        "25 of CIFAR-100": cifar,
        "25 of CIFAR-100, no labels": _unlabelled(cifar),
    }
    return _sources(tasks)


def column(file, name):
    return pq.read_table(data.require_root() / "data" / file, columns=[name])[name].to_pylist()


def pasted(scenes, things):
    """Each scene with the middle of another picture pasted in, and the masks."""
    random, changed = np.random.default_rng(0), []
    for scene, thing in zip(scenes, things, strict=True):
        picture = decode(thing.data).image
        middle = picture.crop([round(side * share) for share in (1 / 8, 7 / 8) for side in picture.size])
        image, mask = with_object(decode(scene.data).image, middle, random)
        changed.append((replace(scene, data=_png(image)), mask))
    return tuple(zip(*changed, strict=True))


def _tiles():
    """Shots of one tile stay on one side."""
    groups, random = column(_TILES, "group"), np.random.default_rng(0)
    held, train, normal = sorted(map(str, set(groups)))[::3], [], []
    for tile, group in zip(_rows(_TILES), groups, strict=True):
        (normal if str(group) in held else train).append(tile)
    defective = [
        replace(tile, data=_png(with_defect(decode(tile.data).image, DEFECTS[row % len(DEFECTS)], random)[0]))
        for row, tile in enumerate(normal)
    ]
    return train, normal, defective


def _png(image: Image.Image):
    encoded = io.BytesIO()
    image.save(encoded, "PNG", compress_level=1)
    return encoded.getvalue()


def _hundred(start):
    """Every other class of CIFAR-100."""
    return sorted(set(column("cifar100/train.parquet", "label")))[start::2]


def _rows(file, labels=None, per_class=None):
    return list(data.images(file, labels, per_class))


def _split(file, labels, first, last):
    """Each class's first rows, and those after them."""
    counts, sides = Counter(), ([], [])
    for sample in _rows(file, labels, last):
        counts[sample.label] += 1
        sides[counts[sample.label] > first].append(sample)
    return sides


def _unlabelled(task):
    return [replace(sample, label=None) for sample in task[0]], *task[1:]


def _sources(tasks):
    return {name: tuple(Source.of(name, list(side)) for side in sides) for name, sides in tasks.items()}
