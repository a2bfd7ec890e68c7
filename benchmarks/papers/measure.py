"""The runs behind the page. Each takes a `Size` and a folder to resume from, and gives an outcome to save."""

from dataclasses import replace
from functools import partial

from tests.support import data
from whyood import evaluation
from whyood.detectors import DETECTORS
from whyood.evaluation.protocols.open_set import SPLITS
from whyood.evaluation.protocols.openood import PAPER_DETECTORS
from whyood.evaluation.protocols.scene_pairs import INDOOR, OUTDOOR
from whyood.evaluation.subsets import select_classes, select_evenly
from whyood.images import Source, open_source

#: CODE from random kernels, as in the paper, by each row's name on the page.
PAPER_CODE = {
    "CODE, p = 4": "code:start=random",
    "CODE, p = 4, top class": "code:top_class=true,start=random",
    "CODE, p = 6": "code:patterns=6,start=random",
    "CODE, p = 6, top class": "code:patterns=6,top_class=true,start=random",
}
CODE = PAPER_CODE["CODE, p = 4"]
CODE_VARIANTS = (*PAPER_CODE.values(), "code")
BASELINES = tuple(name for name in PAPER_DETECTORS if name != "code")
NEWER = tuple(name for name in DETECTORS if name not in (*PAPER_DETECTORS, "auto", "patch", "vcn", "centroid"))
VOCABULARIES = {
    "COCO": "coco_80.txt",
    "Objects365": "objects365_v2_365.txt",
    "Open Images": "openimages_challenge_500.txt",
    "LVIS": "lvis_v1_1203.txt",
}

FILES = {
    "mnist": "mnist/{}.npz",
    "fashion_mnist": "fashion_mnist/{}.npz",
    "tiny_imagenet": "tiny_imagenet/val.parquet",
    "imagenet": "imagenet_1k_samples/samples.parquet",
}
SMALL_SETS = {
    "mnist": (["fashion_mnist"], ["textures", "cifar10", "tiny_imagenet", "scenes128"]),
    "cifar10": (["cifar100", "tiny_imagenet"], ["mnist", "textures", "scenes128"]),
}


def images(name, split="test", most=None, per_class=None, where=None):
    """Some images of one set; with `where`, only those among them that have that (column, value)."""
    file = FILES.get(name, f"{name}/{{}}.parquet").format(split)
    if where is None:
        return data.images(file, most=most, per_class=per_class)
    source = open_source(data.require_root() / "data" / file, groups=where[0])
    source = select_classes(source, {sample.label for sample in source}, per_class)
    return Source.of(file, [replace(sample, group=None) for sample in source if sample.group == where[1]][:most])


def unseen(name, most):
    """Those from ImageNet's validation split, which no ImageNet classifier was trained on."""
    return images(name, most=most, where=("imagenet_split", "val"))


def classifier(name, size, resume):
    return vars(evaluation.train_classifier(images(name, "train"), name, size.recipes[name], resume=resume))


def small_images(name, size, resume):
    near, far = ({other: images(other, most=size.small_tests[1]) for other in group} for group in SMALL_SETS[name])
    return evaluation.evaluate(
        images(name, "train"),
        images(name, most=size.small_tests[0]),
        near=near,
        far=far,
        detectors=[*BASELINES, *CODE_VARIANTS, *NEWER],
        resume=resume,
        **classifier(name, size, resume),
    )


def imagenette(size, resume):
    normal, near, far = size.photo_tests
    return evaluation.evaluate(
        images("imagenette", "train", per_class=size.photo_train),
        unseen("imagenette", normal),
        near={"imagewoof": unseen("imagewoof", near)},
        far={name: images(name, most=far) for name in ("textures", "flowers")},
        detectors=[*BASELINES, *CODE_VARIANTS, *NEWER],
        model=size.photo_model,
        resume=resume,
    )


def open_set(split, size, resume):
    name = SPLITS[split].reference
    if name == "tin":  # 8 images a class, and no training split
        whole = images("tiny_imagenet")
        train = images("tiny_imagenet", per_class=5)
        used = {sample.path for sample in train}
        test = Source.of(whole.name, [sample for sample in whole if sample.path not in used])
    else:
        train, test = images(name, "train"), images(name)
    return evaluation.open_set(
        train,
        split,
        test=test,
        seeds=size.seeds[split],
        detectors=[*BASELINES, *CODE_VARIANTS],
        most=size.small_tests[1],
        recipe=size.recipes[split],
        resume=resume,
    )


def perturb(name, size, resume):
    detectors = [own for own in (*PAPER_DETECTORS, CODE) if own != "odin" or name in size.perturbed_odin]
    if name == "cifar10":
        train, test = images(name, "train"), images(name, most=size.perturbed[name])
        settings = {"detectors": detectors, **classifier(name, size, resume)}
    else:
        train = images("imagenette", "train", per_class=size.photo_train)
        test = unseen("imagenette", size.perturbed[name])
        settings = {} if name == "default" else {"detectors": detectors, "model": size.photo_model}
    return evaluation.perturb(train, test, resume=resume, **settings)


def scene_pair(normal, size, resume):
    """Many rooms have white bars and almost no church has, so the far pair goes without such pictures."""
    where = ("white_border", "False") if normal == "church_outdoor" else None
    train, test = (
        images("scenes", split, None, count, where)
        for split, count in zip(("train", "test"), size.scenes[normal], strict=True)
    )
    pair = f"{normal}:dining_room"
    return evaluation.scene_pairs(train, test=test, pairs=pair, resume=resume)


def all_pairs(size, resume, **grid):
    labels = [{"tower": "skyscraper"}.get(scene, scene) for scene in OUTDOOR + INDOOR]
    train, test = (
        select_classes(images("scenes128", split), labels, count)
        for split, count in zip(("train", "test"), size.scenes128, strict=True)
    )
    return evaluation.scene_pairs(
        train,
        test=test,
        scenes={"tower": "skyscraper"},
        object_model=size.quick_finder,
        threshold=size.quick_threshold,
        resume=resume,
        **grid,
    )


def vocabularies(size, resume, **grid):
    files = {name: data.require_root() / "vocab" / file for name, file in VOCABULARIES.items()}
    return all_pairs(size, resume, vocabularies=files, scorers=["logistic"], **grid)


def pairs(size, resume):
    return all_pairs(size, resume, embedders=["fgsd", "size", "relations"], scorers=["logistic", "mahalanobis"])


def wordnet(size, resume):
    source = open_source(data.require_root() / "data" / FILES["imagenet"], groups="wnid")
    labelled = Source.of(source.name, [replace(sample, label=sample.group, group=None) for sample in source])
    return evaluation.wordnet(
        select_evenly(labelled, size.imagenet),
        data.require_root() / "vocab/imagenet1k_hierarchy_all_paths.tsv",
        ["animal", "artifact", "n00021265", "natural object"],  # the id is food's, whose name has two meanings
        object_model=size.quick_finder,
        threshold=size.quick_threshold,
        held_out=0.3,
        resume=resume,
    )


RUNS = {
    **{name: partial(small_images, name) for name in SMALL_SETS},
    "imagenette": imagenette,
    **{split: partial(open_set, split) for split in SPLITS},
    **{f"perturb-{name}": partial(perturb, name) for name in ("cifar10", "imagenette", "default")},
    "far-pair": partial(scene_pair, "church_outdoor"),
    "near-pair": partial(scene_pair, "living_room"),
    "vocabularies": partial(vocabularies, embedders=["size", "relations"]),
    "vocabularies-paper": partial(vocabularies, embedders=["graph2vec"], pairs="paper"),
    "pairs": pairs,
    "wordnet": wordnet,
}
