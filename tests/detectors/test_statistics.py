"""However rows are batched and sharded, each statistic gives what NumPy does on all of them."""

import pickle
from functools import reduce

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from whyood.detectors.statistics import Means, Moments, Percentile, Ranges


@st.composite
def sharded(draw):
    """Rows, labels with gaps, and their numbers cut into shards of batches. Some of either are empty."""
    random = np.random.default_rng(draw(st.integers(0, 1000)))
    count, width = draw(st.integers(1, 40)), draw(st.sampled_from([1, 5, 300]))
    scale, offset = draw(st.sampled_from([1e-6, 1, 1e6])), draw(st.sampled_from([0, 100]))
    rows = (scale * (offset + random.normal(size=(count, width)))).astype(np.float32)

    def cut(numbers):
        return np.split(numbers, sorted(draw(st.lists(st.integers(0, len(numbers)), max_size=2))))

    return (
        rows,
        random.choice([0, 2, draw(st.sampled_from([7, 1 << 40]))], count),
        [cut(shard) for shard in cut(np.arange(count))],
    )


def merged(kind, shards, *columns):
    """Each shard's statistic crosses a pickle, as it does between processes."""
    parts = []
    for batches in shards:
        part = kind()
        for numbers in filter(len, batches):
            part.update(*(torch.from_numpy(column[numbers]) for column in columns))
        parts.append(pickle.loads(pickle.dumps(part)))
    return reduce(kind.merge, parts)


def by_class(function, rows, labels):
    return np.stack([function(rows[labels == label].astype(float), 0) for label in np.unique(labels)])


@given(sharded())
def test_means(case):
    rows, labels, shards = case
    found = merged(Means, shards, rows, labels).compute()
    assert [found.classes.tolist(), found.counts.tolist()] == [p.tolist() for p in np.unique_counts(labels)]
    np.testing.assert_allclose(found.means, by_class(np.mean, rows, labels), atol=1e-6 * np.abs(rows).max())
    np.testing.assert_allclose(found.overall, rows.mean(0, float), atol=1e-6 * np.abs(rows).max())


@given(sharded())
def test_moments(case):
    rows, labels, shards = case
    found, covariance = merged(Moments, shards, rows, labels).compute()
    means = by_class(np.mean, rows, labels)
    centred = rows - means[np.searchsorted(np.unique(labels), labels)]
    np.testing.assert_allclose(found.means, means, atol=1e-6 * np.abs(rows).max())
    np.testing.assert_allclose(covariance, centred.T @ centred / len(rows), atol=1e-5 * np.square(centred).max())


@given(sharded())
def test_ranges(case):
    rows, labels, shards = case
    found = merged(Ranges, shards, rows, labels).compute()
    np.testing.assert_array_equal(found.low, by_class(np.min, rows, labels))
    np.testing.assert_array_equal(found.high, by_class(np.max, rows, labels))


@given(sharded(), st.floats(0, 100))
def test_percentile(case, percent):
    rows, _, shards = case
    found = merged(Percentile, shards, rows).compute(percent)
    around = [np.percentile(rows, percent, method=side) for side in ("lower", "higher")]
    assert abs(found - np.percentile(rows.astype(float), percent)) <= 5e-4 * np.abs(around).max()


def test_a_merged_statistic_takes_more_rows_and_leaves_its_source_alone():
    rows = torch.tensor([[0.0], [2], [10]])
    source = Moments().update(rows[:2])
    total = Moments().merge(source).update(rows[2:])
    assert (float(source.compute()[1]), float(total.compute()[0].overall)) == (1, 4)
    assert float(total.compute()[1]) == 56 / 3


def test_means_of_rows_laid_out_by_column():
    rows = torch.tensor([[1.0, 5, 3], [10, 50, 30]]).T
    assert Means().update(rows, torch.tensor([4, 9, 4])).compute().means.tolist() == [[2, 20], [5, 50]]
