"""Running a fitted `Judge` over new images."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch

from whyood.errors import ImageError, WhyoodError, first_line
from whyood.extraction.extractor import Extracted
from whyood.images import Sample, Source, decode, thumbnail
from whyood.images.sample import Preprocessed
from whyood.io.atomic import StrPath
from whyood.monitor.fitted import Judge
from whyood.results.builder import Collector
from whyood.results.explanation import Explanation
from whyood.results.results import Results

_PICTURE_SIDE = 448


def judged(judge: Judge, batches: Iterable[Extracted], collector: Collector) -> Results:
    start, rate = 0, collector.reasons_up_to
    for batch in batches:
        rows = []
        for row, (sample, error) in enumerate(zip(batch.samples, batch.errors, strict=True), start):
            collector.fail(row, sample, error) if error else rows.append(row)
        if rows:
            with blaming_file(judge.panel.restored):
                verdicts = judge.verdicts(batch.signals, rate)
                collector.add(rows, batch.readable, batch.signals, verdicts, lambda _, s: explained(judge, s, rate))
        collector.end_batch()
        start += len(batch.samples)
    return collector.finish()


def explained(judge: Judge, sample: Sample, rate: float) -> Explanation:
    if sample.data is None:
        raise ImageError(f"{sample.path}: no image data")
    (batch,) = judge.panel.extract(Source.of(sample.path, [sample]), fitting=True, thumbnails=True)
    if batch.errors[0]:
        raise ImageError(f"{sample.path}: {batch.errors[0]}")
    assert batch.signals.thumbnails
    picture = batch.signals.thumbnails[0]
    if not isinstance(sample.data, Preprocessed):
        picture = thumbnail(decode(sample.data, _PICTURE_SIDE // 2).image, _PICTURE_SIDE)
    with blaming_file(judge.panel.restored):
        return judge.explain(batch.signals, picture, rate)


@contextmanager
def blaming_file(loaded: bool, path: StrPath = "the monitor's file") -> Iterator[None]:
    """A file with a right checksum can still hold a wrong value, which fails only where it is first used."""
    try:
        yield
    except Exception as error:
        if not loaded or isinstance(error, WhyoodError | MemoryError | torch.OutOfMemoryError):
            raise
        raise WhyoodError(f"{path} seems damaged: {type(error).__name__}: {first_line(error)}") from error
