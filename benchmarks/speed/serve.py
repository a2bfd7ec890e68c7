"""`whyood serve` under many clients, against `whyood score` on the same files in the same run."""

import csv
import json
import re
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from itertools import count
from pathlib import Path

from benchmarks.common.timing import WHYOOD, process
from tests.support import data
from whyood import Monitor

ROOMS = ("living_room", "dining_room", "kitchen")
BAD = (b"", b"not an image", b"\xff\xd8\xff\xe0 cut short")


def timed_command(monitor, *images):
    cost = process(*WHYOOD, "score", monitor, *images, "--no-cache")
    return cost.seconds, list(csv.DictReader(cost.out.splitlines()))


def ask(connection, route, body=None):
    connection.request("GET" if body is None else "POST", route, body)
    response = connection.getresponse()
    return response.status, response.read().decode()


def metric(port, name):
    return float(re.search(rf"^{name} (\S+)", ask(HTTPConnection("127.0.0.1", port), "/metrics")[1], re.M)[1])


def client(port, rows, numbers, until):
    """Send one image after another, and now and then a bad upload. Gives the outcomes, times and score errors."""
    connection, outcomes, times, errors = HTTPConnection("127.0.0.1", port, timeout=60), Counter(), [], []
    while (start := time.perf_counter()) < until:
        row = rows[(number := next(numbers)) % len(rows)]
        status, text = ask(connection, "/score", row["bytes"])
        times.append(time.perf_counter() - start)
        if status == 200:
            (answer,) = json.loads(text)["results"]
            errors.append(abs(answer["score"] - float(row["score"])))
            outcomes["the same verdict" if str(answer["is_ood"]) == row["is_ood"] else "ANOTHER VERDICT"] += 1
        else:
            outcomes[f"LOST, with status {status}"] += 1
        if number % 50 == 0:
            outcomes[f"bad uploads, with status {ask(connection, '/score', BAD[number % 3])[0]}"] += 1
    return outcomes, times, errors


def load(port, rows, clients, seconds):
    numbers, start, memory = count(), time.perf_counter(), []
    with ThreadPoolExecutor(clients) as pool:
        running = [pool.submit(client, port, rows, numbers, start + seconds) for _ in range(clients)]
        for _ in range(6):
            time.sleep(seconds / 6)
            memory.append(metric(port, "process_resident_memory_bytes") / 1e6)
        outcomes, times, errors = zip(*(future.result() for future in running), strict=True)
    times = [value for own in times for value in own]
    rate, marks = len(times) / (time.perf_counter() - start), statistics.quantiles(times, n=100)
    spread = statistics.stdev(float(row["score"]) for row in rows)
    print(f"{clients} clients for {seconds:g} s: {rate:.1f} images/s; median {marks[49]:.3f} s, 99% {marks[98]:.3f} s")
    print(f"  answers: {dict(sum(outcomes, Counter()))}")
    print(f"  largest score difference: {max(map(max, errors)) / spread:.2g} standard deviations of the scores")
    print(f"  memory after each sixth, MB: {' '.join(f'{value:.0f}' for value in memory)}")
    return rate


def main(seconds: float = 60, clients: int = 16, images: int = 500):
    with tempfile.TemporaryDirectory() as scratch:
        monitor, folder = Path(scratch, "rooms.whyood"), Path(scratch, "new")
        Monitor().fit(data.task("living-dining")[0]).save(monitor)
        folder.mkdir()
        for number, sample in enumerate(data.images("scenes/test.parquet", ROOMS, most=images)):
            (folder / f"{number:04}.jpg").write_bytes(sample.data)

        start_up, _ = timed_command(monitor, folder / "0000.jpg")
        taken, rows = timed_command(monitor, folder)
        whole, steady = len(rows) / taken, (len(rows) - 1) / (taken - start_up)
        print(f"whyood score, {len(rows)} images: {whole:.1f} images/s; {steady:.1f} without start-up")
        rows = [row | {"bytes": Path(row["path"]).read_bytes()} for row in rows]

        with subprocess.Popen([*WHYOOD, "serve", monitor, "--port", "0"], stderr=subprocess.PIPE, text=True) as service:
            try:
                port = int(next(found for line in service.stderr if (found := re.search(r":(\d+)/", line)))[1])
                load(port, rows, 1, seconds / 20)
                rate = load(port, rows, clients, seconds)
            finally:
                service.terminate()
        print(f"The service reaches {rate / steady:.0%} of the command's throughput without its start-up.")


PARTS = [main]
