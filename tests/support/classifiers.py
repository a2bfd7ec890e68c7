"""Real trained classifiers, from the data folder."""

from safetensors.torch import load_file
from torch import nn
from torch.nn.functional import pad, relu

from tests.support import data

CIFAR_PREPROCESS = "size=32,mean=0.485/0.456/0.406,std=0.229/0.224/0.225"


class _Block(nn.Module):
    def __init__(self, before, width):
        super().__init__()
        self.added = width - before
        self.conv1, self.bn1 = nn.Conv2d(before, width, 3, 2 if self.added else 1, 1, bias=False), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = nn.Conv2d(width, width, 3, 1, 1, bias=False), nn.BatchNorm2d(width)

    def forward(self, maps):
        shortcut = pad(maps[:, :, ::2, ::2], (0, 0, 0, 0, self.added // 2, self.added // 2)) if self.added else maps
        return relu(self.bn2(self.conv2(relu(self.bn1(self.conv1(maps))))) + shortcut)


class CifarResNet(nn.Module):
    """He et al.'s network for CIFAR-10, with shortcuts that have no weights."""

    def __init__(self, depth=20):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 16, 3, 1, 1, bias=False), nn.BatchNorm2d(16)
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(_Block(before, width), *(_Block(width, width) for _ in range((depth - 2) // 6 - 1)))
            for before, width in ((16, 16), (16, 32), (32, 64))
        )
        self.linear = nn.Linear(64, 10)

    def forward(self, inputs):
        maps = self.layer3(self.layer2(self.layer1(relu(self.bn1(self.conv1(inputs))))))
        return self.linear(maps.mean((2, 3)))


def cifar_resnet(depth=20):
    """Trained on all of CIFAR-10's training split, with 20 or 56 layers."""
    model = CifarResNet(depth).eval()
    model.load_state_dict(load_file(data.require_root() / f"data/weights/cifar10_resnet{depth}.safetensors"))
    return model
