"""`whyood check NORMAL NEW` beside the peers: whole processes, from files to scores, with a cold cache."""

import sys
from functools import cache

from benchmarks.common import inputs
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


@cache
def best_batch(peer, precision):
    """Found once, on the small files, and kept with them."""
    kept = inputs.ROOT / f"best-{peer}-{precision}"
    if not kept.exists():
        kept.write_text(process(*_PEER, peer, precision, "best", *[inputs.photos("train", 200)] * 2).out.strip())
    return kept.read_text()


def compare(job, peer, normal, new, *pairs):
    """`pairs` are of our precision and the peer's."""
    options = _CLASSIFIER if peer == "pytorch-ood" else []

    @cache
    def ours(precision):
        return process(*WHYOOD, "check", normal, new, *options, "--precision", precision).seconds

    @cache
    def theirs(precision):
        return process(*_PEER, peer, precision, best_batch(peer, precision), normal, new).seconds

    count, rows = sum(len(list(folder.rglob("*.jpg"))) for folder in (normal, new)), []
    for own, other in pairs:
        times = f"{ours(own):.1f} s, {own}", f"{theirs(other):.1f} s, {other}, batch {best_batch(peer, other)}"
        rows.append([job, f"{count:,}", *times, f"{theirs(other) / ours(own):.1f}"])
    print_table("Job|Images|whyood|Peer|Ratio", rows)


def default():
    compare("Default, 224 px", "pyod", inputs.photos("train", 400), inputs.photos("test", 1000), _STOCK)


def resnet():
    folders = inputs.photos("train", 1000), inputs.photos("test", 1000)
    compare("ResNet-50, 224 px", "pytorch-ood", *folders, _STOCK, ("float32", "float32"))


def fewer():
    """Start-up counts for more here. The peers are also given their model in bfloat16."""
    compare("Default, 224 px", "pyod", inputs.photos("train", 200), inputs.photos("test", 600), _STOCK, _HALVED)
    compare(
        "ResNet-50, 224 px", "pytorch-ood", inputs.photos("train", 600), inputs.photos("test", 1000), _STOCK, _HALVED
    )


def large():
    folders = inputs.large_photos("train", 40), inputs.large_photos("test", 80)
    compare("Default, 12 MP", "pyod", *folders, _STOCK, _HALVED)


def large_resnet():
    folders = inputs.large_photos("train", 40), inputs.large_photos("test", 80)
    compare("ResNet-50, 12 MP", "pytorch-ood", *folders, _STOCK, _HALVED)


PARTS = [default, resnet, fewer, large, large_resnet]
