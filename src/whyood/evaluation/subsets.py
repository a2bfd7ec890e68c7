"""Parts of a source. They stream, so that a part of a large one is never held in memory."""

from collections import Counter
from collections.abc import Collection, Iterator

import numpy as np

from whyood.errors import UsageError, WhyoodError, join_first
from whyood.images import Sample, Source


def select_classes(source: Source, classes: Collection[str], per_class: int | None = None) -> Source:
    """The images of `classes`, or the first `per_class` of each. Every class must have one."""
    _check_count(per_class)
    wanted = set(classes)

    def samples() -> Iterator[Sample]:
        counts: Counter[str | None] = Counter()
        left = per_class and per_class * len(wanted)
        for sample in source:
            counts[sample.label] += 1
            if sample.label in wanted and (per_class is None or counts[sample.label] <= per_class):
                yield sample
                if left and not (left := left - 1):
                    return

    kept = Counter(sample.label for sample in samples())
    if absent := [name for name in classes if name not in kept]:
        there = sorted({sample.label for sample in source if sample.label is not None})
        raise WhyoodError(
            f"expected images of the class {join_first(absent)} in {source.name}; "
            f"it has {join_first(there, 12) or 'no labels'}"
        )
    return Source(source.name, samples, kept.total())


def select_evenly(source: Source, most: int | None) -> Source:
    """At most `most` images, evenly spaced, since lists and folders are often sorted by class."""
    _check_count(most)
    if most is None:
        return source
    total = sum(1 for _ in source) if source.total is None else source.total
    rows = set((np.arange(min(most, total)) * total // max(1, min(most, total))).tolist())
    return Source(source.name, lambda: (sample for row, sample in enumerate(source) if row in rows), len(rows))


def _check_count(count: int | None) -> None:
    if count is not None and count < 1:
        raise UsageError(f"a number of images must be at least 1, not {count}")
