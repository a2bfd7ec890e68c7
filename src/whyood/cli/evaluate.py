"""The `evaluate` command, and how any measuring command writes its results."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from whyood.cli.messages import print_message, print_result
from whyood.cli.options import Detectors, Models, Seed
from whyood.cli.output import SOME_UNREADABLE
from whyood.cli.overwriting import EVALUATION_REPORT, check_outputs, match_start
from whyood.errors import UsageError, join_first
from whyood.io.atomic import expand_home

if TYPE_CHECKING:
    from whyood.evaluation.outcome import Outcome

Train = Annotated[str, Option(metavar="SRC", help="Normal images to fit on.")]
Id = Annotated[str, Option("--id", metavar="SRC", help="Other normal images, to test on.")]
Labels = Annotated[str, Option(metavar="auto|none", help="Whether the training images' labels are classes.")]
Folder = Annotated[Path | None, Option("-o", "--output", metavar="DIR", help="Write the tables and the report there.")]
Most = Annotated[int | None, Option(min=1, metavar="N", help="Use at most N images of each test set.")]

_SET = "[NAME=]SRC"
_HEADERS = {
    "metrics.csv": rb"detector,(ood|split),|normal,unusual,group,|embedder,scorer,",
    "summary.csv": rb"detector,(auroc,auroc_low|mean_signed_srcc|[A-Z]-\d+),|(group,vocabulary,)?embedder,scorer,"
    rb"|product,image_auroc,",
    "images.csv": rb"product,path,defect,",
    "scores.csv": rb"set,path,score_",
    "costs.csv": rb"detector,needs,fit_seconds,",
    "kept.csv": rb"detector,set,images,of_all,",
    "risk_coverage.csv": rb"detector,set,coverage,risk\n",
    "errors.csv": rb"path,error\n",
    "srcc.csv": rb"detector,perturbation,srcc,",
    "curves.csv": rb"detector,perturbation,magnitude,",
}
_FILES = {name: match_start("a table of an evaluation", header) for name, header in _HEADERS.items()}
_FILES["report.html"] = EVALUATION_REPORT
# The rest is in the files.
_UNPRINTED = ["aupr_in", "aupr_out", "auroc_high", "f1", "balanced_accuracy", "uses_ood"]


def evaluate(
    train: Train,
    id: Id,
    ood: Annotated[list[str] | None, Option(metavar=_SET, help="Unusual images. Repeat for several sets.")] = None,
    more: Annotated[list[str] | None, Argument(metavar="SRC", help="More sets, as in --ood a b c.")] = None,
    near: Annotated[list[str] | None, Option(metavar=_SET, help="As --ood, for the group `near`.")] = None,
    far: Annotated[list[str] | None, Option(metavar=_SET, help="As --ood, for the group `far`.")] = None,
    detector: Detectors = None,
    output: Folder = None,
    examples: Annotated[
        str | None, Option(metavar="SRC", help="Other unusual images, for a detector that learns from some.")
    ] = None,
    drop_shared: Annotated[
        bool, Option("--drop-shared", help="Leave out test images that another split has, in place of refusing.")
    ] = False,
    labels: Labels = "auto",
    seed: Seed = 0,
    *,
    models: Models,
) -> None:
    """Rank detectors by how well they tell your unusual images from your normal ones."""
    given = {group: texts for group, texts in {"ood": ood, "near": near, "far": far}.items() if texts}
    if more:  # as in --ood a b c
        if len(given) != 1:
            raise UsageError(f"put --ood, --near or --far before {more[0]}")
        given = {group: [*texts, *more] for group, texts in given.items()}
    sets = _name_sets(given)
    sources = [path for group in sets.values() for path in group.values()]
    check_folder(output, [train, id, examples, *sources, *vars(models).values()])
    from whyood.evaluation import evaluate

    settings: dict[str, Any] = {"detectors": detector, "examples": examples, "drop_shared": drop_shared, "seed": seed}
    settings.update(sets, labels=labels)
    write_outcome(evaluate(train, id, **settings, **vars(models)), output)


def _name_sets(given: dict[str, list[str]]) -> dict[str, dict[str, str]]:
    """Each group's sets by name."""
    from whyood.evaluation.comparison import make_default_names

    parsed = [(group, *_split_name(text)) for group, texts in given.items() for text in texts]
    defaults = iter(make_default_names([path for _, name, path in parsed if not name]))
    sets: dict[str, dict[str, str]] = {group: {} for group in given}
    for group, name, path in parsed:
        name = name or next(defaults)
        if name in sets[group] or not path:
            raise UsageError(f"give the set {name!r} once, as NAME=SRC")
        sets[group][name] = path
    return sets


def _split_name(text: str) -> tuple[str, str]:
    """Split NAME=SRC. A path that exists and a URL have no name, even with an equals sign in them."""
    name, equals, source = text.partition("=")
    return (name, source) if equals and "://" not in name and not expand_home(text).exists() else ("", text)


def check_folder(folder: Path | None, inputs: Iterable[Any]) -> None:
    """Refuse an output folder whose files can't be written, or would replace an input."""
    if folder is not None:
        check_outputs({folder / name: kind for name, kind in _FILES.items()}, inputs)


def write_outcome(outcome: Outcome, folder: Path | None) -> None:
    """Write the tables and the report, and print the main table."""
    if folder is not None:
        outcome.save(folder)
        if hasattr(outcome, "report"):
            outcome.report(folder / "report.html")
    table = outcome.summary.copy()
    if "auroc_low" in table:
        table["auroc_low"] = table.auroc_low.combine(table.auroc_high, "{:.3f}-{:.3f}".format)
        table = table.drop(columns=_UNPRINTED).rename(columns={"auroc_low": "interval"})
    print_result(table.to_string(index=False, float_format="{:.3f}".format, na_rep="-"))
    for note in outcome.notes:
        print_message(note, one_line=True)
    if outcome.failures:
        print_message(
            f"Not counted: {join_first(f'{path} ({error})' for path, error in outcome.failures)}", one_line=True
        )
    print_message("Add -o DIR for every table and a report." if folder is None else f"Saved in {folder}")
    if outcome.failures:
        raise Exit(SOME_UNREADABLE)
