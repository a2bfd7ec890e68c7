"""Time and peak memory from 20,000 to 200,000 small files, with a model so light that the rest shows."""

import tempfile
from pathlib import Path

import torch
from torch import nn

from benchmarks.common import inputs
from benchmarks.common.tables import print_table
from benchmarks.common.timing import WHYOOD, process

_MODEL = ["--model", "benchmarks.speed.scale:light", "--preprocess", "size=32,mean=0.5,std=0.25"]


def light():
    """Two random convolutions that give 128 features."""
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 32, 4, 4), nn.ReLU(), nn.Conv2d(32, 128, 2, 2), nn.ReLU()
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def grown(command, arguments):
    few, many = (process(*WHYOOD, command, *arguments(inputs.small_crops(n)), *_MODEL) for n in (20_000, 200_000))
    times = f"{few.seconds:.1f} s", f"{many.seconds:.1f} s", f"{many.seconds / few.seconds:.1f}"
    peaks = f"{few.megabytes:.0f} MB", f"{many.megabytes:.0f} MB", f"{many.megabytes / few.megabytes:.2f}"
    print_table(
        "Command|20,000|200,000|Growth|Peak at 20,000|Peak at 200,000|Growth", [[f"`{command}`", *times, *peaks]]
    )


def fit():
    with tempfile.TemporaryDirectory() as folder:
        grown("fit", lambda images: [images, "--unseen", "-o", Path(folder, "monitor")])


def score():
    with tempfile.TemporaryDirectory() as folder:
        monitor = Path(folder, "monitor")
        process(*WHYOOD, "fit", inputs.small_crops(2000), "--unseen", "-o", monitor, *_MODEL)
        grown("score", lambda images: [monitor, images, "-o", Path(folder, "scores.csv")])


PARTS = [fit, score]
