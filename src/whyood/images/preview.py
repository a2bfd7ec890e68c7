"""A first look at the normal images, for what must be settled before they go through a model."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

from whyood.images.decoding.survey import may_need_window
from whyood.images.sample import Sample, Source

_FIRST, _MOST = 48, 200


@dataclass(frozen=True)
class Preview:
    """The `first` samples of a source. Read `source` in place of the original, which may be a generator."""

    source: Source
    first: list[Sample]

    @classmethod
    def of(cls, source: Source) -> Preview:
        """Read the first samples, without losing them. Raise WhyoodError if the source can't be learnt from."""
        source = source.prepare_for_fitting()
        rest = iter(source)
        first = list(islice(rest, _FIRST))
        unread = [chain(first, rest)]
        return cls(replace(source, samples=lambda: unread.pop() if unread else source), first)

    def iterate_all(self) -> Iterator[Sample]:
        """Yield every sample; or only the first ones of a stream, whose length is unknown."""
        return iter(self.first if self.source.total is None else self.source)

    def sample_evenly(self, count: int) -> list[Sample]:
        """Return up to `count` evenly spaced samples: of all the files, or else of the first samples."""
        is_listed = self.source.total is not None and any(isinstance(sample.data, Path) for sample in self.first)
        samples, total = (self.source, self.source.total or 0) if is_listed else (self.first, len(self.first))
        return list(islice(samples, 0, count * max(1, total // count), max(1, total // count)))

    def sample_for_windows(self) -> Iterator[Sample]:
        """Yield evenly spaced samples. Shards and arrays are read through only if their first have deep pixels."""
        if not any(isinstance(sample.data, Path) or may_need_window(sample.data) for sample in self.first):
            return iter(self.first)
        return islice(self.iterate_all(), None, None, 1 + (self.source.total or 0) // _MOST)
