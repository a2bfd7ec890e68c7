"""The committed monitor of format version 1. `python -m tests.safety.version_1` made it, and its scores."""

from pathlib import Path

from tests import toys
from whyood import Monitor

FILE = Path(__file__).with_name("version_1.whyood")
SCORES = FILE.with_suffix(".csv")
DETECTORS = ["auto", "knn:k=3", "mds", "energy", "gram", "code:epochs=2,patterns=2,traced=2"]
NEW = toys.pictures(6, 500)[0] + toys.pictures(2, 500, ["odd"])[0]

if __name__ == "__main__":
    images, labels = toys.pictures(60)
    monitor = Monitor(toys.classifier(), DETECTORS, preprocess=toys.PREPROCESS, false_alarm=0.1, precision="float32")
    monitor.fit(images, labels=labels, unseen=True).save(FILE)
    monitor.score(NEW).save(SCORES)
