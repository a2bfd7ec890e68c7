"""The guard beside every single detector, on real classifiers.

It was designed on three classifiers, and is reported on three others with other images. The ImageNet models have seen
the normal images in training, and there are fewer of those than classes.
"""

import tempfile
from dataclasses import replace
from pathlib import Path

import pandas as pd

from benchmarks.common.tables import print_table
from tests.support import data
from tests.support.classifiers import CIFAR_PREPROCESS, cifar_resnet
from whyood.detectors import DETECTORS
from whyood.ensemble.detector_set import GUARD_DETECTOR
from whyood.evaluation import evaluate
from whyood.evaluation.training import Recipe, train_classifier
from whyood.images import Source

_KEPT = Path(tempfile.gettempdir(), "whyood-guard")


def rows(file, start=0, stop=None, labels=None, labelled=True):
    samples = list(data.images(file, labels, most=stop))[start:]
    return Source.of(file, samples if labelled else [replace(sample, label=None) for sample in samples])


def lenet(train):
    trained = train_classifier(train, "mnist", Recipe(epochs=15), precision="float32", resume=_KEPT)
    return {"model": trained.model, "preprocess": trained.preprocess}


def imagenet(model):
    samples = "imagenet_1k_samples/samples.parquet"
    sides = {"train": rows(samples, 0, 674, labelled=False), "id": rows(samples, 674, labelled=False)}
    return {"model": model, "precision": "float32", **sides}


def cifar(depth, start, stop):
    sides = {"train": rows("cifar10/train.parquet", 0, 3000), "id": rows("cifar10/test.parquet", start, stop)}
    return {"model": cifar_resnet(depth), "preprocess": CIFAR_PREPROCESS, **sides}


def list_design_tasks():
    known, digits = list("012345"), "mnist/train.npz"
    train = rows(digits, 0, 3000, known)
    yield (
        "ResNet-20, CIFAR-10",
        cifar(20, 0, 500)
        | {
            "near": {"CIFAR-100": rows("cifar100/train.parquet", 0, 500)},
            "far": {"digits": rows(digits, 0, 500), "scenes": rows("scenes128/train.parquet", 0, 500)},
        },
    )
    yield (
        "LeNet, 6 digits",
        lenet(train)
        | {
            "train": train,
            "id": rows(digits, 3000, None, known),
            "near": {"other digits": rows(digits, 0, 500, list("6789"))},
            "far": {
                "CIFAR-100": rows("cifar100/train.parquet", 0, 500),
                "clothes": rows("fashion_mnist/test.npz", 1500),
            },
        },
    )
    yield (
        "ResNet-18, ImageNet",
        imagenet("timm/resnet18.a1_in1k")
        | {
            "near": {"flowers": rows("flowers/test.parquet", 200)},
            "far": {"rooms": rows("scenes/train.parquet", 0, 200), "textures": rows("textures/test.parquet", 200)},
        },
    )


def list_other_tasks():
    textures, scenes = rows("textures/test.parquet", 0, 200), rows("scenes128/test.parquet", 0, 500)
    digits, tiny = rows("mnist/test.npz", 0, 1000), rows("tiny_imagenet/val.parquet", 0, 500)
    yield (
        "ResNet-56, CIFAR-10",
        cifar(56, 500, None)
        | {
            "near": {"CIFAR-100": rows("cifar100/test.parquet"), "Tiny ImageNet": tiny},
            "far": {"digits": digits, "scenes": scenes, "textures": textures},
        },
    )
    yield (
        "LeNet, MNIST",
        lenet(rows("mnist/train.npz"))
        | {
            "train": rows("mnist/train.npz", 0, 3000),
            "id": digits,
            "near": {"clothes": rows("fashion_mnist/test.npz", 0, 1000)},
            "far": {"CIFAR-10": rows("cifar10/test.parquet", 0, 500), "scenes": scenes, "textures": textures},
        },
    )
    yield (
        "ResNet-50, ImageNet",
        imagenet("timm/resnet50.a1_in1k")
        | {
            "near": {"flowers": rows("flowers/test.parquet", 0, 200)},
            "far": {"rooms": rows("scenes/test.parquet", 0, 200), "textures": textures},
        },
    )


def measure(task):
    """Each single detector's mean AUROC over the near sets and over the far ones. Their scores are kept for reruns."""
    others = evaluate(**task, detectors=["all"], drop_shared=True, resume=_KEPT).summary
    # Without labels, a published model's own head is used only beside a detector that needs one.
    guard = evaluate(**task, detectors=[GUARD_DETECTOR, "msp"], drop_shared=True).summary
    guard = guard[guard.detector == "auto"].assign(detector="the guard")
    singles = others[others.detector.isin(set(DETECTORS) - {"auto"})]
    return 100 * pd.concat([guard, singles]).set_index("detector")[["auroc_near", "auroc_far"]]


def compare(tasks):
    found = pd.concat({name: measure(task) for name, task in tasks}, axis=1)
    names, means = found.columns.unique(0), found.mean(axis=1, skipna=False).sort_values(ascending=False)
    table = [
        [detector, *(" / ".join(f"{v:.1f}" for v in found.loc[detector, name]) for name in names), f"{mean:.1f}"]
        for detector, mean in means.items()
    ]
    print_table(["Near / far", *names, "Mean"], table)


def design():
    """The classifiers that the guard was designed on."""
    compare(list_design_tasks())


def others():
    """Classifiers and images that had no part in the design."""
    compare(list_other_tasks())


PARTS = [design, others]
