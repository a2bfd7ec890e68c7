"""An exported default monitor in an environment with only ONNX Runtime and Pillow: verdicts, start-up and memory."""

import json
import subprocess
import tempfile
import venv
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.common import inputs
from benchmarks.common.processors import avx2_only
from benchmarks.common.tables import print_table
from benchmarks.common.timing import process, seconds
from benchmarks.speed.precision import spaced
from tests.support import data
from whyood import Monitor

JOB = Path(__file__).with_name("exported_job.py")


def list_jobs(folder):
    """Yield a name, normal images and files to score."""
    for name in ("living-dining", "cifar10-cifar100", "digits-open-set", "tile-defects"):
        train, *sides = data.task(name)
        files = []
        for sample in (sample for side in sides for sample in spaced(side, 150)):
            files.append(folder / f"{name}-{len(files)}.png")
            if isinstance(sample.data, bytes):
                files[-1].write_bytes(sample.data)
            else:
                Image.fromarray(sample.data.squeeze()).save(files[-1])
        yield name, train, files
    yield "12 MP", inputs.large_photos("train", 40), sorted(inputs.large_photos("test", 80).rglob("*.jpg"))


def main():
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        python, file = Path(scratch, "environment/bin/python"), Path(scratch, "monitor.onnx")
        venv.create(python.parents[1], with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "-q", "onnxruntime", "pillow"], check=True)
        for name, train, files in list_jobs(Path(scratch)):
            monitor = Monitor().fit(train)
            monitor.export(file)
            expected, command = monitor.score(files, explain=0).rejected, (python, "-I", JOB, file)
            here = json.loads(process(*command, *files).out)
            with avx2_only():
                elsewhere = json.loads(process(*command, *files).out)
            start = seconds(lambda command=command, files=files: process(*command, files[0]), 3)
            same = (f"{(np.array(run['verdicts']) == expected).mean():.1%}" for run in (here, elsewhere))
            costs = f"{start:.2f} s", f"{1e3 * here['each']:.0f} ms", f"{here['megabytes']:.0f} MB"
            rows.append([name, len(files), *same, *costs, f"{file.stat().st_size / 1e6:.0f} MB"])
    print_table("Task|Images|Same verdict|With AVX2 alone|To the first verdict|Each further|Peak memory|File", rows)


PARTS = [main]
