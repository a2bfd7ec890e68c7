"""How much of the data each table uses. None is all of it."""

from dataclasses import dataclass

from whyood.evaluation import Recipe


@dataclass(frozen=True)
class Size:
    name: str
    recipes: dict
    """For the classifiers of MNIST and CIFAR-10, and of each open-set split."""
    seeds: dict
    small_tests: tuple
    """Normal test images and images of each unusual set, for MNIST and CIFAR-10."""
    photo_model: str
    photo_train: int | None
    """Imagenette's training images, a class."""
    photo_tests: tuple
    """Normal images, near ones and each far set."""
    perturbed: dict
    perturbed_odin: tuple
    """Where ODIN is perturbed too: it takes several times as long as all the others together."""
    scenes: dict
    """Training and test images a scene, for the paper's two pairs, by the normal scene."""
    quick_finder: str
    """The object model for scenes128 and the ImageNet samples."""
    quick_threshold: float | None
    """Smaller inputs get lower scores. This one gives training rooms as many concepts as the default model does."""
    scenes128: tuple
    """Training and test images a scene."""
    imagenet: int | None


SIZES = {
    "small": Size(
        name="small",
        recipes={
            "mnist": Recipe(12, 16),
            "cifar10": Recipe(20, 16),
            "M-6": Recipe(8),
            "C-6": Recipe(6, 16),
            "C-50": Recipe(10, 16),
            "T-20": Recipe(20, 16),
        },
        seeds={"M-6": 5, "C-6": 5, "C-50": 5, "T-20": 5},
        small_tests=(1000, 400),
        photo_model="timm/resnet18.a1_in1k",
        photo_train=60,
        photo_tests=(200, 150, 75),
        perturbed={"cifar10": 200, "imagenette": 50, "default": 60},
        perturbed_odin=("cifar10",),
        scenes={"church_outdoor": (150, 150), "living_room": (250, 150)},
        quick_finder="google/owlvit-base-patch32:side=320",
        quick_threshold=0.015,
        scenes128=(70, 40),
        imagenet=600,
    ),
    "large": Size(
        name="large",
        recipes={
            "mnist": Recipe(30),
            "cifar10": Recipe(40, 32),
            "M-6": Recipe(20),
            "C-6": Recipe(20, 16),
            "C-50": Recipe(40, 16),
            "T-20": Recipe(60, 16),
        },
        seeds={"M-6": 5, "C-6": 5, "C-50": 5, "T-20": 5},
        small_tests=(None, None),
        photo_model="timm/resnet50.a1_in1k",
        photo_train=None,
        photo_tests=(None, None, 200),
        perturbed={"cifar10": 500, "imagenette": 300, "default": 300},
        perturbed_odin=("cifar10",),
        scenes={"church_outdoor": (300, 200), "living_room": (500, 200)},
        quick_finder="google/owlvit-base-patch32",
        quick_threshold=None,
        scenes128=(None, None),
        imagenet=None,
    ),
}
