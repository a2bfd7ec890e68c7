"""The page's part on the Visual Concept Networks paper: its tables, all 45 pairs, and its claims."""

from itertools import product

import pandas as pd

from benchmarks.papers import papers
from benchmarks.papers.text import beside, claim, table
from whyood.evaluation.protocols.scene_pairs import PAPER, PAPER_EMBEDDERS

GROUPS = ("far", "near")
CLASSIFIERS = ("logistic", "boosting")
EMBEDDERS = [*PAPER_EMBEDDERS, "size", "relations"]


def grid(measured, group):
    """One of the paper's two pairs, in points, by embedder and scorer."""
    return 100 * measured(f"{group}-pair").set_index(["embedder", "scorer"]).filter(regex="^(auroc|bal|average|f1)")


def sizes(run):
    return f"{run.images_train[0]:,} training and {run.images_test[0]:,} test images"


def supervised(measured):
    header = ["Embedder"] + [f"{name.title()}, {split}" for name, split in product(CLASSIFIERS, ("train", "test"))]
    header += [f"{name.title()}, test AUROC / AP / F1" for name in CLASSIFIERS]
    parts = []
    for group, pair in zip(GROUPS, PAPER, strict=True):
        ours, rows = grid(measured, group), []
        for embedder in EMBEDDERS:
            own = [ours.loc[embedder, name] for name in CLASSIFIERS]
            hard = [row[f"balanced_accuracy_{split}"] for row, split in product(own, ("train", "test"))]
            theirs = papers.SUPERVISED[group].get(embedder, (None,) * 4)
            soft = [" / ".join(map(beside, row[["auroc_test", "average_precision_test", "f1_test"]])) for row in own]
            rows.append([f"`{embedder}`", *map(beside, hard, theirs, strict=False), *soft])
        parts += [f"**{group.title()}: {pair[0]} against {pair[1]}**, {sizes(measured(f'{group}-pair'))}."]
        parts += [table(header, rows)]
    tables = "\n\n".join(parts)
    return f"""\
## Concept graphs with unusual examples

Objects come from OWL-ViT with COCO's names, where the paper used Detic, and edges are unweighted. The paper's "AUROC"
behaves like the AUROC of hard decisions, which is balanced accuracy, so the first four columns give that. `size` is
the number of concepts alone, and `relations`, this project's default, sees which concepts they are. With a few
hundred test images, a balanced accuracy is good to about ±5 points. The far pair leaves out pictures with white bars,
which would give the rooms away.

An unweighted graph here is a clique of the concepts found, and the paper's embedders don't read their names. So they
can see only how many there are, which is why their rows match that of `size`.

{tables}"""


def zero_shot(measured):
    grids, rows = [grid(measured, group) for group in GROUPS], []
    for embedder in EMBEDDERS:
        svms, gaussians = ([own.loc[embedder, name] for own in grids] for name in ("ocsvm", "mahalanobis"))
        theirs = papers.ONE_CLASS.get(embedder, (None, None))
        hard = [beside(row.balanced_accuracy_test, paper) for row, paper in zip(svms, theirs, strict=True)]
        rows.append([f"`{embedder}`", *hard, *(beside(row.auroc_test) for row in (*svms, *gaussians))])
    kinds = ("SVM balanced accuracy", "SVM AUROC", "Mahalanobis AUROC")
    return f"""\
## Concept graphs from normal images alone

The same two pairs, with a one-class SVM and with the Mahalanobis distance. For the latter the paper gives an AUROC of
{papers.MAHALANOBIS} on the far pair, and doesn't name the embedder. Most churches show no
COCO object, so their graphs are all alike and lie on the SVM's own boundary, which counts as normal.

{table(["Embedder", *(f"{kind}, {group}" for kind, group in product(kinds, GROUPS))], rows)}"""


def ablation(measured):
    return 100 * pd.concat(map(measured, ("vocabularies-paper", "vocabularies"))).pivot_table(
        "balanced_accuracy_test", "vocabulary", ["embedder", "group"], sort=False
    )


def finder(size):
    return f"`{size.quick_finder}`" + (f" at a threshold of {size.quick_threshold}" if size.quick_threshold else "")


def all_pairs(size, measured):
    runs, by_vocabulary = measured("pairs"), ablation(measured)
    columns = list(product(("logistic", "mahalanobis"), ("size", "fgsd", "relations")))
    aurocs = 100 * runs.pivot_table("auroc_test", ["group", "normal", "unusual"], ["scorer", "embedder"], sort=False)
    rows = []
    for group in GROUPS:
        own = aurocs.loc[group, columns]
        rows.append([f"**Mean of {len(own)} {group} pairs**", *(f"**{value:.1f}**" for value in own.mean())])
        rows += [[" against ".join(pair), *map(beside, values)] for pair, values in own.iterrows()]
    vocabularies = [
        [name, *map(beside, own["graph2vec"][list(GROUPS)], papers.VOCABULARIES[name], strict=False)]
        + [beside(own[column]) for column in product(("size", "relations"), GROUPS)]
        for name, own in by_vocabulary.iterrows()
    ]
    header = [f"`{embedder}`, {group}" for embedder, group in product(("graph2vec", "size", "relations"), GROUPS)]
    return f"""\
## All 45 pairs of scenes

Test AUROC on MiniPlaces pictures of 128 pixels, with skyscrapers standing in for towers, and objects from
{finder(size)}, which gives {runs.mean_concepts.mean():.1f} concepts a picture. A pair has {sizes(runs)}, so read the
means: one pair's AUROC is good to about ±{margin(runs.images_test[0] / 2):.0f} points. Logistic regression trains on
both scenes, and Mahalanobis on the first.

{table(["Pair", *(f"{scorer.title()}, `{embedder}`" for scorer, embedder in columns)], rows)}

## Vocabularies

Test balanced accuracy of logistic regression on the same pictures. `graph2vec` is on the paper's two pairs, and is
good to about ±10 points. The others are means over all the far and all the near pairs.

{table(["Vocabulary", *header], vocabularies)}"""


def margin(count):
    """Half a 95% interval, in points, of an AUROC near chance with `count` images a side."""
    return 196 * ((2 * count + 1) / (12 * count**2)) ** 0.5


def groups(size, measured):
    columns, rows = ("accuracy", "auroc", "average_precision", "f1"), []
    for row in measured("wordnet").itertuples():
        theirs = papers.WORDNET[row.scorer, row.split] if row.embedder == "graph2vec" else (None,) * 4
        ours = [100 * getattr(row, column) for column in columns]
        rows.append(
            [f"`{row.embedder}`", row.scorer, f"{row.split} ({row.images})", *map(beside, ours, theirs, strict=False)]
        )
    return f"""\
## WordNet groups

One ImageNet picture a class, with objects from {finder(size)}. {measured.notes("wordnet")[0]}
n00021265 is food. The paper doesn't list its groups. Metrics are one against the rest, weighted by group size; the
classifiers weigh the groups alike, which costs accuracy where one is small.

{table(["Embedder", "Classifier", "Split (images)", "Accuracy", "AUROC", "AP", "F1"], rows)}"""


def claims(measured):
    grids = {group: grid(measured, group) for group in GROUPS}
    hard = pd.concat({group: own.balanced_accuracy_test.unstack() for group, own in grids.items()})
    theirs = hard.loc[:, list(PAPER_EMBEDDERS), :]
    gains = theirs.boosting - theirs.logistic
    best = hard[list(CLASSIFIERS)].max(axis=1).unstack()
    leads = best[["graph2vec", "gl2vec", "fgsd"]].max(axis=1) - best["size"]
    by_group = (
        100 * measured("pairs").query("embedder == 'fgsd' and scorer == 'logistic'").groupby("group").auroc_test.mean()
    )
    by_vocabulary = ablation(measured)["size"]
    spread = (by_vocabulary.max() - by_vocabulary.min()).max()
    svm = hard.ocsvm.unstack()[list(papers.ONE_CLASS)]
    gaussians = grids["far"].auroc_test.unstack().mahalanobis[list(PAPER_EMBEDDERS)]
    trees = 100 * measured("wordnet").query("embedder == 'graph2vec'").set_index(["split", "scorer"]).auroc
    return [
        claim(
            "Far pairs are easier than near ones",
            by_group["far"] > by_group["near"],
            "Over all pairs, `fgsd` (logistic) has {far:.1f} far and {near:.1f} near".format_map(by_group),
        ),
        claim(
            "Boosting beats logistic regression with most embedders",
            (gains > 0).mean() > 0.5,
            f"It is ahead in {(gains > 0).sum()} of {len(gains)} cells; the mean gain is {gains.mean():+.1f} points",
        ),
        claim(
            "Graph2Vec, GL2Vec and FGSD capture structure that the others miss",
            leads.max() > 5,
            "Against `size`, the best of them gains {far:+.1f} points far and {near:+.1f} near".format_map(leads)
            + "; `relations` gains {far:+.1f} and {near:+.1f}".format_map(best["relations"] - best["size"]),
        ),
        claim(
            "The vocabulary matters little (in the paper, within 5 points)",
            spread <= 5,
            f"With `size`, their means over the pairs lie within {spread:.1f} points",
        ),
        claim(
            "With a one-class SVM, FeatherGraph and WaveletCharacteristic excel on the far pair",
            svm.loc["far", ["feather", "wavelet"]].min() > svm.loc["far"].drop(["feather", "wavelet"]).max() + 5,
            "They have {feather:.1f} and {wavelet:.1f}".format_map(svm.loc["far"])
            + f", and the best other has {svm.loc['far'].drop(['feather', 'wavelet']).max():.1f}"
            + "; by AUROC they have {feather:.1f} and {wavelet:.1f}".format_map(
                grids["far"].auroc_test.unstack().ocsvm
            ),
        ),
        claim(
            "With a one-class SVM, the near pair is at chance",
            (svm.loc["near"] - 50).abs().max() <= 5,
            f"The six embedders have from {svm.loc['near'].min():.1f} to {svm.loc['near'].max():.1f}",
        ),
        claim(
            f"The Mahalanobis distance reaches an AUROC of about {papers.MAHALANOBIS} on the far pair",
            gaussians.max() >= papers.MAHALANOBIS - 5,
            f"The eight embedders have from {gaussians.min():.1f} to {gaussians.max():.1f} (`{gaussians.idxmax()}`)",
        ),
        claim(
            "On WordNet groups the forest overfits more than boosting, and tests a little worse",
            trees["train", "forest"] > trees["train", "boosting"]
            and trees["test", "forest"] < trees["test", "boosting"],
            "AUROC of the forest and of boosting: {forest:.1f} and {boosting:.1f} on train".format_map(trees["train"])
            + ", {forest:.1f} and {boosting:.1f} on test".format_map(trees["test"]),
        ),
    ]
