"""The page's part on the CODE paper: detection, open sets, perturbations, and its claims."""

import pandas as pd

from benchmarks.papers import papers
from benchmarks.papers.measure import BASELINES, CODE, CODE_VARIANTS, NEWER, PAPER_CODE
from benchmarks.papers.text import beside, claim, rank, table
from whyood.evaluation.perturbations import PERTURBATIONS
from whyood.evaluation.protocols.open_set import SPLITS

SETS = {"mnist": "MNIST", "cifar10": "CIFAR-10", "imagenette": "Imagenette"}
PERTURBED = ("cifar10", "imagenette")
ROWS = {spec: name for name, spec in PAPER_CODE.items()}
FOURTEEN = [*BASELINES, CODE]


def shown(detector):
    return ROWS.get(detector, f"`{detector}`")


def published(figures, detector, otherwise):
    return figures.get(ROWS.get(detector, detector), otherwise)


def aurocs(measured):
    """In points: a row for each detector, with the columns of `papers.TABLE_1_COLUMNS`."""
    columns = {split: measured(split, "summary").set_index("detector")[split] for split in SPLITS}
    for name in SETS:
        summary = measured(name, "summary").set_index("detector")
        columns |= {f"{name} {group}": summary[f"auroc_{group}"] for group in ("near", "far")}
    return 100 * pd.DataFrame(columns)


def compared(measured, detectors, columns, titles):
    ours, rows = aurocs(measured), []
    for name in detectors:
        theirs = dict(zip(papers.TABLE_1_COLUMNS, published(papers.TABLE_1, name, ()), strict=False))
        rows.append([shown(name), *(beside(ours.loc[name, column], theirs.get(column)) for column in columns)])
    return table(["Detector", *titles], rows)


def margin(metrics):
    """Half the width of a typical 95% interval, in points."""
    return f"±{(50 * (metrics.auroc_high - metrics.auroc_low)).median():.1f}"


def network(name, recipe):
    kind = "LeNet" if name == "mnist" else f"ResNet-18 of width {recipe.width}"
    return f"{kind}, {recipe.epochs} epochs"


def detection(size, measured):
    setups = []
    for name, title in SETS.items():
        model = network(name, size.recipes[name]) if name in size.recipes else f"`{size.photo_model}`, linear probe"
        sets = measured(name).groupby("group").ood.unique()
        groups = [", ".join(sets[group]) for group in ("near", "far")]
        setups.append([title, model, *groups, " ".join(measured.notes(name)), margin(measured(name))])
    columns = papers.TABLE_1_COLUMNS[len(SPLITS) :]
    titles = [f"{title} {group}" for title in SETS.values() for group in ("near", "far")]
    return f"""\
## CODE against the baselines

AUROC, as the mean over a group's sets. The paper's figures beside Imagenette are for ImageNet. The rows named CODE
have p patterns a class, start from random kernels as the paper does, and score by its Eq. 7 or by the top class. They
train for 10 epochs without augmentation, where the paper has 30 to 200 with it. `code` is this project's default,
which starts from recurring parts. No detector is tuned.
The paper's `mds` and `gram` rows come from OpenOOD v1, whose code differs from the published methods.

{compared(measured, (*CODE_VARIANTS, *BASELINES, *NEWER), columns, titles)}

{table(["Normal", "Classifier", "Near", "Far", "Images", "95% interval on one set"], setups)}

Imagenette's and Imagewoof's test images are all from ImageNet's validation split, so the backbone never saw them.
Tiny ImageNet is not cleaned of CIFAR-10's classes, as OpenOOD's list is."""


def open_sets(size, measured):
    setups = []
    for name, split in SPLITS.items():
        runs = measured(name)
        first = runs.groupby("seed").first()
        counts = (f"{first[column].mean():,.0f}" for column in ("train_images", "id_images", "ood_images"))
        spread = 100 * runs.groupby("detector").auroc.std().median()
        model = network(split.reference, size.recipes[name])
        setups.append([name, model, len(first), *counts, f"{first.accuracy.mean():.0%}", f"{spread:.1f}"])
    header = ["Split", "Classifier", "Seeds", "Train", "Closed test", "Open test", "Accuracy", "Spread over seeds (SD)"]
    return f"""\
## Open-set recognition

Mean AUROC over the seeds. Each seed draws its own closed classes, which are not OpenOOD's.

{compared(measured, (*CODE_VARIANTS, *BASELINES), SPLITS, SPLITS)}

{table(header, setups)}

C-50 and T-20 have so few images a class that their classifiers learn little. Their columns show that the protocol
runs, and rank nothing."""


def signed_means(measured):
    """Over the sets that each detector was run on."""
    means = [measured(f"perturb-{name}", "summary").set_index("detector").mean_signed_srcc for name in PERTURBED]
    return pd.concat(means, axis=1).mean(axis=1)


def table_3(detector):
    return published(papers.TABLE_3, detector, ((None,) * 5, (None,) * 5, None))


def srcc_cells(runs, detector, theirs=(None,) * 5):
    rows = runs[runs.detector == detector].set_index("perturbation").reindex(PERTURBATIONS).itertuples()
    return [
        beside(row.srcc, paper, 2) + (" ✗" if row.verdict in ("weak", "wrong", "flat") else "")
        for row, paper in zip(rows, theirs, strict=True)
    ]


def perturbations(size, measured):
    titles = [f"{kind.title} {'↑' if kind.expected_sign > 0 else '↓'}" for kind in PERTURBATIONS.values()]
    means = signed_means(measured).sort_values(ascending=False)
    parts = []
    for place, name in enumerate(PERTURBED):
        runs = measured(f"perturb-{name}", "srcc")
        own = measured(f"perturb-{name}", "summary")
        rows = [
            [shown(detector), *srcc_cells(runs, detector, table_3(detector)[place]), beside(mean, None, 2)]
            for detector, mean in zip(own.detector, own.mean_signed_srcc, strict=True)
        ]
        notes = " ".join(measured.notes(f"perturb-{name}"))
        parts.append(f"**{SETS[name]}**, with the classifier above. {notes}")
        parts.append(table(["Detector", *titles, "Signed mean"], rows))
    default = measured("perturb-default", "summary").iloc[0]
    cells = srcc_cells(measured("perturb-default", "srcc"), default.detector)
    parts.append(f"**The default detector** on Imagenette, with DINOv2-small. {measured.notes('perturb-default')[0]}")
    parts.append(
        table(
            ["Detector", *titles, "Signed mean"], [[f"`{default.detector}`", *cells, f"{default.mean_signed_srcc:.2f}"]]
        )
    )
    overall = "; ".join(f"{shown(name)}: {beside(mean, table_3(name)[2], 2)}" for name, mean in means.items())
    tables = "\n\n".join(parts)
    return f"""\
## Perturbations

SRCC between the magnitude and the mean confidence. The arrow is the expected sign, and ✗ marks a weak or wrong
result. On a few hundred images or fewer, neighbouring angles and the strongest blurs can swap places by chance.

{tables}

The signed mean over both sets, where the paper's covers CIFAR-100 as well: {overall}. `odin` was run on
{" and ".join(SETS[name] for name in size.perturbed_odin)} only."""


def claims(measured):
    ours = aurocs(measured)
    groups = {group: [column for column in ours if column.endswith(group)] for group in ("near", "far")}
    groups["open sets"] = ["M-6", "C-6"]
    ranks = {name: rank(ours.loc[FOURTEEN, own].mean(axis=1), CODE) for name, own in groups.items()}
    default = [rank(ours.loc[[*BASELINES, "code"], own].mean(axis=1), "code") for own in groups.values()]
    ours = ours[[column for own in groups.values() for column in own]]
    eq7, top, eq7_six, top_six = (ours.loc[name] for name in PAPER_CODE.values())
    gains, six = pd.concat([eq7 - top, eq7_six - top_six]), eq7_six - eq7
    means = signed_means(measured)[FOURTEEN]
    srccs = pd.concat(measured(f"perturb-{name}", "srcc") for name in PERTURBED)
    noise = srccs.query("detector == 'msp' and perturbation == 'noise'").srcc
    fnrd = srccs.query("detector == 'fnrd' and perturbation in ('blur', 'brightness')").verdict
    return [
        claim(
            "CODE is in the top 8 of 14 methods on near sets, 9 on far sets and 10 on open sets",
            ranks["near"] <= 8 and ranks["far"] <= 9 and ranks["open sets"] <= 10,
            "Ranks by mean AUROC: {near} near, {far} far, {open sets} on M-6 and C-6".format_map(ranks)
            + "; `code` would have {}, {} and {}".format(*default),
        ),
        claim(
            "Weighing all classes (Eq. 7) is never worse than the top class alone (here, by half a point or more)",
            (gains > -0.5).all(),
            f"It is ahead in {(gains > 0).sum()} of {len(gains)} cells, C-50 and T-20 aside; "
            f"the gains run from {gains.min():+.1f} to {gains.max():+.1f} points",
        ),
        claim(
            "Six patterns are not always better than four",
            (six < 0).any(),
            f"Six are behind in {(six < 0).sum()} of {len(six)} cells; the mean change is {six.mean():+.1f} points",
        ),
        claim(
            "CODE follows perturbations best of the 14",
            rank(means, CODE) == 1,
            f"Its signed mean of {means[CODE]:.2f} has rank {rank(means, CODE)}; "
            f"the best other is {shown(means.drop(CODE).idxmax())}, with {means.drop(CODE).max():.2f}",
        ),
        claim(
            "MSP can grow more confident as noise grows",
            (noise > 0).any(),
            "Its SRCC under noise is " + " and ".join(f"{value:+.2f}" for value in noise),
        ),
        claim(
            "FNRD can grow more confident as images blur or darken",
            (fnrd == "wrong").any(),
            f"It goes the wrong way in {(fnrd == 'wrong').sum()} of {len(fnrd)} cells",
        ),
    ]
