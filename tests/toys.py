"""A tiny hand-written classifier and generated images, for tests that need a model but not a good one."""

import numpy as np
import torch
from PIL import Image
from torch import nn

PREPROCESS = "size=32,mean=0.5,std=0.25"
CLASSES = ("blue", "green", "red")
_COLOURS = {"blue": (60, 70, 200), "green": (60, 190, 70), "red": (200, 60, 60)}


def picture(number, kind="red", side=40):
    """Blotches of one colour; or with the kind "odd", black and white stripes. Each number gives another."""
    random = np.random.default_rng([number, *kind.encode()])
    if kind == "odd":
        stripes = np.kron(random.integers(0, 2, (side // 2, side // 8)), np.ones((2, 8))) * 255
        return Image.fromarray(stripes.astype(np.uint8)).convert("RGB")
    blotches = (_COLOURS[kind] + random.normal(0, 25, (5, 5, 3))).clip(0, 255).astype(np.uint8)
    return Image.fromarray(blotches).resize((side, side), Image.Resampling.BICUBIC)


def pictures(count, start=0, kinds=CLASSES):
    """Images of each kind in turn, and their labels."""
    labels = [kinds[number % len(kinds)] for number in range(count)]
    return [picture(start + number, label) for number, label in enumerate(labels)], labels


def write_folder(folder, count, start=0, kinds=CLASSES):
    """PNG files in a subfolder for each kind."""
    for number, (image, label) in enumerate(zip(*pictures(count, start, kinds), strict=True), start):
        (folder / label).mkdir(parents=True, exist_ok=True)
        image.save(folder / label / f"{number:04}.png")
    return folder


class Net(nn.Module):
    def __init__(self, classes=3):
        super().__init__()
        self.body = nn.Sequential(
            *(nn.Conv2d(3, 12, 3, 2, 1), nn.BatchNorm2d(12), nn.ReLU()),
            *(nn.Conv2d(12, 24, 3, 2, 1), nn.BatchNorm2d(24), nn.ReLU()),
        )
        self.head = nn.Linear(24, classes)

    def features(self, inputs):
        return self.body(inputs).mean((2, 3))

    def forward(self, inputs):
        return self.head(self.features(inputs))


def inputs(images):
    """What `PREPROCESS` makes of images."""
    pixels = np.stack([np.array(image.resize((32, 32), Image.Resampling.BILINEAR)) for image in images])
    return (torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255 - 0.5) / 0.25


def classifier():
    """Random convolutions under a head that tells the colours apart. As an option: --model tests.toys:classifier"""
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        net = Net().eval()
        means = net.features(inputs(pictures(30, 10_000)[0])).unflatten(0, (-1, 3)).mean(0)
        net.head.weight.copy_(20 * means)
        net.head.bias.copy_(-10 * means.square().sum(1))
    return net


def features_only():
    """The classifier without its head."""
    return nn.Sequential(classifier().body, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def monitor(detectors=None, **settings):
    """An unfitted monitor of `classifier`."""
    from whyood import Monitor

    return Monitor(classifier(), detectors, preprocess=PREPROCESS, **settings)
