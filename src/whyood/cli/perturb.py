"""The `perturb` command."""

from typing import Annotated

from typer import Option

from whyood.cli.evaluate import Folder, Id, Labels, Most, Train, check_folder, write_outcome
from whyood.cli.options import Detectors, Models, Seed


def perturb(
    train: Train,
    id: Id,
    detector: Detectors = None,
    output: Folder = None,
    perturbation: Annotated[
        list[str] | None,
        Option(
            metavar="NAME", help="Only noise, blur, brightness, rotation_forth or rotation_back. Repeat for several."
        ),
    ] = None,
    most: Most = None,
    labels: Labels = "auto",
    seed: Seed = 0,
    *,
    models: Models,
) -> None:
    """Test whether each detector's confidence falls as normal images are degraded. With -o, a rerun resumes."""
    check_folder(output, [train, id, *vars(models).values()])
    from whyood.evaluation import perturb

    resume = output and output / "steps"
    result = perturb(
        train,
        id,
        detectors=detector,
        perturbations=perturbation,
        most=most,
        labels=labels,
        seed=seed,
        resume=resume,
        **models.to_keywords(without=["detections"]),
    )
    write_outcome(result, output)
