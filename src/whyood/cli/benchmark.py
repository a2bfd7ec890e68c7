"""The `benchmark` commands, one for each protocol of the two papers, and one for inspection data."""

import re
from collections.abc import Collection
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from whyood.cli.commands import add_command
from whyood.cli.evaluate import Most, check_folder, write_outcome
from whyood.cli.options import FIXED_BY_FIT, OBJECT_OPTIONS, RUNNING_OPTIONS, Detectors, Models, Resolution, Seed
from whyood.cli.overwriting import EVALUATION_REPORT, check_outputs
from whyood.errors import UsageError
from whyood.io.atomic import expand_home

app = Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    help="Rerun a published protocol on its data. The same command again resumes where it stopped.",
)

_NOT_FOR_GRAPHS = [field.name for field in fields(Models) if field.name not in OBJECT_OPTIONS + RUNNING_OPTIONS]
_NOT_FOR_DEFECTS = (*FIXED_BY_FIT, "detections")

Folder = Annotated[Path, Option("-o", "--output", metavar="DIR", help="For the results, and the finished steps.")]
PerClass = Annotated[int | None, Option(min=1, metavar="N", help="Use the first N images of each class.")]


@dataclass(frozen=True)
class Classifying:
    """The options of the CODE paper's protocols."""

    detector: Annotated[
        list[str] | None, Option(metavar="NAME", help="Repeat for several. By default, the CODE paper's fourteen.")
    ] = None
    per_class: Annotated[int | None, Option(min=1, metavar="N", help="Train on N images of each class.")] = None
    most: Most = None
    epochs: Annotated[int, Option(min=1, help="For a classifier trained here, without --weights or --model.")] = 100
    width: Annotated[int, Option(min=1, max=1024, help="Channels in the ResNet-18's first stage.")] = 64

    def settings(self) -> dict[str, Any]:
        """Return the options as keywords of the protocol's function."""
        from whyood.evaluation import Recipe

        recipe = Recipe(self.epochs, self.width)
        return {"detectors": self.detector, "per_class": self.per_class, "most": self.most, "recipe": recipe}


@dataclass(frozen=True)
class Graphs:
    """The options of the Visual Concept Networks paper's protocols."""

    embedder: Annotated[
        list[str] | None, Option(metavar="NAME", help="From `whyood list embedders`, or `all`. Repeat for several.")
    ] = None
    scorer: Annotated[
        list[str] | None,
        Option(
            metavar="NAME", help="logistic, boosting, forest, ocsvm, mahalanobis or prototypes. Repeat for several."
        ),
    ] = None
    weighted: Annotated[bool, Option("--weighted", help="Weigh edges by distance and overlap.")] = False
    threshold: Annotated[float | None, Option(metavar="SCORE", help="From which a box makes a node.")] = None
    held_out: Annotated[float, Option(metavar="SHARE", help="The share of the images to test on.")] = 0.2
    seed: Seed = 0

    def settings(self) -> dict[str, Any]:
        """Return the options as keywords of the protocol's function."""
        named = {"embedders": self.embedder, "scorers": self.scorer}
        return {key: getattr(self, key) for key in ("weighted", "threshold", "held_out", "seed")} | _drop_unset(named)


def openood(
    data: Annotated[Path, Argument(metavar="DATA", help="The folder with benchmark_imglist and images_classic.")],
    id: Annotated[str, Option("--id", metavar="NAME", help="mnist, cifar10, cifar100 or imagenet.")],
    version: Annotated[str, Option(metavar="1|1.5", help="They differ in ImageNet's unusual sets.")] = "1.5",
    output: Folder = Path("whyood-openood"),
    seed: Seed = 0,
    *,
    classifying: Classifying,
    models: Models,
) -> None:
    """Run OpenOOD's near and far sets, with its classifier's checkpoint as --weights."""
    shared = _prepare_run(output, models)
    from whyood.evaluation import openood

    write_outcome(openood(data, id, version=version, seed=seed, **classifying.settings(), **shared), output)


def open_set(
    data: Annotated[str, Argument(metavar="DATA", help="OpenOOD's folder; or with --test, labelled training images.")],
    split: Annotated[list[str] | None, Option(metavar="NAME", help="M-6, C-6, C-50 or T-20; by default all.")] = None,
    test: Annotated[
        str | None, Option(metavar="SRC", help="Labelled test images: each seed draws the classes.")
    ] = None,
    seeds: Annotated[int, Option(min=1, help="Run the seeds from 1 to this.")] = 5,
    output: Folder = Path("whyood-open-set"),
    *,
    classifying: Classifying,
    models: Models,
) -> None:
    """Tell open classes from closed ones.

    Each seed's classifier is trained, or has --weights with {seed} in the name.
    """
    shared = _prepare_run(output, models)
    from whyood.evaluation import open_set

    write_outcome(open_set(data, split, test=test, seeds=seeds, **classifying.settings(), **shared), output)


def scene_pairs(
    data: Annotated[str, Argument(metavar="DATA", help="A folder of LSUN's databases, or any labelled images.")],
    pair: Annotated[
        list[str] | None, Option(metavar="all|far|near|paper|NORMAL:UNUSUAL", help="By default all 45.")
    ] = None,
    scene: Annotated[list[str] | None, Option(metavar="SCENE=LABEL", help="Your label for one of LSUN's.")] = None,
    test: Annotated[str | None, Option(metavar="SRC", help="Test on these, and hold nothing out.")] = None,
    ablate: Annotated[
        list[str] | None, Option(metavar="coco|FILE", help="Another vocabulary to compare. Repeat for several.")
    ] = None,
    per_class: PerClass = 100_000,
    output: Folder = Path("whyood-scene-pairs"),
    *,
    graphs: Graphs,
    models: Models,
) -> None:
    """Tell pairs of scenes apart, by each embedder, scorer and vocabulary of concept graphs."""
    shared = _prepare_run(output, models, without=_NOT_FOR_GRAPHS)
    check_outputs(dict.fromkeys(expand_home(output).glob("mahalanobis-*.html"), EVALUATION_REPORT), [])
    if not all("=" in text for text in scene or ()):
        raise UsageError("write --scene as LSUN's name and yours, as in tower=skyscraper")
    from whyood.evaluation import scene_pairs

    result = scene_pairs(
        data,
        test=test,
        pairs=pair or "all",
        scenes=dict(text.split("=", 1) for text in scene or ()),
        vocabularies=ablate and list(dict.fromkeys([models.vocabulary or "coco", *ablate])),
        per_class=per_class,
        **graphs.settings(),
        **shared,
    )
    for names, curves in result.mahalanobis.items():
        curves.report(output / (re.sub(r"\W+", "-", " ".join(("mahalanobis", *names))) + ".html"))
    write_outcome(result, output)


def wordnet(
    data: Annotated[str, Argument(metavar="DATA", help="Images labelled by WordNet id or name, as in ImageNet.")],
    hierarchy: Annotated[Path, Option(metavar="FILE", help="wordnet.is_a.txt, or a table of wnid and path_wnids.")],
    ancestor: Annotated[
        list[str] | None, Option(metavar="ID|NAME", help="A group. Repeat for each; by default five broad ones.")
    ] = None,
    class_column: Annotated[
        str | None, Option(metavar="COLUMN", help="Where the ids are, if not in the labels.")
    ] = None,
    per_class: PerClass = None,
    output: Folder = Path("whyood-wordnet"),
    *,
    graphs: Graphs,
    models: Models,
) -> None:
    """Tell broad groups of ImageNet's classes apart by their concept graphs."""
    shared = _prepare_run(output, models, hierarchy, without=_NOT_FOR_GRAPHS) | _drop_unset({"ancestors": ancestor})
    from whyood.evaluation import wordnet

    write_outcome(
        wordnet(data, hierarchy, class_column=class_column, per_class=per_class, **graphs.settings(), **shared), output
    )


def defects(
    data: Annotated[
        list[Path], Argument(metavar="DIR...", help="Products, or data sets of them, as MVTec's or VisA's.")
    ],
    detector: Detectors = None,
    false_alarm: Annotated[float, Option(metavar="RATE", help="The share of good images that may be flagged.")] = 0.05,
    most_normal: Annotated[int | None, Option(min=5, metavar="N", help="Fit on N good images of each product.")] = None,
    resolution: Resolution = None,
    output: Annotated[Path, Option("-o", "--output", metavar="DIR", help="For the results.")] = Path("whyood-defects"),
    seed: Seed = 0,
    *,
    models: Models,
) -> None:
    """Find and locate the defects of each product, from its good images alone."""
    check_folder(output, [*data, *vars(models).values()])
    from whyood.evaluation import defects

    settings: dict[str, Any] = {
        "false_alarm": false_alarm,
        "most_normal": most_normal,
        "resolution": resolution,
        "seed": seed,
    }
    write_outcome(defects(data, detectors=detector, **settings, **models.to_keywords(_NOT_FOR_DEFECTS)), output)


def _prepare_run(output: Path, models: Models, *inputs: Path, without: Collection[str] = ()) -> dict[str, Any]:
    """Check the output folder, and return the keywords that every protocol takes."""
    check_folder(output, [*inputs, *vars(models).values()])
    return {"resume": output / "steps", **models.to_keywords(without)}


def _drop_unset(settings: dict[str, Any]) -> dict[str, Any]:
    """Drop the settings that the user left out, so that the protocol's defaults hold."""
    return {key: value for key, value in settings.items() if value}


add_command(app, openood, "whyood benchmark openood data --id cifar10 --weights resnet18.ckpt")
add_command(app, open_set, "whyood benchmark open-set data --split C-6 --seeds 5")
add_command(app, scene_pairs, "whyood benchmark scene-pairs lsun --pair paper --per-class 1000", omit=_NOT_FOR_GRAPHS)
add_command(app, defects, "whyood benchmark defects mvtec/bottle visa -o results", omit=_NOT_FOR_DEFECTS)
add_command(app, wordnet, "whyood benchmark wordnet imagenet/val --hierarchy wordnet.is_a.txt", omit=_NOT_FOR_GRAPHS)
