"""The real images that benchmarks and tests use, found through the one setting WHYOOD_DATA."""

import json
import os
from collections import Counter
from pathlib import Path

from whyood.images import Source, open_source

MISSING = "set WHYOOD_DATA to the folder that holds suite.json, data/ and vocab/"


def root():
    """The data folder, or None where it isn't set."""
    folder = os.environ.get("WHYOOD_DATA")
    return Path(folder) if folder else None


def require_root():
    if root() is None:
        raise SystemExit(MISSING)
    return root()


def images(file, labels=None, per_class=None, most=None):
    """The first samples of data/`file`, of some classes or all."""
    counts = Counter()
    samples = []
    for sample in open_source(require_root() / "data" / file):
        counts[sample.label] += 1
        if (labels is None or sample.label in labels) and counts[sample.label] <= (per_class or 1e9):
            samples.append(sample)
            if len(samples) == most:
                break
    return Source.of(file, samples)


def suite():
    return json.loads((require_root() / "suite.json").read_text())


def task(name):
    """The training, normal test and unusual test images of one task of the suite."""
    spec, most = suite()["tasks"][name], suite()["test_per_side"]

    def side(key, per_class=None, most=None):
        samples = [sample for file, labels in spec[key] for sample in images(file, labels, per_class)]
        return Source.of(f"{name} {key}", samples[:most])

    return side("train", spec["train_per_class"]), side("id", most=most), side("ood", most=most)
