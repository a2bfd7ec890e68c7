"""The time of `whyood evaluate` with every detector that needs no gradients or inner layers, against one detector.

Both runs are the whole command, report included, on 2,000 photographs and without the cache.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support import data
from whyood.detectors import DETECTORS, create
from whyood.signals.signals import Need

SETS = {
    "train": ("imagenette/train.parquet", 1000),
    "id": ("imagenette/test.parquet", 500),
    "near": ("imagewoof/test.parquet", 250),
    "far": ("flowers/test.parquet", 250),
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed.evaluate", description=__doc__)
    parser.add_argument("--model", default="timm/resnet50.a1_in1k")
    model = parser.parse_args().model
    plain = Need.FEATURES | Need.LOGITS | Need.LABELS | Need.HEAD
    many = [name for name in DETECTORS if create(name).needs in plain and not create(name).taps]
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", "from whyood.cli import main; main()", "evaluate", "--no-cache"]
        command += ["--model", model, "-o", f"{folder}/out"]
        for option, (file, count) in SETS.items():
            for number, sample in enumerate(data.images(file, most=count)):
                path = Path(folder, option, sample.label, f"{number}.jpg")
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(sample.data)
            command += [f"--{option}", f"{folder}/{option}"]
        # The larger run goes first, so that any cost of cold files counts against it.
        seconds = [timed([*command, *(f"--detector={name}" for name in names)]) for names in (many, ["knn"])]
    print(f"{model}: {len(many)} detectors take {seconds[0]:.1f} s, and knn alone {seconds[1]:.1f} s")
    print(f"ratio {seconds[0] / seconds[1]:.2f}")


def timed(command):
    started = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


if __name__ == "__main__":
    main()
