"""OpenOOD's detection benchmarks (Yang et al., 2022; Zhang et al., 2023), on its own lists and folders."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from whyood.ensemble.detector_set import Detectors, parse_detectors
from whyood.errors import UsageError
from whyood.evaluation.classifiers import REFERENCES
from whyood.evaluation.comparison import Evaluation, evaluate
from whyood.evaluation.protocols.lists import CLASSIC, LARGE, LISTS, find_data_folder, read_list
from whyood.evaluation.subsets import select_classes, select_evenly
from whyood.evaluation.training import Recipe, train_classifier
from whyood.images import Source
from whyood.io.atomic import StrPath, expand_home
from whyood.models.options import Model, ModelOptions, NameList, Preprocessing
from whyood.specs import suggest_keywords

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
    """The sets of one benchmark."""

    train: Source
    id: Source
    near: dict[str, Source]
    far: dict[str, Source]


@suggest_keywords
def openood(
    data: StrPath,
    id: str,
    *,
    version: str = "1.5",
    detectors: Detectors | None = None,
    per_class: int | None = None,
    most: int | None = None,
    recipe: Recipe | None = None,
    seed: int = 0,
    resume: StrPath | None = None,
    model: Model | None = None,
    weights: StrPath | None = None,
    preprocess: Preprocessing | None = None,
    classes: NameList | None = None,
    probe: bool = False,
    head_layer: str | None = None,
    map_layer: str | None = None,
    object_model: str | None = None,
    vocabulary: NameList | None = None,
    detections: StrPath | None = None,
    device: str = "auto",
    precision: str = "auto",
    cache: bool = True,
    ray: str | None = None,
) -> Evaluation:
    """Run one of OpenOOD's benchmarks, on its own lists of near and far sets.

    The classifier is OpenOOD's with `weights`, any other with `model`, or else one that is trained here.

    Args:
        data: The folder that holds benchmark_imglist and images_classic.
        id: The normal images: "mnist", "cifar10", "cifar100" or "imagenet".
        version: "1" or "1.5". They differ in ImageNet's unusual sets.
        detectors: The methods to compare. By default, the fourteen of the CODE paper.
        per_class: The most training images to use of each class.
        most: The most images to use of each test set.
        recipe: The epochs and width of a classifier that is trained here. By default, OpenOOD's.
        seed: Seeds every split and random choice.
        resume: A folder in which finished steps are kept, so that the same call goes on where it stopped.
        model: The image model: a hub id, a folder, a timm or torchvision architecture, "module:factory" or an
            `nn.Module`, which is copied. By default, DINOv2-small.
        weights: A file of your own weights for the model: safetensors, a state dict or a training checkpoint.
        preprocess: How an image becomes the model's input: "imagenet", settings such as "size=32,mean=0.5,std=0.5", a
            `Preprocess` or a torchvision `Compose`. By default, the model's own.
        classes: The names of the model's outputs, in order, or a file of them.
        probe: Whether to fit a new head to the labels, even where the model has one.
        head_layer: The name of the model's last linear layer. By default it is found.
        map_layer: The name of the layer that gives the last feature map. By default it is found.
        object_model: The hub id or folder of the object detector that vcn uses. By default, OWL-ViT.
        vocabulary: The concepts for vcn to look for: "coco", a list of words, or a file of them.
        detections: A COCO-format file of objects already found, in place of an object detector.
        device: Where the models run: "auto", "cpu", "cuda", "cuda:1" or "mps".
        precision: "float32", "bfloat16", "float16", "int8", or "auto" for the fastest that keeps the accuracy.
        cache: Whether to keep the models' outputs on disk, and reuse them.
        ray: The HOST:PORT of a Ray cluster to run the models on, or "auto" for that of this machine.

    Returns:
        The ranking of the detectors, with every metric and score.

    Raises:
        UsageError: The benchmark is unknown, or ImageNet is given no classifier.
        WhyoodError: A list or an image folder is missing.
    """
    options = ModelOptions.from_arguments(locals())
    id, detectors = id.lower().replace("-", ""), check_detectors(detectors, options)
    splits = read_splits(expand_home(data), id, version, per_class, most)
    if id == "imagenet" and model is None and weights is None:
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
        **vars(add_classifier(options, id, _CLASSES[id], splits.train, recipe, seed, resume)),
    )


def read_splits(root: Path, id: str, version: str, per_class: int | None = None, most: int | None = None) -> Splits:
    """Every list of one benchmark, checked before any work starts."""
    version = str(version).lower().removeprefix("v").removesuffix(".0")
    if id not in _CLASSES or version not in ("1", "1.5"):
        raise UsageError(f"OpenOOD's benchmarks are {', '.join(_CLASSES)}, in version 1 or 1.5; not {id} {version}")
    data, classes = find_data_folder(root), _CLASSES[id]

    def read(split: str, name: str) -> Source:
        folder = LARGE if id == "imagenet" and name not in _ALWAYS_CLASSIC else CLASSIC
        return read_list(data / LISTS / id / f"{split}_{name}.txt", data / folder, classes if name == id else None)

    train = select_classes(read("train", id), [str(number) for number in range(classes)], per_class)
    test = select_evenly(read("test", id), most)
    if id == "imagenet":
        train, test = _label_by_wnid(train), _label_by_wnid(test)
    groups = _IMAGENET_1_5 if (id, version) == ("imagenet", "1.5") else _NEAR_AND_FAR[id]
    return Splits(train, test, *({name: select_evenly(read("test", name), most) for name in names} for names in groups))


def check_detectors(detectors: Detectors | None, options: ModelOptions) -> Detectors:
    """Return the detectors, or the paper's if none are named. A misspelt one fails now, and not after the training."""
    parse_detectors(detectors or PAPER_DETECTORS, None, options)
    return detectors or PAPER_DETECTORS


def add_classifier(
    options: ModelOptions,
    reference: str,
    classes: int,
    train: Source,
    recipe: Recipe | None,
    seed: int,
    resume: StrPath | None,
) -> ModelOptions:
    """Return `options` with the reference classifier where they name no model: from their weights, or newly trained."""
    design, recipe = REFERENCES[reference], recipe or Recipe()
    if options.model is not None:
        return options
    if options.weights is not None:
        model = design.build(classes, recipe.width)
        return replace(options, model=model, preprocess=options.preprocess or design.preprocess)
    if options.preprocess is not None or options.classes is not None:
        raise UsageError("--preprocess and --classes describe a classifier of yours: give its --weights or --model")
    trained = train_classifier(
        train, reference, recipe, seed=seed, device=options.device, precision=options.precision, resume=resume
    )
    return replace(options, **vars(trained))


def _label_by_wnid(source: Source) -> Source:
    """Class numbers as WordNet ids, which tell a published model that its own head fits."""
    from timm.data import ImageNetInfo

    wnids: Sequence[str] = ImageNetInfo().label_names()
    return replace(source, samples=lambda: (replace(sample, label=wnids[int(sample.label or 0)]) for sample in source))
