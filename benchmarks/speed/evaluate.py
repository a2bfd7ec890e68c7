"""The time of `whyood evaluate` with every detector that needs no gradients or inner layers, against one detector.

Both runs are the whole command, report included, on 2,000 photographs and without the cache.
"""

import tempfile
from pathlib import Path

from benchmarks.common.timing import WHYOOD, process
from tests.support import data
from whyood.detectors import DETECTORS, create_detector
from whyood.signals.signals import Need

SETS = {
    "train": ("imagenette/train.parquet", 1000),
    "id": ("imagenette/test.parquet", 500),
    "near": ("imagewoof/test.parquet", 250),
    "far": ("flowers/test.parquet", 250),
}


def main(model: str = "timm/resnet50.a1_in1k"):
    plain = Need.FEATURES | Need.LOGITS | Need.LABELS | Need.HEAD
    many = [name for name in DETECTORS if create_detector(name).needs in plain and not create_detector(name).taps]
    with tempfile.TemporaryDirectory() as folder:
        command = [*WHYOOD, "evaluate", "--no-cache"]
        command += ["--model", model, "-o", f"{folder}/out"]
        for option, (file, count) in SETS.items():
            for number, sample in enumerate(data.images(file, most=count)):
                path = Path(folder, option, sample.label, f"{number}.jpg")
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(sample.data)
            command += [f"--{option}", f"{folder}/{option}"]
        # The larger run goes first, so that any cost of cold files counts against it.
        times = [process(*command, *(f"--detector={name}" for name in names)).seconds for names in (many, ["knn"])]
    print(f"{model}: {len(many)} detectors take {times[0]:.1f} s, and knn alone {times[1]:.1f} s")
    print(f"ratio {times[0] / times[1]:.2f}")


PARTS = [main]
