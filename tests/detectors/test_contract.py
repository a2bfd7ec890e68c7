"""Every registered detector meets the contract, and the contract catches detectors that don't."""

from dataclasses import dataclass

import pytest
import torch

from whyood.detectors import DETECTORS, Centroid, create_detector
from whyood.detectors.contract import CHECKS, check_detector


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
@pytest.mark.parametrize("name", DETECTORS)
def test_contract(name, check):
    check(create_detector(name))


@dataclass
class Backwards(Centroid):
    def _score(self, signals):
        return -super()._score(signals)


@dataclass
class BatchCentred(Centroid):
    def _score(self, signals):
        scores = super()._score(signals)
        return scores + scores.mean()


@dataclass
class Drifting(Centroid):
    def _score(self, signals):
        self.direction_ = self.direction_ * (1 + 1e-9)
        return super()._score(signals)


@dataclass
class Unseeded(Centroid):
    def _fit(self, data):
        super()._fit(data)
        self.direction_ += 0.01 * torch.randn_like(self.direction_)


@dataclass
class Unsaved(Centroid):
    offset = 0

    def _fit(self, data):
        super()._fit(data)
        self.offset = 1

    def _score(self, signals):
        return super()._score(signals) + self.offset


@dataclass
class Fragile(Centroid):
    def _score(self, signals):
        return 1 - signals.features.double() @ self.direction_ / signals.features.norm(dim=1)


@dataclass
class Greedy(Centroid):
    def _fit(self, data):
        data.gather("features").mul_(2)
        super()._fit(data)


@dataclass
class Moody(Centroid):
    def _score(self, signals):
        return super()._score(signals) + torch.is_inference_mode_enabled()


@dataclass
class Forgetful(Centroid):
    count = 0

    def _fit(self, data):
        super()._fit(data)
        self.count = len(data)

    def explain(self, signals):
        return {"count": torch.tensor(self.count)}


@pytest.mark.parametrize(
    ("detector", "fault"),
    [
        (Backwards(), "higher must mean more unusual"),
        (BatchCentred(), "depend on the batch"),
        (Drifting(), "scoring twice"),
        (Unseeded(), "second fit"),
        (Unsaved(), "loading changes the scores"),
        (Greedy(), "fitting changed the signals"),
        (Moody(), "caller's torch modes"),
        (Forgetful(), "loading changes an explanation"),
        (Fragile(), "must be finite"),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_contract_catches(detector, fault):
    with pytest.raises(AssertionError, match=fault):
        check_detector(detector)
