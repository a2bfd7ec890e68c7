"""How much the service takes on, and the count of what it holds."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from fastapi import HTTPException


@dataclass(frozen=True)
class Limits:
    """How much the service takes on before it refuses a request.

    Args:
        queue: The most images that are being uploaded, waiting or being scored.
        queue_bytes: The most bytes of those.
        request_bytes: The most bytes in one request.
        request_images: The most images in one request.
        upload_seconds: The longest that one upload may take.
    """

    queue: int = 256
    queue_bytes: int = 1_000_000_000
    request_bytes: int = 100_000_000
    request_images: int = 64
    upload_seconds: float = 120


@dataclass
class Load:
    """The images and bytes that the service holds now. Only the event loop changes it."""

    limits: Limits
    images: int = 0
    size: int = 0

    @contextmanager
    def admit(self) -> Iterator[Callable[[int, int], None]]:
        """Yield a function that claims room for more images and bytes of one request, until the block ends."""
        limits, own_images, own_size = self.limits, 0, 0
        most_images, most_bytes = min(limits.request_images, limits.queue), limits.request_bytes

        def claim(images: int, size: int) -> None:
            nonlocal own_images, own_size
            if own_images + images > most_images:
                raise HTTPException(413, f"a request may hold at most {most_images} images")
            if own_size + size > most_bytes:
                raise make_too_large_error(limits)
            if self.images + images > limits.queue or self.size + size > max(limits.queue_bytes, most_bytes):
                raise HTTPException(503, "the queue is full: try again shortly", {"Retry-After": "1"})
            own_images, own_size = own_images + images, own_size + size
            self.images, self.size = self.images + images, self.size + size

        try:
            yield claim
        finally:
            self.images, self.size = self.images - own_images, self.size - own_size


def make_too_large_error(limits: Limits) -> HTTPException:
    """Make the answer to a request that is past the limits."""
    return HTTPException(413, f"a request may be at most {limits.request_bytes / 1e6:g} MB")
