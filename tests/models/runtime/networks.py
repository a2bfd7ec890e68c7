"""Small networks that a runtime could get wrong."""

import torch
from torch import nn
from torch.nn import functional

from whyood.models.network import Network
from whyood.models.preprocess import Preprocess
from whyood.models.runtime.fingerprints import relative_error


def pixels(count, side=32):
    return torch.randint(256, (count, 3, side, side), dtype=torch.uint8)


def wrapped(model, side=32, **options):
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d) and module.running_mean is not None:
            module.running_mean.normal_(0, 0.2), module.running_var.uniform_(0.5, 2), module.bias.data.normal_(0, 0.2)
    return Network(model, Preprocess(side, mean=0.5, std=0.25), **options)


def error(network, images):
    features = network.run(images).features
    found = network.head(features) if network.head else features
    return relative_error(found, network.module(network.normalise(images)))


class Around(nn.Module):
    """Two convolutions and a batch norm, joined by any function, under a head."""

    def __init__(self, join):
        super().__init__()
        self.stem, self.conv, self.norm = nn.Conv2d(3, 8, 3, 2), nn.Conv2d(8, 8, 3, 1, 1), nn.BatchNorm2d(8)
        self.head, self.join = nn.Linear(8, 3), join
        self.joined, self.pool = nn.Identity(), nn.AvgPool2d(2)  # so that `conv` is not a stage

    def forward(self, inputs):
        return self.head(self.pool(self.joined(self.join(self, self.stem(inputs)))).mean((2, 3)))


def read_twice(net, x):
    y = net.conv(x)
    return net.norm(y).relu() + 0.002 * y


def shortcut_changed_in_place(net, x):
    view = x[:, :1]
    x += net.conv(x)
    return x.relu_() + view


def assigned(net, x):
    y = net.conv(x)
    y[:, :4] = x[:, 4:]
    return y


CONVERTIBLE = {
    "block": lambda net, x: functional.relu(net.norm(net.conv(x)) + x, inplace=True),
    "shared convolution": lambda net, x: net.conv(functional.silu(net.norm(net.conv(x)))),
    "read twice": read_twice,
    "shortcut changed in place": shortcut_changed_in_place,
    "assigned": assigned,
}
UNCONVERTIBLE = {
    "branch": lambda net, x: net.conv(x) if x.std() < 100 else x,
    "numpy": lambda net, x: torch.from_numpy(x.numpy().clip(0)),
}


def convolutions():
    stages = [(3, 16, 1), (16, 16, 1), (16, 32, 1), (32, 32, 4)]
    layers = [nn.Sequential(nn.Conv2d(a, b, 3, 2, 1, groups=groups), nn.ReLU()) for a, b, groups in stages]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())
