"""Options that several commands share. A command takes a whole group as one parameter, through `expanded`."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from whyood.models.options import ModelOptions

if TYPE_CHECKING:
    from whyood.monitor import Monitor

Normal = Annotated[str, Argument(metavar="NORMAL", help="Normal images: a folder, or a file that holds or lists them.")]
MonitorFile = Annotated[Path, Argument(metavar="MONITOR", help="A file that `whyood fit` wrote.")]
Detectors = Annotated[
    list[str] | None,
    Option("--detector", metavar="NAME", help="A method such as knn:k=10, `all`, or module:Class. Repeat for several."),
]
Seed = Annotated[int, Option(min=0, max=2**31 - 1, help="Seeds every split and random choice.")]
Groups = Annotated[str | None, Option(metavar="folder|COLUMN", help="What says that images belong together.")]
OwnDetectors = Annotated[
    list[str] | None, Option("--detector", metavar="module:Class", help="Your own detector, if the monitor has one.")
]


@dataclass(frozen=True)
class Models:
    """For every command that runs a model."""

    model: Annotated[
        str | None,
        Option(metavar="ID|ARCH|FOLDER|module:factory", help="The image model; DINOv2-small unless a monitor has one."),
    ] = None
    weights: Annotated[Path | None, Option(metavar="FILE", help="Your own weights for it.")] = None
    detections: Annotated[Path | None, Option(metavar="FILE", help="Objects already found, in COCO format.")] = None
    device: Annotated[str, Option(help="auto, cpu, cuda, cuda:1 or mps.")] = "auto"
    precision: Annotated[str, Option(help="auto, float32, bfloat16 or float16.")] = "auto"
    cache: Annotated[bool, Option(help="Keep the models' outputs on disk, and reuse them.")] = True
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run the models on the Ray cluster at HOST:PORT, or `auto`.")
    ] = None
    preprocess: Annotated[
        str | None, Option(metavar="SETTINGS", help="`imagenet`, or such as size=32,mean=0.5,std=0.5.")
    ] = None
    classes: Annotated[Path | None, Option(metavar="FILE", help="The names of the model's outputs, in order.")] = None
    probe: Annotated[bool, Option("--probe", help="Fit a new head to the labels, in place of the model's.")] = False
    head_layer: Annotated[str | None, Option(metavar="NAME", help="The last linear layer, if not found.")] = None
    map_layer: Annotated[str | None, Option(metavar="NAME", help="The last feature map, if not found.")] = None
    object_model: Annotated[str | None, Option(metavar="ID|FOLDER", help="The object detector, for vcn.")] = None
    vocabulary: Annotated[
        str | None, Option(metavar="coco|FILE|WORDS", help="The concepts for vcn to look for; words with commas.")
    ] = None

    def options(self) -> ModelOptions:
        return ModelOptions(**vars(self))

    def load(self, path: Path, detectors: list[str] | None = None) -> "Monitor":
        """A saved monitor, which says so if an option here contradicts it."""
        from whyood.monitor import Monitor

        return Monitor.load(path, detectors=detectors, **vars(self))


@dataclass(frozen=True)
class Fitting:
    detector: Detectors = None
    false_alarm: Annotated[float, Option(metavar="RATE", help="The share of normal images that may be flagged.")] = 0.05
    calibration: Annotated[
        str | None, Option(metavar="IMAGES", help="Normal images that the model never saw, to set the threshold on.")
    ] = None
    unseen: Annotated[bool, Option("--unseen", help="Your word that the model was not trained on NORMAL.")] = False
    labels: Annotated[str, Option(metavar="auto|none", help="Whether subfolders or a column give classes.")] = "auto"
    groups: Groups = None
    ood: Annotated[str | None, Option(metavar="IMAGES", help="Unusual examples, for a detector that uses them.")] = None
    context: Annotated[bool, Option("--context", help="Also show patterns and concepts for flagged images.")] = False
    thumbnails: Annotated[bool, Option(help="Keep small pictures of normal images, for explanations.")] = True
    seed: Seed = 0

    def monitor(self, models: Models) -> "Monitor":
        from whyood.monitor import Monitor

        settings = {name: getattr(self, name) for name in ("false_alarm", "seed", "context", "thumbnails")}
        return Monitor(detectors=self.detector, **settings, **vars(models))

    def fitted(self, models: Models, normal: str) -> "Monitor":
        settings = {name: getattr(self, name) for name in ("labels", "groups", "calibration", "unseen", "ood")}
        return self.monitor(models).fit(normal, **settings)


def expanded(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer each field of a dataclass parameter as an option of its own."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {name: item.annotation for name, item in own.items() if is_dataclass(item.annotation)}
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @wraps(command)
    def run(**values: Any) -> None:
        made = {name: groups[name](**{key: values.pop(key) for key in keys}) for name, keys in members.items()}
        command(**values, **made)

    plain = [parameter for name, parameter in own.items() if name not in groups]
    flat = [*plain, *(parameter for parameters in members.values() for parameter in parameters.values())]
    run.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in flat])  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return run
