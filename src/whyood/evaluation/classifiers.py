"""The small classifiers of the OpenOOD benchmarks, with the key names of its checkpoints."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor, nn

from whyood.models.preprocess import IMAGENET, Preprocess


class LeNet(nn.Module):
    """LeNet-5 for 28 x 28 RGB inputs. Its last feature map is the 16 x 5 x 5 output of `block2`."""

    def __init__(self, num_classes: int = 10) -> None:
        super().__init__()
        self.block1 = nn.Sequential(nn.Conv2d(3, 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2))
        self.block2 = nn.Sequential(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2))
        self.block3 = nn.Sequential(nn.Conv2d(16, 120, 5), nn.ReLU())
        self.classifier1 = nn.Linear(120, 84)
        self.fc = nn.Linear(84, num_classes)

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the logits of normalised inputs."""
        maps = self.block3(self.block2(self.block1(inputs)))
        return self.fc(self.classifier1(maps.flatten(1)).relu())


class _Block(nn.Module):
    def __init__(self, before: int, after: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(before, after, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(after)
        self.conv2 = nn.Conv2d(after, after, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(after)
        self.shortcut = nn.Sequential()
        if stride > 1:
            self.shortcut.extend([nn.Conv2d(before, after, 1, stride, bias=False), nn.BatchNorm2d(after)])

    def forward(self, maps: Tensor) -> Tensor:
        residual = self.bn2(self.conv2(self.bn1(self.conv1(maps)).relu()))
        return (residual + self.shortcut(maps)).relu()


class SmallResNet18(nn.Module):
    """ResNet-18 with a 3 x 3 stem and no max-pool: OpenOOD's ResNet18_32x32 and ResNet18_64x64.

    `width` is the first stage's number of channels. OpenOOD's is 64; the work falls with its square.
    """

    def __init__(self, num_classes: int = 10, width: int = 64) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, width, 3, 1, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.relu = nn.ReLU()  # a module, so that the stem's output can be read
        self.layer1 = _make_stage(width, width, 1)
        self.layer2 = _make_stage(width, 2 * width, 2)
        self.layer3 = _make_stage(2 * width, 4 * width, 2)
        self.layer4 = _make_stage(4 * width, 8 * width, 2)
        self.fc = nn.Linear(8 * width, num_classes)

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the logits of normalised inputs."""
        maps = self.relu(self.bn1(self.conv1(inputs)))
        maps = self.layer4(self.layer3(self.layer2(self.layer1(maps))))
        return self.fc(maps.mean((2, 3)))


def _make_stage(before: int, after: int, stride: int) -> nn.Sequential:
    return nn.Sequential(_Block(before, after, stride), _Block(after, after, 1))


@dataclass(frozen=True)
class ReferenceDesign:
    """How OpenOOD classifies one data set. `build(classes, width)` gives the untrained network."""

    build: Callable[[int, int], nn.Module]
    preprocess: Preprocess
    rate: float = 0.1
    mirror: bool = True
    """Whether a mirror image keeps its class."""


def _make_resnet50(classes: int, _: int) -> nn.Module:
    from torchvision.models import resnet50

    return resnet50(num_classes=classes)


def _make_square_preprocess(side: int, mean: tuple[float, ...], std: tuple[float, ...]) -> Preprocess:
    return Preprocess((side, side), side, "bilinear", mean, std)


REFERENCES = {
    "mnist": ReferenceDesign(
        lambda classes, _: LeNet(classes), _make_square_preprocess(28, (0.5,), (0.5,)), rate=0.05, mirror=False
    ),
    "cifar10": ReferenceDesign(
        SmallResNet18, _make_square_preprocess(32, (0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2616))
    ),
    "cifar100": ReferenceDesign(
        SmallResNet18, _make_square_preprocess(32, (0.5071, 0.4867, 0.4408), (0.2675, 0.2565, 0.2761))
    ),
    "tin": ReferenceDesign(SmallResNet18, _make_square_preprocess(64, IMAGENET.mean, IMAGENET.std)),
    "imagenet": ReferenceDesign(_make_resnet50, IMAGENET),
}
