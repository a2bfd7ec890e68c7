import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from tests.detectors.code.toys import by_hand, planted, with_peaks
from whyood.detectors import CODE, Context, Signals, Store, create_detector
from whyood.detectors.code import calibration, matching
from whyood.detectors.contract import check_detector
from whyood.detectors.contract.fixture import make_fixture
from whyood.errors import UnsuitedError, UsageError, WhyoodError

PEAKS = with_peaks([12, 10, 6, 4], [12, 10, 6, 4], [12, 10, 6, 4])
LOGITS = np.log([[0.5, 0.2, 0.3], [0.1, 0.8, 0.1], [0.1, 0.2, 0.7]])
FIRST, LAST = (0.7310586 + 0.5) / 2, (0.1192029 + 0.0474259) / 2


def test_equation_seven_by_hand():
    expected = [0.5 * FIRST + 0.3 * LAST, 0.1 * FIRST + 0.1 * LAST, 0.1 * FIRST + 0.7 * LAST]
    np.testing.assert_allclose(-by_hand().score(maps=PEAKS, logits=LOGITS), expected, atol=1e-6)


def test_top_class_by_hand():
    np.testing.assert_allclose(-by_hand(top_class=True).score(maps=PEAKS, logits=LOGITS), [FIRST, 0, LAST], atol=1e-6)


def test_calibration_is_of_each_class_own_peaks():
    maps, labels, _ = planted([12, 20])
    detector = CODE(epochs=1).fit(maps=maps, labels=labels)
    peaks = np.einsum("pc,nchw->nphw", detector.kernels_[1], maps[12:]).max((2, 3))
    np.testing.assert_allclose(detector.locations_[1], peaks.mean(0), rtol=1e-5)
    np.testing.assert_allclose(detector.scales_[1], peaks.std(0, ddof=1), rtol=1e-4)
    present = special.expit((peaks - peaks.mean(0)) / peaks.std(0, ddof=1)) > 0.3
    assert [pattern.share for pattern in detector.describe().classes[0].patterns] == present.mean(0).tolist()


@given(st.integers(0, 999), st.integers(5, 200), st.sampled_from(["normal", "exponential", "standard_cauchy"]))
def test_logistic_fit_is_scipys(seed, count, shape):
    peaks = 3 + 2 * getattr(np.random.default_rng(seed), shape)(size=(count, 1))
    found = [value.item() for value in calibration.fit_logistic(torch.from_numpy(peaks))]
    np.testing.assert_allclose(found, stats.logistic.fit(peaks), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("fit", [calibration.fit_moments, calibration.fit_logistic])
def test_without_spread_rounding_does_not_make_a_pattern_missing(fit):
    location, scale = fit(torch.tensor([[7.0, 0.0]] * 5).double())
    assert calibration.compute_confidence(torch.tensor([6.999, 0.0]), location, scale).tolist() == pytest.approx(
        [0.5] * 2, 0.01
    )


@pytest.mark.parametrize("kernels", [3, 70])
def test_peaks_with_few_kernels_and_many(monkeypatch, kernels):
    monkeypatch.setattr(matching, "_VALUES_AT_ONCE", 1000)
    maps, weights = torch.randn(9, 16, 3, 4).bfloat16(), torch.randn(kernels, 16)
    expected = torch.einsum("kc,nchw->nkhw", weights, maps.float()).amax((2, 3))
    torch.testing.assert_close(matching.find_peaks(maps, weights), expected)


def test_one_class_needs_neither_labels_nor_logits():
    maps, _, _ = planted([40, 10])
    scores = CODE(rate=5e-3).fit(maps=maps[:30].numpy()).score(maps=maps[30:].numpy())
    assert scores[:10].mean() == pytest.approx(-0.5, abs=0.15)
    assert (scores[:10, None] < scores[10:]).mean() > 0.85


def test_without_logits_the_best_matching_class_counts():
    maps, labels, _ = planted([30, 30])
    detector = CODE(rate=5e-3).fit(maps=maps, labels=np.array(["cat", "dog"])[labels])
    each = [detector.score(maps=maps, logits=np.tile(row, (60, 1))) for row in ([99, 0], [0, 99])]
    np.testing.assert_allclose(detector.score(maps=maps), np.minimum(*each))


def test_classes_under_two_images_get_no_patterns():
    maps, labels, _ = planted([2, 1, 0, 3])
    gallery = CODE().fit(maps=maps, labels=labels).describe()
    assert [(entry.label, entry.images) for entry in gallery.classes] == [("class 3", 3), ("class 0", 2)]
    assert gallery.without == ["class 1"]


def test_fit_follows_content_and_not_order_or_storage():
    maps, labels, _ = planted([10, 12, 6])
    signals = Signals(maps=maps, labels=labels, digests=torch.randperm(28))
    shuffled = Store(signals[torch.arange(28).flip(0)]).subset(range(6, 28))
    assert torch.equal(CODE().fit(shuffled).kernels_, CODE().fit(signals[:22]).kernels_)


@pytest.fixture(scope="module")
def world():
    return make_fixture(CODE())


@pytest.mark.parametrize(
    "setting",
    [
        "patterns=6",
        "top_class=true",
        "calibration=logistic",
        "epochs=3",
        "batch=16",
        "rate=0.01",
        "unicity=0",
        "window=1",
        "start=random",
        "augment=true",
        "validation=0.2",
    ],
)
def test_each_setting_moves_the_scores(world, setting):
    train = world.train[:48]
    maps = Signals(**{**train.columns(), "maps": train.maps * 30})  # sharp enough for patterns to crowd
    train = train if "augment" in setting else maps
    plain, changed = (
        create_detector(spec).fit(train, world.context).score(train) for spec in ("code", f"code:{setting}")
    )
    assert np.abs(plain - changed).max() > 1e-4


def test_the_seed_moves_the_scores():
    maps, _, _ = planted([10])
    first, second = (CODE().fit(context=Context(seed=seed), maps=maps).score(maps=maps) for seed in (0, -1))
    assert np.abs(first - second).max() > 1e-3


def test_the_papers_settings_meet_the_contract():
    check_detector("code:augment=true,validation=0.1,calibration=logistic,top_class=true,epochs=2,batch=32,traced=0")


@pytest.mark.parametrize("setting", ["patterns=0", "window=2", "epochs=0", "rate=0", "validation=1", "threshold=1"])
def test_settings_out_of_range(setting):
    with pytest.raises(UsageError, match=setting.partition("=")[0]):
        create_detector(f"code:{setting}")


def test_refusals():
    maps, labels, _ = planted([3, 3])
    with pytest.raises(UnsuitedError, match="larger than 1 x 1"):
        CODE().fit(maps=maps[:, :, :1, :1])
    with pytest.raises(UnsuitedError, match="at least two images"):
        CODE().fit(maps=maps, labels=range(6))
    with pytest.raises(UnsuitedError, match="needs pixels"):
        CODE(augment=True).fit(maps=maps)
    with pytest.raises(UnsuitedError, match="needs the model"):
        CODE(augment=True).fit(maps=maps, pixels=torch.zeros(6, 3, 8, 8))
    with pytest.raises(UnsuitedError, match="pass logits="):
        by_hand().score(maps=PEAKS)
    with pytest.raises(UnsuitedError, match="has a class 1, but only 1 logits"):
        CODE().fit(maps=maps, labels=labels).score(maps=maps, logits=np.zeros((6, 1)))
    with pytest.raises(WhyoodError, match="one map of 4 channels"):
        by_hand().explain(maps=PEAKS, logits=LOGITS)
