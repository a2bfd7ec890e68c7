"""Real features: a pretrained ResNet-18's, of handwritten digits and, where there are any, of photographs."""

import re
from dataclasses import dataclass
from pathlib import Path

import pytest
import timm
import torch
from sklearn.datasets import load_digits
from torch import nn

from tests.support import data
from tests.support.peer_detectors import Rows, linear
from whyood.detectors import Signals, Store
from whyood.ensemble.probe import fit_probe
from whyood.images.decoding.decode import decode
from whyood.models.network import Network
from whyood.models.preprocess import IMAGENET, Preprocess


@dataclass(frozen=True)
class Real:
    """`new` and `new_pixels` hold normal images, and then as many unusual ones."""

    network: Network
    head: nn.Linear
    train: Rows
    new: Rows
    train_pixels: torch.Tensor
    new_pixels: torch.Tensor


def _digits():
    digits = load_digits()
    pixels = nn.functional.interpolate(torch.tensor(digits.images)[:, None] * 255 / 16, 32, mode="bilinear")
    pixels, labels = pixels.to(torch.uint8).expand(-1, 3, -1, -1), torch.tensor(digits.target)
    known = pixels[labels < 6]
    return known[:600], labels[labels < 6][:600], torch.cat([known[-60:], pixels[labels >= 6][:60]])


def _photographs():
    def read(file, **limits):
        samples = list(data.images(file, **limits))
        return torch.stack([Preprocess((64, 64))(decode(sample.data).image) for sample in samples]), samples

    train, samples = read("imagenette/train.parquet", per_class=30)
    names = sorted({sample.label for sample in samples})
    new = [read(f"{name}/test.parquet", most=60)[0] for name in ("imagenette", "textures")]
    return train, torch.tensor([names.index(sample.label) for sample in samples]), torch.cat(new)


@pytest.fixture(scope="session", params=["digits", "photographs"])
def real(request):
    if request.param == "photographs":
        request.getfixturevalue("data_root")
    train, labels, new = _digits() if request.param == "digits" else _photographs()
    model = timm.create_model("resnet18.a1_in1k", pretrained=True)
    preprocess = Preprocess(tuple(train.shape[2:]), mean=IMAGENET.mean, std=IMAGENET.std)
    body = Network(model, preprocess)
    features = [body.run(pixels).features for pixels in (train, new)]
    probe = fit_probe(Store(Signals(features[0], labels=labels)), int(labels.max()) + 1)
    model.fc = head = linear(probe.weight, probe.bias)
    rows = Rows(features[0], head(features[0]), labels), Rows(features[1], head(features[1]), torch.zeros(len(new)))
    return Real(Network(model, preprocess), head, *rows, train, new)


@pytest.fixture
def own_module(tmp_path):
    """The path of a file that holds the docs' example of a user's own detector, `Length`."""
    page = (Path(__file__).parents[2] / "docs" / "detectors.md").read_text(encoding="utf-8")
    path = tmp_path / "length.py"
    path.write_text(re.search(r"```python\n(# length.py\n.*?)```", page, re.DOTALL)[1])
    return path
