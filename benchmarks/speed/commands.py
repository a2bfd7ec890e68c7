"""Every command as a whole process, and every Python entry point in a running one, on a small and a large input.

The cache is warm for the large input, since the model's own speed would hide everything else.
"""

import os
import tempfile
from pathlib import Path
from unittest import mock

from benchmarks.common import inputs
from benchmarks.common.tables import print_table
from benchmarks.common.timing import WHYOOD, process, seconds

_CACHE = inputs.ROOT / "cache"


def _sets(size):
    """Normal images to fit on, more of them, and unusual ones."""
    normal, new, odd = {"small": (60, 20, 10), "large": (400, 320, 100)}[size]
    return inputs.photos("train", normal), inputs.photos("test", new), inputs.photos("test", odd, "imagewoof")


def _command_lines(size, out):
    normal, new, odd = _sets(size)
    monitor, image = out / "monitor", next(odd.rglob("*.jpg"))
    return {
        "fit": ["fit", normal, "-o", monitor],
        "score": ["score", monitor, new, "-o", out / "scores.csv"],
        "score --report": ["score", monitor, odd, "-o", out / "scores.csv", "--report", out / "report.html"],
        "check NORMAL NEW": ["check", normal, new, "-o", out / "scores.csv"],
        "check FOLDER": ["check", normal, "-o", out / "scores.csv"],
        "explain IMAGE": ["explain", monitor, image, "-o", out / "why.html"],
        "explain": ["explain", monitor, "-o", out / "learned.html"],
        "recalibrate --false-alarm": ["recalibrate", monitor, "--false-alarm", "0.1"],
        "update --normal": ["update", monitor, "--normal", odd, "-o", out / "updated"],
        "update --ood": ["update", monitor, "--ood", odd, "-o", out / "updated"],
        "export": ["export", monitor, "-o", out / "monitor.onnx"],
        "evaluate": ["evaluate", "--train", normal, "--id", new, "--ood", odd, "-o", out / "evaluation"],
        "perturb --perturbation blur --most 10": [
            *("perturb", "--train", normal, "--id", new, "--perturbation", "blur", "--most", "10")
        ],
    }


def commands():
    rows = {}
    process(*WHYOOD, "check", *_sets("large"), cache=_CACHE)
    for size in ("small", "large"):
        with tempfile.TemporaryDirectory() as out:
            for name, line in _command_lines(size, Path(out)).items():
                cost = process(*WHYOOD, *line, cache=_CACHE if size == "large" else None)
                rows.setdefault(name, []).append(f"{cost.seconds:.1f} s")
    for line in ("--help", "cache", "list detectors"):
        rows[line] = [f"{seconds(lambda line=line: process(*WHYOOD, *line.split(), cache=_CACHE), 3):.2f} s", ""]
    with tempfile.TemporaryDirectory() as out:
        rows["demo"] = [f"{process(*WHYOOD, 'demo', '-o', out).seconds:.1f} s", ""]
    print_table("Command|Small, cold cache|Large, warm cache", [[f"`{name}`", *costs] for name, costs in rows.items()])


def _calls(size, out):
    import numpy as np

    from whyood import Monitor
    from whyood.detectors import KNN
    from whyood.evaluation import evaluate

    normal, new, odd = _sets(size)
    monitor, guard = Monitor(), Monitor(detectors="auto:local=false", precision="float32")
    features = np.random.default_rng(0).normal(size=(1 if size == "small" else 20_000, 384)).astype(np.float32)
    yield "Monitor.fit", lambda: monitor.fit(normal)
    yield "Monitor.score", lambda: monitor.score(new)
    yield "Monitor.check", lambda: monitor.check(normal)
    yield "Monitor.explain", lambda: monitor.explain(next(odd.rglob("*.jpg")))
    results = monitor.score(odd)
    yield "Results.to_pandas", results.to_pandas
    yield "Results.report", lambda: results.report(out / "report.html")
    yield "Monitor.save", lambda: monitor.save(out / "monitor")
    yield "Monitor.load", lambda: Monitor.load(out / "monitor")
    yield "Monitor.recalibrate", lambda: monitor.recalibrate(new, false_alarm=0.1)
    yield "Monitor.update(ood=)", lambda: monitor.update(ood=odd)
    guard.fit(normal).score(features=features[:1])
    yield "Monitor.score(features=)", lambda: guard.score(features=features)
    bank = np.resize(features, (max(100, len(features)), 384))
    yield "KNN().fit(...).score(...)", lambda: KNN().fit(features=bank).score(features=features)
    yield "evaluate", lambda: evaluate(normal, new, odd)


def calls():
    rows = {}
    for size in ("large", "small"):  # the first also pays for the imports
        with tempfile.TemporaryDirectory() as out, mock.patch.dict(os.environ, WHYOOD_CACHE=str(_CACHE)):
            for name, call in _calls(size, Path(out)):
                rows.setdefault(name, []).insert(0, f"{1e3 * seconds(call):,.0f} ms")
    print_table("Call|Small|Large", [[f"`{name}`", *costs] for name, costs in rows.items()])


PARTS = [commands, calls]
