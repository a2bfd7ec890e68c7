"""Running a fitted `Judge` over new images."""

from collections.abc import Iterable

from whyood.errors import ImageError
from whyood.images import Sample, Source, decode, thumbnail
from whyood.images.sample import Preprocessed
from whyood.models.extractor import Extracted
from whyood.monitor.collector import Collector
from whyood.monitor.explanation import Explanation
from whyood.monitor.judge import Judge
from whyood.monitor.results import Results

_PICTURE_SIDE = 448


def judged(judge: Judge, batches: Iterable[Extracted], collector: Collector) -> Results:
    start, rate = 0, collector.reasons_up_to
    for batch in batches:
        rows = []
        for row, (sample, error) in enumerate(zip(batch.samples, batch.errors, strict=True), start):
            collector.fail(row, sample, error) if error else rows.append(row)
        if rows:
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
    return judge.explain(batch.signals, picture, rate)
