"""What the service tells Prometheus."""

import math
from collections import deque

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from whyood.serve.limits import Load

WINDOW = 1000
_VERDICTS = {True: "unusual", False: "normal", None: "error"}


class Metrics:
    """The counters and histograms of one service."""

    def __init__(self, false_alarm: float, load: Load) -> None:
        self.registry = own = CollectorRegistry()
        self._recent: deque[bool] = deque(maxlen=WINDOW)
        self._images = Counter("whyood_images", "Images sent to /score, by verdict.", ["verdict"], registry=own)
        self._requests = Counter("whyood_requests", "Requests answered.", ["route", "status"], registry=own)
        self._seconds = Histogram("whyood_request_seconds", "Time to answer a request.", ["route"], registry=own)
        self.batches = Histogram(
            "whyood_batch_images", "Images scored together.", buckets=(1, 2, 4, 8, 16, 32, 64), registry=own
        )
        gauges = {
            "whyood_alarm_rate": (
                f"The share flagged of the last {WINDOW} images with a verdict.",
                self._compute_alarm_rate,
            ),
            "whyood_alarm_window_images": ("The images that the alarm rate counts.", lambda: len(self._recent)),
            "whyood_false_alarm_rate": ("The share of normal images that may be flagged.", lambda: false_alarm),
            "whyood_queue_images": ("Images that are arriving, waiting or being scored.", lambda: load.images),
        }
        for name, (meaning, value) in gauges.items():
            Gauge(name, meaning, registry=own).set_function(value)
        for verdict in _VERDICTS.values():
            self._images.labels(verdict)
        ProcessCollector(registry=own)

    def count_verdict(self, is_ood: bool | None) -> None:
        """Count one scored image."""
        self._images.labels(_VERDICTS[is_ood]).inc()
        if is_ood is not None:
            self._recent.append(is_ood)

    def count_request(self, route: str, status: int, seconds: float) -> None:
        """Count one answered request."""
        self._requests.labels(route, str(status)).inc()
        self._seconds.labels(route).observe(seconds)

    def _compute_alarm_rate(self) -> float:
        return sum(self._recent) / len(self._recent) if self._recent else math.nan
