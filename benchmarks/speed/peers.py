"""`whyood check NORMAL NEW` beside the peers: whole processes, from files to scores, with a cold cache."""

import os
import sys
import tempfile
from pathlib import Path
from statistics import median
from unittest import mock

from benchmarks.common import inputs
from benchmarks.common.processors import avx2_only
from benchmarks.common.tables import print_table
from benchmarks.common.timing import WHYOOD, process
from benchmarks.speed.peer_jobs import RESNET

_PEER = [sys.executable, "-m", "benchmarks.speed.peer_jobs"]
_CLASSIFIER = [
    "--model",
    RESNET,
    "--unseen",
    "--labels",
    "none",
    *(f"--detector={d}" for d in ("energy", "knn:k=10", "mds")),
]
_STOCK, _HALVED = ("auto", "float32"), ("auto", "bfloat16")


def best_batch(peer, precision):
    """Found once, on the small files, and kept with them."""
    kept = inputs.ROOT / f"best-{peer}-{precision}{'-avx2' * ('LD_PRELOAD' in os.environ)}"
    if not kept.exists():
        kept.write_text(process(*_PEER, peer, precision, "best", *[inputs.photos("train", 200)] * 2).out.strip())
    return kept.read_text()


def compare(job, peer, normal, new, *pairs, rounds=1):
    """`pairs` are of our precision and the peer's. The two take turns, and the median of the `rounds` is shown."""
    options = _CLASSIFIER if peer == "pytorch-ood" else []
    count, rows = sum(len(list(folder.rglob("*.jpg"))) for folder in (normal, new)), []
    for own, other in pairs:
        ours = [*WHYOOD, "check", *options, "--precision", own]
        theirs = [*_PEER, peer, other, best_batch(peer, other)]
        process(*ours, inputs.photos("train", 200), inputs.photos("test", 20))  # which converts the model, once
        times = [[process(*command, normal, new).seconds for command in (ours, theirs)] for _ in range(rounds)]
        our_time, their_time = map(median, zip(*times, strict=True))
        cells = f"{our_time:.1f} s, {own}", f"{their_time:.1f} s, {other}, batch {theirs[-1]}"
        rows.append([job, f"{count:,}", *cells, f"{their_time / our_time:.1f}"])
    print_table("Job|Images|whyood|Peer|Ratio", rows)


def default():
    compare("Default, 224 px", "pyod", inputs.photos("train", 400), inputs.photos("test", 1000), _STOCK)


def resnet():
    folders = inputs.photos("train", 1000), inputs.photos("test", 1000)
    compare("ResNet-50, 224 px", "pytorch-ood", *folders, _STOCK, ("float32", "float32"))


def fewer(rounds: int = 3):
    """500 photographs, where start-up counts for more."""
    folders = inputs.photos("train", 200), inputs.photos("test", 300)
    compare("Default, 224 px", "pyod", *folders, _STOCK, rounds=rounds)
    compare("ResNet-50, 224 px", "pytorch-ood", *folders, _STOCK, rounds=rounds)


def avx2(rounds: int = 3):
    """The same, with both sides held to AVX2."""
    with avx2_only():
        fewer(rounds)


def halved():
    """The same, with the peers given their model in bfloat16."""
    folders = inputs.photos("train", 200), inputs.photos("test", 300)
    compare("Default, 224 px", "pyod", *folders, _HALVED)
    compare("ResNet-50, 224 px", "pytorch-ood", *folders, _HALVED)


def gpu():
    """Jobs for a machine with a GPU, which both sides then use."""
    for new in (inputs.many_photos(300), inputs.many_photos(20_000)):
        compare("Default, 224 px", "pyod", inputs.photos("train", 200), new, _STOCK)
        compare("ResNet-50, 224 px", "pytorch-ood", inputs.photos("train", 200), new, _STOCK)


def first_run():
    """What converting adds to the first run of a model."""
    command, rows = [*WHYOOD, "check", inputs.photos("train", 200), inputs.photos("test", 300)], []
    for job, options in (("Default", []), ("ResNet-50", _CLASSIFIER)):
        with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, HF_ASSETS_CACHE=folder):
            times = [f"{process(*command, *options).seconds:.1f} s" for _ in range(2)]
            rows.append(
                [job, *times, f"{sum(file.stat().st_size for file in Path(folder).rglob('*.onnx')) / 1e6:.0f} MB"]
            )
    print_table("Job|First run|Second run|Kept", rows)


def large():
    folders = inputs.large_photos("train", 40), inputs.large_photos("test", 80)
    compare("Default, 12 MP", "pyod", *folders, _STOCK)


def large_resnet():
    folders = inputs.large_photos("train", 40), inputs.large_photos("test", 80)
    compare("ResNet-50, 12 MP", "pytorch-ood", *folders, _STOCK)


PARTS = [default, resnet, fewer, avx2, halved, gpu, first_run, large, large_resnet]
