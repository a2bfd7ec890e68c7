import json

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from tests.evaluation.layouts import picture, write_folder, write_list, write_lmdb
from whyood.errors import UsageError, WhyoodError
from whyood.evaluation import Recipe, open_set, openood, scene_pairs, wordnet
from whyood.evaluation.classifiers import SmallResNet18
from whyood.evaluation.protocols.concepts import Finders
from whyood.evaluation.protocols.openood import PAPER_DETECTORS, read_splits
from whyood.evaluation.protocols.scene_pairs import FAR, INDOOR, NEAR, OUTDOOR, PAPER
from whyood.images import Source, open_source
from whyood.models.objects.owl import OwlFinder
from whyood.models.options import ModelOptions


def write_detections(path, concepts):
    """A COCO file that gives each image, by name, one box for each of its concepts."""
    images = [{"id": number, "file_name": name} for number, name in enumerate(concepts)]
    boxes = [
        {"image_id": number, "category_id": concept, "bbox": [concept, 2, 9, 9]}
        for number, own in enumerate(concepts.values())
        for concept in own
    ]
    categories = [{"id": number, "name": f"thing {number}"} for number in range(1, 16)]
    path.write_text(json.dumps({"images": images, "annotations": boxes, "categories": categories}))
    return path


def test_openood_runs_a_checkpoint_on_its_lists(whyood, tmp_path):
    data = tmp_path / "OpenOOD/data"
    write_list(data, "cifar10/train_cifar10.txt", range(10), 7, 0)
    write_list(data, "cifar10/test_cifar10.txt", range(10), 2, 6)  # half of these are training images
    names = ["cifar100", "tin", "mnist", "svhn", "texture", "places365"]
    for number, name in enumerate(names[:-1]):
        write_list(data, f"cifar10/test_{name}.txt", [None], 3, 100 + 3 * number)
    torch.save(SmallResNet18(10, 4).state_dict(), tmp_path / "best.ckpt")
    command = ["benchmark", "openood", data.parent, "--id", "CIFAR-10", "--weights", tmp_path / "best.ckpt"]
    command += ["--width", 4, "-o", tmp_path / "out"]

    status, _, said = whyood(*command)
    assert status == 1 and f"expected the image list {data}/benchmark_imglist/cifar10/test_places365.txt" in said
    write_list(data, "cifar10/test_places365.txt", [None], 3, 200)
    status, _, said = whyood(*command)
    assert status == 0 and "Left out 10 of the images of id" in said
    table = pd.read_csv(tmp_path / "out/metrics.csv")
    assert tuple(table.detector.unique()) == PAPER_DETECTORS
    assert dict(zip(table.ood, table.group, strict=True)) == dict(zip(names, ["near"] * 2 + ["far"] * 4, strict=True))
    assert set(table.id_images) == {10} and (tmp_path / "out/report.html").exists()


def test_openood_names_a_missing_class(tmp_path):
    write_list(tmp_path, "mnist/train_mnist.txt", [0, 1, 2, 3, 4, 5, 6, 8, 9], 1, 0)
    with pytest.raises(WhyoodError, match=r"class 7 in .*train_mnist.txt"):
        openood(tmp_path, "mnist")


def test_imagenets_sets_differ_between_versions(tmp_path):
    for split in ("train", "test"):
        file = write_list(tmp_path, f"imagenet/{split}_imagenet.txt", [0], 1, 0, "images_largescale")
        file.write_text("".join(f"set 0/0_0.png {number}\n" for number in range(1000)))
    for name in ("species", "inaturalist", "openimage_o", "imagenet_o", "ssb_hard", "ninco"):
        write_list(tmp_path, f"imagenet/test_{name}.txt", [None], 1, 1, "images_largescale")
    for name in ("texture", "textures", "mnist"):
        write_list(tmp_path, f"imagenet/test_{name}.txt", [None], 1, 2)
    old, new = (read_splits(tmp_path, "imagenet", version) for version in ("v1", "1.5"))
    assert (len(old.near), list(old.far)) == (4, ["texture", "mnist"])
    assert (list(new.near), list(new.far)) == (["ssb_hard", "ninco"], ["inaturalist", "textures", "openimage_o"])
    assert [sample.label for sample in new.id][::999] == ["n01440764", "n15075141"]
    with pytest.raises(UsageError, match="needs a trained classifier"):
        openood(tmp_path, "imagenet")


def test_open_set_trains_a_classifier_for_each_seeds_lists(whyood, tmp_path):
    for seed, (closed, unknown) in {1: ("mnist_6", "mnist_4"), 2: ("mnist6", "mnist6")}.items():
        write_list(tmp_path, f"osr_mnist6/train/train_{closed}_seed{seed}.txt", range(6), 5, 10 * seed)
        write_list(tmp_path, f"osr_mnist6/test/test_{closed}_id_seed{seed}.txt", range(6), 1, 50)
        write_list(tmp_path, f"osr_mnist6/test/test_{unknown}_ood_seed{seed}.txt", [None], 3 + seed, 60)
    command = ["benchmark", "open-set", tmp_path, "--split", "m6", "--epochs", 2, "--detector", "mds", "-o", tmp_path]
    status, _, said = whyood(*command)
    assert status == 1 and "osr_mnist6/train/train_mnist_6_seed3.txt" in said
    assert whyood(*command, "--seeds", 2)[0] == 0
    table = pd.read_csv(tmp_path / "metrics.csv")
    assert table[["split", "seed", "ood_images"]].values.tolist() == [["M-6", 1, 4], ["M-6", 2, 5]]
    assert pd.read_csv(tmp_path / "summary.csv")["M-6"][0] == pytest.approx(table.auroc.mean())
    assert len(list(tmp_path.glob("steps/classifier*"))) == 2


def test_open_set_draws_classes_from_labelled_images():
    train, test = ([(picture(label, n), label) for label in range(23) for n in own] for own in ([0, 1], [2]))
    result = open_set(train, "T-20", test=test, seeds=1, detectors="msp", recipe=Recipe(1, 2))
    assert result.metrics.loc[0, ["train_images", "id_images", "ood_images"]].tolist() == [40, 20, 3]
    with pytest.raises(WhyoodError, match=r"more than 50 classes for C-50 in .*; it has 23"):
        open_set(train, "C-50", test=test)


def test_the_pairs_are_those_of_table_1():
    assert (len(FAR), len(NEAR), len({frozenset(pair) for pair in FAR + NEAR})) == (21, 24, 45)
    assert PAPER[0] in FAR and PAPER[1] in NEAR


@pytest.fixture(scope="module")
def lsun(tmp_path_factory):
    """Each scene has a concept of its own. Rooms have two more, so only identity tells two rooms apart."""
    root, concepts = tmp_path_factory.mktemp("lsun"), {}
    for number, scene in enumerate(OUTDOOR + INDOOR, 1):
        keys = write_lmdb(root / f"{scene}_train_lmdb", [picture(number, n, 16) for n in range(12)])
        concepts |= dict.fromkeys(keys, [number, 14] + [15] * (scene in INDOOR))
    write_lmdb(root / "tower_val_lmdb", [picture(None, 0)])
    return root, write_detections(root / "objects.json", concepts)


def test_all_scene_pairs_run_from_lsuns_databases(whyood, lsun, tmp_path, monkeypatch):
    command = ["benchmark", "scene-pairs", lsun[0], "--detections", lsun[1], "--per-class", 10, "-o", tmp_path]
    command += ["--embedder", "sf", "--embedder", "counts", "--scorer", "logistic", "--scorer", "mahalanobis"]
    status, printed, _ = whyood(*command)
    assert status == 0
    table = pd.read_csv(tmp_path / "metrics.csv")
    assert len(table) == 45 * 4 and table[["images_train", "images_test"]].drop_duplicates().values.tolist() == [
        [16, 4]
    ]
    found = table.groupby(["embedder", "group"]).auroc_test.mean().to_dict()
    assert found == {("counts", "far"): 1, ("counts", "near"): 1, ("sf", "far"): 1, ("sf", "near"): 0.5}
    assert (tmp_path / "mahalanobis-living_room-dining_room.html").exists()
    monkeypatch.delattr(Finders, "split_graphs")  # a second run finds no objects
    assert whyood(*command)[:2] == (0, printed)


def test_scene_pairs_name_what_is_missing(lsun, folders):
    with pytest.raises(WhyoodError, match=f"expected the database attic_train_lmdb in {lsun[0]}"):
        scene_pairs(lsun[0], pairs="attic:kitchen")
    with pytest.raises(WhyoodError, match=r"class church_outdoor in .*train; it has 0, 1, 2"):
        scene_pairs(folders["train"])
    with pytest.raises(UsageError, match="not 'svm'"):
        scene_pairs(lsun[0], scorers=["svm"])
    with pytest.raises(WhyoodError, match="shares 12 of its 12 images"):
        bridge = list(open_source(lsun[0] / "bridge_train_lmdb")) + list(open_source(lsun[0] / "kitchen_train_lmdb"))
        scene_pairs(lsun[0], test=Source.of("test", bridge), pairs="bridge:kitchen", detections=lsun[1])


@pytest.mark.download
def test_vocabularies_share_one_pass_of_owl_vit(data_root, monkeypatch):
    photos = Source.of(
        "photos", [s for s, _ in zip(open_source(data_root / "data/coco256/test.parquet"), "abc", strict=False)]
    )
    words = {"living": ["person", "dog"], "things": ["chair", "car", "bowl"]}
    finders = Finders(
        ModelOptions(object_model="google/owlvit-base-patch32:side=128,threshold=0.01", cache=False),
        words,
        weighted=False,
    )
    passes, original = [], OwlFinder._forward
    monkeypatch.setattr(
        OwlFinder, "_forward", lambda self, pixels: (passes.append(len(pixels)), original(self, pixels))[1]
    )
    together = list(finders.split_graphs(photos, None, 0.3, 0).values())
    assert sum(passes) == 3 and [sides.train[0].n_concepts for sides in together] == [2, 3]
    finders.names = ["things"]
    alone = finders.split_graphs(photos, None, 0.3, 0)["things"]
    np.testing.assert_allclose(*(sides.train[0].objects["score"][:3] for sides in (alone, together[1])), atol=1e-4)


def test_wordnet_groups_imagenets_folders(whyood, tmp_path):
    parents = {1: 91, 2: 91, 3: 92, 4: 93, 5: 94}
    concepts = {}
    for number, parent in parents.items():
        folder = write_folder(tmp_path / "train", [number], 10) / str(number)
        folder = folder.rename(folder.with_name(f"n{number:08}"))
        concepts |= {f"{folder.name}/{file.name}": [parent - 90, 9] for file in folder.iterdir()}
    links = tmp_path / "wordnet.is_a.txt"
    links.write_text(
        "".join(f"n{parent:08} n{child:08}\n" for child, parent in parents.items()) + "n00000095 n00000006"
    )
    command = ["benchmark", "wordnet", tmp_path / "train", "--hierarchy", links, "-o", tmp_path / "out"]
    command += ["--detections", write_detections(tmp_path / "objects.json", concepts)]
    command += [part for parent in (91, 92, 93) for part in ("--ancestor", f"n{parent:08}")]
    status, _, said = whyood(*command, "--embedder", "counts", "--embedder", "graph2vec")
    assert status == 0 and "n00000091 (20 images)" in said and "under no ancestor: n00000005" in said
    table = pd.read_csv(tmp_path / "out/metrics.csv").set_index(["embedder", "split", "scorer"]).sort_index()
    assert table.loc["counts", "test"][["accuracy", "auroc", "f1", "images"]].values.tolist() == [[1, 1, 1, 8]] * 2
    assert table.loc["graph2vec", "test"].auroc.tolist() == [0.5, 0.5]  # every graph is one edge
    with pytest.raises(WhyoodError, match=r"expected classes under n00000095 in .*train"):
        wordnet(tmp_path / "train", links, ["n00000091", "n00000095"])
    with pytest.raises(WhyoodError, match=r"expected the class 'cat' in .*is_a.txt"):
        wordnet([(Image.new("RGB", (9, 9)), "cat")], links, ["n00000091", "n00000092"])
