"""Made-up detections of three kinds of room."""

import numpy as np

from whyood.signals.detections import Detections

WORDS = ("sofa", "lamp", "picture", "dining table", "chair", "bed", "$cat^{$", "bus")
PLACES = {
    "sofa": (20, 110, 150, 180),
    "lamp": (160, 60, 190, 180),
    "picture": (50, 20, 120, 70),
    "dining table": (40, 110, 160, 180),
    "chair": (10, 120, 40, 190),
    "bed": (10, 90, 190, 195),
}
KINDS = {
    "living": ["sofa", "lamp", "picture"],
    "dining": ["dining table", *["chair"] * 6, "lamp", "picture"],
    "bedroom": ["bed", "lamp"],
}


def room(things, seed=0, **moved):
    random = np.random.default_rng(seed)
    places = {**PLACES, **moved}
    boxes = np.array([places.get(thing, (60, 60, 140, 140)) for thing in things], np.float32).reshape(-1, 4)
    boxes += random.uniform(-6, 6, boxes.shape)
    concepts = np.array([WORDS.index(thing) for thing in things], np.int64)
    return Detections(boxes, concepts, random.uniform(0.7, 1, len(things)).astype(np.float32), (200, 200))


def rooms(kind, count, start=0):
    return [room(KINDS[kind], seed) for seed in range(start, start + count)]
