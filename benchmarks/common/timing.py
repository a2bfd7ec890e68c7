"""Timing whole processes and calls."""

import os
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple

WHYOOD = [sys.executable, "-m", "whyood"]


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    out: str


def process(*command, cache=None):
    """Run `command` to its end, with the feature cache in the folder `cache`, or else a cold one."""
    with (
        tempfile.TemporaryDirectory() as cold,
        tempfile.TemporaryFile("w+") as out,
        tempfile.TemporaryFile("w+") as err,
    ):
        start, environment = time.perf_counter(), os.environ | {"WHYOOD_CACHE": str(cache or cold)}
        child = subprocess.Popen([str(part) for part in command], stdout=out, stderr=err, env=environment)
        _, status, usage = os.wait4(child.pid, 0)
        seconds, child.returncode = time.perf_counter() - start, status
        out.seek(0), err.seek(0)
        if status:
            raise SystemExit(f"{' '.join(child.args)} failed:\n{err.read()[-2000:]}")
        return Cost(seconds, usage.ru_maxrss / 1024, out.read())


def seconds(call, repeats=1):
    """The median time of `call()`."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return sorted(times)[repeats // 2]


def best_seconds(job, budget=0.2):
    """The least time of as many runs as start within `budget` seconds, and the result."""
    times = []
    while sum(times) < budget:
        start = time.perf_counter()
        result = job()
        times.append(time.perf_counter() - start)
    return min(times), result
