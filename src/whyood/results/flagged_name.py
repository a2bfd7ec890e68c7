"""Keeping flagged images that have no file of their own, so that their names can be explained."""

from whyood.images import Picture, Sample
from whyood.images.sample import Preprocessed

_MOST_BYTES = 64_000_000


class FlaggedName(str):
    """The name of a flagged image, such as "[17]", with the `sample` that `Monitor.explain` reads in its place."""

    sample: Sample


class KeptSamples:
    """The first flagged samples that are in memory, by row, up to a fixed size. Images are held reduced."""

    def __init__(self) -> None:
        self.by_row: dict[int, Sample] = {}
        self._size = 0

    def add(self, row: int, sample: Sample) -> None:
        """Keep a sample, if it is in memory and there is room."""
        if isinstance(sample.data, Picture | Preprocessed | bytes) and self._size < _MOST_BYTES:
            self.by_row[row] = sample
            self._size += _count_bytes(sample.data)


def _count_bytes(data: Picture | Preprocessed | bytes) -> int:
    if isinstance(data, Picture):
        return 4 * data.image.width * data.image.height
    if isinstance(data, Preprocessed):
        return data.tensor.nbytes
    return len(data)
