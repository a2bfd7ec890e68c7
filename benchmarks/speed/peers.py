"""`whyood check NORMAL NEW` beside the peers: whole processes, from files to scores, with a cold cache."""

import sys
from functools import cache

from benchmarks.speed import inputs
from benchmarks.speed.measuring import WHYOOD, process, table
from benchmarks.speed.peer_jobs import RESNET

_PEER = [sys.executable, "-m", "benchmarks.speed.peer_jobs"]
_CLASSIFIER = [
    "--model",
    RESNET,
    "--unseen",
    "--labels",
    "none",
    *(f"--detector={d}" for d in ("energy", "knn", "mds")),
]
_HEADINGS = "Job|Images|whyood|Peer|Ratio|Peer in bfloat16|Ratio|whyood in float32|Ratio to the peer"


@cache
def best_batch(peer, precision):
    """Found once, on the small files, and kept with them."""
    kept = inputs.ROOT / f"best-{peer}-{precision}"
    if not kept.exists():
        kept.write_text(process(*_PEER, peer, precision, "best", *[inputs.photos("train", 200)] * 2).out.strip())
    return kept.read_text()


def compare(job, peer, options, normal, new, *, float32=False):
    def ours(*more):
        return process(*WHYOOD, "check", normal, new, *options, *more).seconds

    def theirs(precision):
        batch = best_batch(peer, precision)
        taken = process(*_PEER, peer, precision, batch, normal, new).seconds
        return taken, [f"{taken:.1f} s (batch {batch})", f"{taken / own:.1f}"]

    own = ours()
    (plain, beside_plain), (_, beside_half) = theirs("float32"), theirs("bfloat16")
    exact = [f"{(taken := ours('--precision=float32')):.1f} s", f"{plain / taken:.1f}"] if float32 else ["", ""]
    count = sum(len(list(folder.rglob("*.jpg"))) for folder in (normal, new))
    table(_HEADINGS, [[job, f"{count:,}", f"{own:.1f} s", *beside_plain, *beside_half, *exact]])


def default():
    compare("Default, 224 px", "pyod", [], inputs.photos("train", 200), inputs.photos("test", 600))


def resnet():
    folders = inputs.photos("train", 600), inputs.photos("test", 1000)
    compare("ResNet-50, 224 px", "pytorch-ood", _CLASSIFIER, *folders, float32=True)


def large():
    folders = inputs.large_photos("train", 40), inputs.large_photos("test", 80)
    compare("Default, 12 MP", "pyod", [], *folders)
    compare("ResNet-50, 12 MP", "pytorch-ood", _CLASSIFIER, *folders)
