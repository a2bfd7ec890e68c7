"""OpenOOD's detection benchmarks (Yang et al., 2022; Zhang et al., 2023), on its own lists and folders."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from whyood.ensemble.ensemble import Panel, Specs
from whyood.errors import UsageError
from whyood.evaluation.classifiers import REFERENCES
from whyood.evaluation.comparison import Evaluation, evaluate
from whyood.evaluation.protocols.lists import CLASSIC, LARGE, LISTS, data_folder, read_list
from whyood.evaluation.subsets import of_classes, thinned
from whyood.evaluation.training import Recipe, train_classifier
from whyood.images import Source
from whyood.io.atomic import StrPath
from whyood.models.options import ModelOptions

#: The methods that the CODE paper compares, in the order of its tables.
PAPER_DETECTORS = (
    *("msp", "odin", "mds", "gram", "energy", "gradnorm", "react"),
    *("maxlogit", "klm", "vim", "knn", "dice", "fnrd", "code"),
)

_SMALL_FAR = ("mnist", "svhn", "texture", "places365")
_CLASSES = {"mnist": 10, "cifar10": 10, "cifar100": 100, "imagenet": 1000}
_NEAR_AND_FAR = {
    "mnist": (("notmnist", "fashionmnist"), ("texture", "cifar10", "tin", "places365")),
    "cifar10": (("cifar100", "tin"), _SMALL_FAR),
    "cifar100": (("cifar10", "tin"), _SMALL_FAR),
    "imagenet": (("species", "inaturalist", "openimage_o", "imagenet_o"), ("texture", "mnist")),
}
_IMAGENET_1_5 = (("ssb_hard", "ninco"), ("inaturalist", "textures", "openimage_o"))
_ALWAYS_CLASSIC = ("texture", "textures", "mnist")


@dataclass(frozen=True)
class Splits:
    train: Source
    id: Source
    near: dict[str, Source]
    far: dict[str, Source]


def openood(
    data: StrPath,
    id: str,
    *,
    version: str = "1.5",
    detectors: Specs = None,
    per_class: int | None = None,
    most: int | None = None,
    recipe: Recipe | None = None,
    seed: int = 0,
    resume: StrPath | None = None,
    **options: Any,
) -> Evaluation:
    """Run the benchmark whose normal images are `id`: mnist, cifar10, cifar100 or imagenet.

    The classifier is OpenOOD's with `weights=`, any other with `model=`, or else one trained here by `recipe`.
    `per_class` limits the training images, and `most` each test set.
    """
    id, detectors = id.lower().replace("-", ""), checked(detectors, options)
    splits = read_splits(Path(data), id, version, per_class, most)
    if id == "imagenet" and options.get("model") is None and options.get("weights") is None:
        raise UsageError("imagenet needs a trained classifier: give torchvision's ResNet-50 as --weights, or a --model")
    return evaluate(
        splits.train,
        splits.id,
        near=splits.near,
        far=splits.far,
        detectors=detectors,
        drop_shared=True,
        seed=seed,
        resume=resume,
        **with_classifier(options, id, _CLASSES[id], splits.train, recipe, seed, resume),
    )


def read_splits(root: Path, id: str, version: str, per_class: int | None = None, most: int | None = None) -> Splits:
    """Every list of one benchmark, checked before any work starts."""
    version = str(version).lower().removeprefix("v").removesuffix(".0")
    if id not in _CLASSES or version not in ("1", "1.5"):
        raise UsageError(f"OpenOOD's benchmarks are {', '.join(_CLASSES)}, in version 1 or 1.5; not {id} {version}")
    data, classes = data_folder(root), _CLASSES[id]

    def read(split: str, name: str) -> Source:
        folder = LARGE if id == "imagenet" and name not in _ALWAYS_CLASSIC else CLASSIC
        return read_list(data / LISTS / id / f"{split}_{name}.txt", data / folder, classes if name == id else None)

    train = of_classes(read("train", id), [str(number) for number in range(classes)], per_class)
    test = thinned(read("test", id), most)
    if id == "imagenet":
        train, test = _by_wnid(train), _by_wnid(test)
    groups = _IMAGENET_1_5 if (id, version) == ("imagenet", "1.5") else _NEAR_AND_FAR[id]
    return Splits(train, test, *({name: thinned(read("test", name), most) for name in names} for names in groups))


def checked(detectors: Specs, options: dict[str, Any]) -> Specs:
    """The paper's detectors where none are named. A misspelt one fails now, and not after the training."""
    Panel(detectors or PAPER_DETECTORS, ModelOptions(**options))
    return detectors or PAPER_DETECTORS


def with_classifier(
    options: dict[str, Any],
    reference: str,
    classes: int,
    train: Source,
    recipe: Recipe | None,
    seed: int,
    resume: StrPath | None,
) -> dict[str, Any]:
    """`options`, with the reference classifier where they name no model: from their weights, or newly trained."""
    given, design, recipe = ModelOptions(**options), REFERENCES[reference], recipe or Recipe()
    if given.model is not None:
        return options
    if given.weights is not None:
        model = design.build(classes, recipe.width)
        return options | {"model": model, "preprocess": given.preprocess or design.preprocess}
    if given.preprocess is not None or given.classes is not None:
        raise UsageError("--preprocess and --classes describe a classifier of yours: give its --weights or --model")
    how = {"device": given.device, "precision": given.precision}
    return options | vars(train_classifier(train, reference, recipe, seed=seed, resume=resume, **how))


def _by_wnid(source: Source) -> Source:
    """Class numbers as WordNet ids, which tell a published model that its own head fits."""
    from timm.data import ImageNetInfo

    wnids: Sequence[str] = ImageNetInfo().label_names()
    return replace(source, samples=lambda: (replace(sample, label=wnids[int(sample.label or 0)]) for sample in source))
