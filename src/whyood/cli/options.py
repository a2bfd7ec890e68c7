"""Options that several commands share. A command takes a whole group as one parameter."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

if TYPE_CHECKING:
    from whyood.monitor import Monitor

ImageModelOption = partial(Option, rich_help_panel="Image model")
ObjectOption = partial(Option, rich_help_panel="Objects, for vcn")
RunningOption = partial(Option, rich_help_panel="Hardware and cache")
FittingOption = partial(Option, rich_help_panel="Fitting")

OBJECT_OPTIONS = ("object_model", "vocabulary", "detections")
RUNNING_OPTIONS = ("device", "precision", "cache")
FIXED_BY_FIT = ("classes", "probe", "head_layer", "map_layer", "object_model", "vocabulary")

Normal = Annotated[str, Argument(metavar="NORMAL", help="Normal images: a folder, or a file that holds or lists them.")]
MonitorFile = Annotated[Path, Argument(metavar="MONITOR", help="A file that `whyood fit` wrote.")]
Detectors = Annotated[
    list[str] | None,
    Option("--detector", metavar="NAME", help="A method such as knn:k=10, `all`, or module:Class. Repeat for several."),
]
Seed = Annotated[int, Option(min=0, max=2**31 - 1, help="Seeds every split and random choice.")]
Groups = Annotated[
    str | None,
    Option(metavar="folder|COLUMN|stretches|none", help="Which images belong together. By default that is found."),
]
Ood = Annotated[str | None, FittingOption(metavar="IMAGES", help="Unusual examples, with a subfolder for each kind.")]
Catch = Annotated[
    float | None, FittingOption(metavar="SHARE", help="Set the threshold to flag this share of such images.")
]
Resolution = Annotated[
    int | None,
    FittingOption(metavar="PIXELS", help="The longer side at which to search for small defects, or 0. Else chosen."),
]
OwnDetectors = Annotated[
    list[str] | None, Option("--detector", metavar="module:Class", help="Your own detector, if the monitor has one.")
]


@dataclass(frozen=True)
class Models:
    """The options of every command that runs a model."""

    model: Annotated[
        str | None,
        ImageModelOption(
            metavar="ID|ARCH|FOLDER|module:factory", help="The image model; DINOv2-small unless a monitor has one."
        ),
    ] = None
    weights: Annotated[Path | None, ImageModelOption(metavar="FILE", help="Your own weights for it.")] = None
    detections: Annotated[Path | None, ObjectOption(metavar="FILE", help="Objects already found, in COCO format.")] = (
        None
    )
    device: Annotated[str, RunningOption(help="auto, cpu, cuda, cuda:1 or mps.")] = "auto"
    precision: Annotated[str, RunningOption(help="auto, float32, bfloat16, float16 or int8.")] = "auto"
    cache: Annotated[bool, RunningOption(help="Keep the models' outputs on disk, and reuse them.")] = True
    ray: Annotated[
        str | None, RunningOption(metavar="ADDRESS", help="Run the models on the Ray cluster at HOST:PORT, or `auto`.")
    ] = None
    preprocess: Annotated[
        str | None, ImageModelOption(metavar="SETTINGS", help="`imagenet`, or such as size=32,mean=0.5,std=0.5.")
    ] = None
    classes: Annotated[
        Path | None, ImageModelOption(metavar="FILE", help="The names of the model's outputs, in order.")
    ] = None
    probe: Annotated[
        bool, ImageModelOption("--probe", help="Fit a new head to the labels, in place of the model's.")
    ] = False
    head_layer: Annotated[str | None, ImageModelOption(metavar="NAME", help="The last linear layer, if not found.")] = (
        None
    )
    map_layer: Annotated[str | None, ImageModelOption(metavar="NAME", help="The last feature map, if not found.")] = (
        None
    )
    object_model: Annotated[str | None, ObjectOption(metavar="ID|FOLDER", help="The object detector, for vcn.")] = None
    vocabulary: Annotated[
        str | None, ObjectOption(metavar="coco|FILE|WORDS", help="The concepts for vcn to look for; words with commas.")
    ] = None

    def to_keywords(self, without: Collection[str] = ()) -> dict[str, Any]:
        """Return the options as keywords for the Python interface."""
        return {name: value for name, value in vars(self).items() if name not in without}

    def load(self, path: Path, detectors: list[str] | None = None) -> Monitor:
        """Load a saved monitor with these options."""
        from whyood.monitor import Monitor

        return Monitor.load(path, detectors=detectors, **self.to_keywords(without=FIXED_BY_FIT))


@dataclass(frozen=True)
class Fitting:
    """The options of the commands that fit a monitor."""

    detector: Detectors = None
    false_alarm: Annotated[
        float, FittingOption(metavar="RATE", help="The share of normal images that may be flagged.")
    ] = 0.05
    calibration: Annotated[
        str | None,
        FittingOption(metavar="IMAGES", help="Normal images that the model never saw, to set the threshold on."),
    ] = None
    unseen: Annotated[bool, FittingOption("--unseen", help="Your word that the model was not trained on NORMAL.")] = (
        False
    )
    labels: Annotated[str, FittingOption(metavar="auto|none", help="Whether subfolders or a column give classes.")] = (
        "auto"
    )
    groups: Groups = None
    ood: Ood = None
    catch: Catch = None
    context: Annotated[bool, FittingOption("--context", help="Also show patterns and concepts for flagged images.")] = (
        False
    )
    thumbnails: Annotated[bool, FittingOption(help="Keep small pictures of normal images, for explanations.")] = True
    roi: Annotated[
        str | None,
        FittingOption(metavar="X,Y,W,H|MASK", help="Look only at this rectangle, or where this picture is white."),
    ] = None
    resolution: Resolution = None
    seed: Seed = 0

    def make_monitor(self, models: Models) -> Monitor:
        """Make an unfitted monitor with these options."""
        from whyood.monitor import Monitor

        names = "false_alarm", "seed", "context", "thumbnails", "roi", "resolution"
        settings = {name: getattr(self, name) for name in names}
        return Monitor(detectors=self.detector, **settings, **vars(models))

    def fit_monitor(self, models: Models, normal: str) -> Monitor:
        """Make a monitor, and fit it on the images `normal`."""
        settings = {name: getattr(self, name) for name in ("labels", "groups", "calibration", "unseen", "ood", "catch")}
        return self.make_monitor(models).fit(normal, **settings)
