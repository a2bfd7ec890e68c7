import pytest
import torch
from torch import nn

from tests.evaluation.layouts import write_folder


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    """Three normal classes to train and test on, a fourth class, and noise."""
    root = tmp_path_factory.mktemp("folders")
    parts = {"train": ([0, 1, 2], 20, 0), "test": ([0, 1, 2], 4, 50), "new": ([13], 6, 0), "noise": ([None], 8, 0)}
    return {name: write_folder(root / name, *part) for name, part in parts.items()}


def small_model():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        stages = [nn.Sequential(nn.Conv2d(before, 12, 3, 2, 1), nn.ReLU()) for before in (3, 12)]
        return nn.Sequential(*stages, nn.AdaptiveAvgPool2d(1), nn.Flatten())


@pytest.fixture
def model():
    """A random feature extractor, as keywords."""
    return {"model": small_model(), "preprocess": "size=32,mean=0.5,std=0.25"}


@pytest.fixture
def model_flags():
    return ["--model", f"{__file__}:small_model", "--preprocess", "size=32,mean=0.5,std=0.25"]
