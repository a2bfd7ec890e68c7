"""What a monitor learns from corrections, on sets that had no part in the design of that."""

import copy
import time
from collections import Counter

import numpy as np

from benchmarks.common.tables import print_table
from tests.support import data
from whyood import Monitor
from whyood.images import Source, open_source

_EXAMPLES = 5


def read_tasks():
    """Each set's training images, its other normal images, and its unusual ones."""
    root = data.require_root() / "data"
    yield "tiles", *map(list, data.task("tile-defects"))
    for folder in (*sorted((root / "defects").iterdir()), *sorted((root / "domains").iterdir())):
        test = list(open_source(folder / "test"))
        sides = ([sample for sample in test if (sample.label == "good") == good] for good in (True, False))
        yield folder.name, list(open_source(folder / "train")), *sides


def flag(monitor, samples):
    return monitor.score(Source.of("new", samples), explain=0).rejected


def normal():
    """Every false alarm among half of the new normal images is added; and then five unusual images of one kind."""
    rows = []
    tasks = [(name, *map(list, data.task(name))) for name in ("living-dining", "rooms-open-set", "cifar10-cifar100")]
    for name, train, good, unusual in (*tasks, *read_tasks()):
        monitor, others = Monitor().fit(Source.of(name, train)), good[1::2] + unusual
        before = flag(monitor, others)
        alarms = [sample for sample, flagged in zip(good[::2], flag(monitor, good[::2]), strict=True) if flagged]
        commonest = Counter(sample.label for sample in unusual).most_common(1)[0][0]
        kind = [sample for sample in unusual if sample.label == commonest]
        cells = []
        for added in (alarms, kind[:_EXAMPLES]):
            if not added:
                cells += ["none", "", ""]
                continue
            start = time.perf_counter()
            updated = copy.copy(monitor).update(Source.of("added", added))
            seconds = time.perf_counter() - start
            unrelated = [added is alarms or sample.label != added[0].label for sample in others]
            stand = (flag(updated, others) == before)[unrelated].mean()
            cells += [f"{(~flag(updated, added)).sum()} of {len(added)}", f"{stand:.1%}", f"{seconds:.1f} s"]
        rows.append([name, *cells, " to ".join(f"{flag(m, kind[_EXAMPLES:]).mean():.0%}" for m in (monitor, updated))])
    steps = "False alarms that pass|Other verdicts stand|Time|A new kind passes|Other verdicts stand|Time"
    print_table(f"|{steps}|The rest of that kind flagged", rows)


def examples(draws: int = 3):
    """Five examples of one kind are added. Misses are counted on the rest of that kind, and on other kinds."""
    rows, of_all = [], []
    for name, train, good, unusual in read_tasks():
        monitor, labels = Monitor().fit(Source.of(name, train)), np.array([sample.label for sample in unusual])
        before, alarms, found = ~flag(monitor, unusual), flag(monitor, good).mean(), []
        for kind in [kind for kind in sorted(set(labels)) if (labels == kind).sum() >= 2 * _EXAMPLES]:
            for seed in range(draws):
                shuffled = np.random.default_rng(seed).permutation(np.flatnonzero(labels == kind))
                given, rest = np.split(shuffled, [_EXAMPLES])
                updated = copy.copy(monitor).update(ood=Source.of(kind, [unusual[row] for row in given]))
                after, others = ~flag(updated, unusual), labels != kind
                unseen = [missed[others].mean() if others.any() else np.nan for missed in (before, after)]
                found.append([before[rest].mean(), after[rest].mean(), *unseen, alarms, flag(updated, good).mean()])
        of_all += found
        rows.append([name, len(found) // draws, *format_changes(np.mean(found, 0))])
    rows.append(["Mean over kinds", len(of_all) // draws, *format_changes(np.nanmean(of_all, 0))])
    print_table("|Kinds|Missed, of the kind|Missed, of other kinds|False alarms", rows)


def format_changes(shares):
    return ["" if np.isnan(old) else f"{old:.1%} to {new:.1%}" for old, new in shares.reshape(-1, 2)]


PARTS = [normal, examples]
