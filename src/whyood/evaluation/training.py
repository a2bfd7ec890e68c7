"""A small trainer for the reference classifiers, which resumes at the last finished epoch."""

import math
from dataclasses import dataclass
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from whyood import progress
from whyood.errors import ImageError, UsageError, WhyoodError
from whyood.evaluation.classifiers import REFERENCES, ReferenceDesign
from whyood.evaluation.resume import Checkpoints, open_repeatable
from whyood.images import Images, Sample, Source, decode
from whyood.images.prefetch import prefetch
from whyood.io.atomic import StrPath
from whyood.models.preprocess import Preprocess
from whyood.models.runtime.devices import pick_device
from whyood.models.runtime.precision import pick_dtype
from whyood.specs import suggest_keywords

_BATCH = 64
_WARM_UP = 0.15


@dataclass(frozen=True)
class Recipe:
    """How a reference classifier is trained. The defaults are OpenOOD's.

    Args:
        epochs: The passes over the images.
        width: The channels in a ResNet's first stage.
    """

    epochs: int = 100
    width: int = 64

    def __post_init__(self) -> None:
        if min(self.epochs, self.width) < 1:
            raise UsageError("epochs and width must be at least 1")


@dataclass(frozen=True)
class TrainedClassifier:
    """A trained network on the CPU, with what it takes to use it as `model=`."""

    model: nn.Module
    preprocess: Preprocess
    classes: list[str]


@suggest_keywords
def train_classifier(
    images: Images,
    reference: str,
    recipe: Recipe | None = None,
    *,
    seed: int = 0,
    device: str = "auto",
    precision: str = "auto",
    resume: StrPath | None = None,
) -> TrainedClassifier:
    """Train the network that OpenOOD uses for a data set, on labelled images that are held in memory.

    It uses SGD with Nesterov momentum, a warm-up and then a cosine rate, on randomly shifted and mirrored images.

    Args:
        images: Labelled images, in any form that `Monitor.fit` takes.
        reference: The data set whose network to train: "mnist", "cifar10", "cifar100", "tin" or "imagenet".
        recipe: The epochs and the width. By default, OpenOOD's.
        seed: Seeds every split and random choice.
        device: Where the models run: "auto", "cpu", "cuda", "cuda:1" or "mps".
        precision: "float32", "bfloat16", "float16", "int8", or "auto" for the fastest that keeps the accuracy.
        resume: A folder in which each finished epoch is kept, so that the same call goes on where it stopped.

    Returns:
        The network, with its preprocessing and class names.

    Raises:
        UsageError: The reference is unknown.
        WhyoodError: An image has no label or can't be read, or there are fewer than two classes.
    """
    if reference not in REFERENCES:
        raise UsageError(f"the reference classifiers are {', '.join(REFERENCES)}, not {reference!r}")
    design, recipe, source = REFERENCES[reference], recipe or Recipe(), open_repeatable(images)
    classes = sort_classes({sample.label for sample in source}, source.name)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        model = design.build(len(classes), recipe.width)
    checkpoints = Checkpoints(resume, reference, recipe, seed, precision, source)
    saved = checkpoints.load("classifier") or {"epochs": 0, "weights": model.state_dict(), "momentum": None}
    model.load_state_dict(saved["weights"])
    if saved["epochs"] < recipe.epochs:
        trainer = _Trainer(model, design, device, precision, saved["momentum"])
        pixels, labels = _load_pixels(source, design.preprocess, classes)
        with progress.task("Training the classifier", recipe.epochs - saved["epochs"]) as advance:
            for epoch in range(saved["epochs"], recipe.epochs):
                random = torch.Generator().manual_seed(seed * 1_000_003 + epoch)
                trainer.epoch(pixels, labels, epoch / recipe.epochs, 1 / recipe.epochs, random)
                checkpoints.save("classifier", {"epochs": epoch + 1, **trainer.state()})
                advance(1)
    return TrainedClassifier(model.cpu().eval(), design.preprocess, classes)


def sort_classes(labels: set[str | None], name: str) -> list[str]:
    """The labels sorted, with numbers in numerical order."""
    names = [label for label in labels if label is not None]
    if len(names) < max(2, len(labels)):
        raise WhyoodError(f"training a classifier needs a label on every image of {name}, and two classes or more")
    return sorted(names, key=lambda label: (len(label) if label.isdecimal() else math.inf, label))


def _load_pixels(source: Source, preprocess: Preprocess, classes: list[str]) -> tuple[Tensor, Tensor]:
    numbers: dict[str | None, int] = {name: number for number, name in enumerate(classes)}

    def load(sample: Sample) -> tuple[Tensor, int]:
        try:
            return preprocess(decode(sample.data, preprocess.side).image), numbers[sample.label]
        except ImageError as error:
            raise WhyoodError(f"can't train on {sample.path}: {error}") from error

    pixels, labels = zip(*chain.from_iterable(prefetch(source, load, 256)), strict=True)
    return torch.stack(pixels), torch.tensor(labels)


class _Trainer:
    def __init__(self, model: nn.Module, design: ReferenceDesign, device: str, precision: str, momentum: Any) -> None:
        self.design, self.device = design, pick_device(device)
        self.dtype = pick_dtype(precision, self.device)
        if self.dtype != torch.bfloat16:  # int8 has no gradients, and float16's would underflow without loss scaling
            self.dtype = torch.float32
        # On AVX2, oneDNN's float32 backward pass crashes on narrow networks whose channels come last.
        plain = self.device.type == "cpu" and self.dtype == torch.float32
        self.layout = torch.contiguous_format if plain else torch.channels_last
        self.model = model.to(self.device, memory_format=self.layout).train()  # type: ignore[call-overload]
        self.optimiser = torch.optim.SGD(model.parameters(), design.rate, 0.9, weight_decay=5e-4, nesterov=True)
        for parameter, buffer in zip(model.parameters(), momentum or (), strict=False):
            self.optimiser.state[parameter]["momentum_buffer"] = torch.empty_like(parameter).copy_(buffer)

    def epoch(self, pixels: Tensor, labels: Tensor, start: float, length: float, random: torch.Generator) -> None:
        """One pass, which covers the part of the schedule from `start` to `start + length`, of 0 to 1."""
        batches = torch.randperm(len(labels), generator=random).tensor_split(math.ceil(len(labels) / _BATCH))
        for number, rows in enumerate(batches):
            done = start + length * (number + 0.5) / len(batches)
            share = min(done / _WARM_UP, 1) * (1 + math.cos(math.pi * done)) / 2
            self.optimiser.param_groups[0]["lr"] = self.design.rate * share
            inputs = self.design.preprocess.normalise(
                _augment(pixels[rows], self.design.mirror, random).to(self.device)
            )
            with torch.enable_grad():
                with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
                    logits = self.model(inputs.contiguous(memory_format=self.layout))
                self.optimiser.zero_grad()
                nn.functional.cross_entropy(logits.float(), labels[rows].to(self.device)).backward()
            nn.utils.clip_grad_norm_(self.model.parameters(), 5.0)
            self.optimiser.step()

    def state(self) -> dict[str, Any]:
        momentum = [self.optimiser.state[parameter]["momentum_buffer"] for parameter in self.model.parameters()]
        return {"weights": dict(self.model.state_dict()), "momentum": momentum}


def _augment(pixels: Tensor, mirror: bool, random: torch.Generator) -> Tensor:
    """Shift each square image by up to an eighth of its side, filling with black, and mirror half of them."""
    count, side = len(pixels), pixels.shape[-1]
    margin = side // 8
    windows = nn.functional.pad(pixels, (margin,) * 4).unfold(2, side, 1).unfold(3, side, 1)
    top, left = torch.randint(2 * margin + 1, (2, count), generator=random)
    shifted = windows[torch.arange(count), :, top, left]
    mirrored = torch.rand(count, 1, 1, 1, generator=random) < 0.5 * mirror
    return torch.where(mirrored, shifted.flip(-1), shifted)
