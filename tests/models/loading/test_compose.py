"""A torchvision transform gives a monitor the inputs that it gives a model, or is refused."""

import numpy as np
import pytest
import timm
import torch
import transformers
from torch import nn
from torchvision import transforms as v1
from torchvision.models import ResNet50_Weights, resnet18
from torchvision.transforms import v2

from tests.models.loading.families import PHOTO, compute_features, make_inputs, save_family
from whyood import Preprocess, WhyoodError
from whyood.errors import ImageError
from whyood.models.backbone import open_backbone, restore_backbone
from whyood.models.loading.compose import from_torchvision
from whyood.models.options import ModelOptions
from whyood.models.runtime.fingerprints import relative_error

NORMALISE = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
MNIST = [v1.ToTensor(), v1.Normalize((0.1307,), (0.3081,))]
FLOATS = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]


@pytest.mark.parametrize(
    "steps",
    [
        [ResNet50_Weights.IMAGENET1K_V2.transforms()],
        [timm.data.create_transform(64)],
        [v1.Resize(70), v1.CenterCrop(64), v1.ToTensor()],
        [v1.Resize([70], 3), v1.CenterCrop((48, 64)), v1.PILToTensor(), v1.ConvertImageDtype(torch.float32)],
        [v1.Grayscale(), v1.Resize((20, 30)), v1.ToTensor()],
        [v1.Resize((32, 32)), v1.Grayscale(3), v1.ToTensor(), v1.Normalize(*NORMALISE)],
        [v1.ToTensor(), v1.Resize((32, 32)), v1.Normalize(*NORMALISE)],
        [v1.Compose([v1.Resize((32, 32)), v1.ToTensor()]), nn.Sequential(v1.Normalize(*NORMALISE))],
        [v2.Resize((32, 32)), *FLOATS, v2.Normalize([0.5], [0.2])],
        [*FLOATS, v2.Resize(70, v2.InterpolationMode.BICUBIC), v2.CenterCrop(64), v2.Normalize(*NORMALISE)],
        [v2.Resize((32, 32), v2.InterpolationMode.NEAREST_EXACT), *FLOATS],
        [v2.Resize((32, 32)), v2.ToImage(), v2.ToDtype(torch.float32)],
        [v2.Resize((32, 32)), v2.PILToTensor(), v2.ToDtype(torch.float32), v2.Normalize([120, 110, 100], [60] * 3)],
    ],
)
def test_an_evaluation_transform_is_copied(steps):
    transform = v1.Compose(steps)
    preprocess = from_torchvision(transform)
    for photo in (PHOTO, PHOTO.crop((0, 0, 301, 427))):
        assert relative_error(make_inputs(preprocess, photo), transform(photo)[None]) < 0.01
    assert str(Preprocess.parse(str(preprocess))) == str(preprocess)


def test_a_transform_may_be_written_for_arrays_or_tensors():
    arrays = v1.Compose([v1.ToPILImage(), v1.Resize((32, 32)), v1.ToTensor()])
    assert relative_error(make_inputs(from_torchvision(arrays)), arrays(np.array(PHOTO))[None]) < 1e-5
    tensors = v1.Compose([v1.Resize((32, 32)), v1.Normalize(*NORMALISE)])
    assert relative_error(make_inputs(from_torchvision(tensors)), tensors(v1.ToTensor()(PHOTO))[None]) < 0.01


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ([v1.Resize(32), v1.RandomHorizontalFlip()], "the step RandomHorizontalFlip"),
        ([v1.Resize(32), v1.ToTensor(), v1.Lambda(torch.sqrt)], "the step Lambda"),
        ([v1.CenterCrop(32), v1.Resize(64), v1.ToTensor()], "a Resize before the CenterCrop"),
        ([v1.Resize(32, max_size=40), v1.CenterCrop(32)], "max_size"),
        ([v1.Resize((32, 32)), v1.PILToTensor()], "whole numbers"),
        ([v1.ToTensor(), v1.Resize((32, 32), antialias=False)], "resize and crop before ToTensor"),
        ([*FLOATS, v2.Resize((32, 32), v2.InterpolationMode.NEAREST)], "resize and crop before ToTensor"),
        (MNIST, r"put Resize\(\(height, width\)\) first"),
    ],
)
def test_any_other_is_refused_with_the_cause(steps, cause):
    with pytest.raises(WhyoodError, match=cause):
        from_torchvision(v1.Compose(steps))


def test_a_resize_that_keeps_the_shape_takes_only_square_images():
    transform, square = v1.Compose([v1.Resize(32), v1.ToTensor()]), PHOTO.crop((0, 0, 99, 99))
    preprocess = from_torchvision(transform)
    assert torch.equal(make_inputs(preprocess, square)[0], transform(square))
    with pytest.raises(ImageError, match=r"not square, and Resize\(32\)"):
        preprocess(PHOTO)


class Reshaping(nn.Linear):
    def forward(self, inputs):
        return super().forward(inputs.view(-1, self.in_features))


@pytest.mark.parametrize(
    ("layers", "mode", "side"),
    [
        ([nn.Conv2d(1, 4, 5), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(4 * 12 * 12, 10)], "L", 28),
        ([Reshaping(784, 16), nn.ReLU(), nn.Linear(16, 10)], "L", 28),
        ([nn.Conv2d(3, 4, 5), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(4 * 28 * 28, 10)], "RGB", 32),
    ],
)
@pytest.mark.parametrize("resizes", [False, True])
def test_the_model_gives_the_size_and_channels_that_a_transform_leaves_out(layers, mode, side, resizes):
    model, digit = nn.Sequential(*layers).eval(), PHOTO.resize((side, side)).convert(mode)
    transform = v1.Compose([v1.Resize(side)] * resizes + MNIST)
    state = open_backbone(model, preprocess=transform).state()
    backbone = restore_backbone(state, ModelOptions(model=model, preprocess=transform))
    with torch.no_grad():
        expected = model(transform(digit)[None])
    assert relative_error(backbone.network.head(compute_features(backbone, digit.convert("RGB"))), expected) < 1e-4


def test_a_published_model_gives_its_own_size(tmp_path):
    save_family("resnet", tmp_path, transformers.AutoModelForImageClassification)
    found = open_backbone(tmp_path, preprocess=v1.Compose(MNIST)).network.preprocess
    assert found == Preprocess(64, mean=0.1307, std=0.3081)


def test_a_retrained_model_of_any_size_is_not_given_the_published_one(tmp_path):
    torch.save(resnet18(num_classes=10).state_dict(), tmp_path / "cifar.pt")
    with pytest.raises(WhyoodError, match=r"put Resize\(\(height, width\)\) first"):
        open_backbone("resnet18", weights=tmp_path / "cifar.pt", preprocess=v1.Compose(MNIST))
