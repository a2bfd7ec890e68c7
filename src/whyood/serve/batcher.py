"""The one thread that runs the monitor. Requests that wait together are scored together."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from whyood.images import Sample, Source
from whyood.monitor import Monitor

ScoreRow = dict[str, Any]

_MOST_IMAGES = 32


@dataclass
class _Job:
    """Images to score, or else a function to call."""

    samples: list[Sample]
    call: Callable[[], Any] | None = None
    answer: Future[Any] = field(default_factory=Future)


class Batcher:
    """Runs jobs in the order that they came. None is held back: batches form while the model is busy."""

    def __init__(self, monitor: Monitor, on_batch: Callable[[int], None]) -> None:
        self._monitor, self._on_batch = monitor, on_batch
        self._jobs: deque[_Job] = deque()
        self._changed = threading.Condition()
        self._closed = False
        self._thread = threading.Thread(target=self._work, name="whyood-serve", daemon=True)

    @property
    def alive(self) -> bool:
        """Whether its thread is running."""
        return self._thread.is_alive()

    def start(self) -> None:
        """Start its thread."""
        self._thread.start()

    def close(self) -> None:
        """Finish the jobs that wait, and stop."""
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join()

    async def score(self, samples: list[Sample]) -> list[ScoreRow]:
        """Score one request's images, together with any others that wait."""
        return await self._submit(_Job(samples))

    async def call[T](self, function: Callable[[], T]) -> T:
        """Run a function in the monitor's thread, in its turn."""
        return await self._submit(_Job([], function))

    async def _submit(self, job: _Job) -> Any:
        with self._changed:
            self._jobs.append(job)
            self._changed.notify()
        return await asyncio.wrap_future(job.answer)

    def _work(self) -> None:
        while self._run_next():
            pass

    def _run_next(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._jobs or self._closed)
            if not self._jobs:
                return False
            jobs = [self._jobs.popleft()]
            while self._jobs and _can_join([*jobs, self._jobs[0]]):
                jobs.append(self._jobs.popleft())
        if jobs := [job for job in jobs if job.answer.set_running_or_notify_cancel()]:
            self._run(jobs)
        return True

    def _run(self, jobs: list[_Job]) -> None:
        try:
            answers = [jobs[0].call()] if jobs[0].call else self._score_jobs(jobs)
        except Exception as error:
            if len(jobs) == 1:
                jobs[0].answer.set_exception(error)
            else:  # one request's trouble must not become another's
                for job in jobs:
                    self._run([job])
            return
        for job, answer in zip(jobs, answers, strict=True):
            job.answer.set_result(answer)

    def _score_jobs(self, jobs: list[_Job]) -> list[list[ScoreRow]]:
        samples = [sample for job in jobs for sample in job.samples]
        results = self._monitor.score(Source.of("the uploads", samples), explain=0)
        scored: list[ScoreRow] = [row | {"regions": []} for row in results]
        for box in results.regions:
            scored[box.row]["regions"].append(box)
        rows = iter(scored)
        self._on_batch(len(samples))
        return [[next(rows) for _ in job.samples] for job in jobs]


def _can_join(jobs: list[_Job]) -> bool:
    return not any(job.call for job in jobs) and sum(len(job.samples) for job in jobs) <= _MOST_IMAGES
