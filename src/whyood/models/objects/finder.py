"""The interface of whatever finds the objects in an image."""

from collections.abc import Sequence
from typing import Any, Protocol

from PIL import Image

from whyood.signals.detections import Detections


class ObjectFinder(Protocol):
    """An object detector, or a file of another one's results."""

    vocabulary: tuple[str, ...]
    side: int
    """The shortest side at which it wants images decoded; 0 if it needs no pixels."""

    @property
    def cache_key(self) -> str | None:
        """A key that finders with equal detections share; None where those don't follow from the pixels."""

    def prepare(self, image: Image.Image, size: tuple[int, int], path: str) -> Any:
        """Get one image ready. It may be called from any thread.

        Args:
            image: The upright RGB image, which may be at a reduced size.
            size: The original's (width, height), in which boxes are given.
            path: Its name, by which a file of detections knows it.

        Returns:
            What the finder is called with.

        Raises:
            ImageError: The finder can't take this image.
        """

    def __call__(self, prepared: Sequence[Any]) -> list[Detections]:
        """Find the objects in a batch.

        Args:
            prepared: What `prepare` gave for each image.

        Returns:
            The objects of each image.
        """

    def state(self) -> dict[str, Any]:
        """What a monitor saves to get this finder back."""
