"""Data sets as they are downloaded, each as a folder, a zip file and a tar file."""

import io
import json
import re
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from torch import nn

from tests.images.files import encoded, groups, plain, read, tar, write
from tests.toys import picture
from whyood import Monitor, WhyoodError
from whyood.images import open_source

FORMS = ["folder", "zip", "zip of its folder", "tar", "tar.gz of its folder"]
MASK = 255


def pack(folder, form, files):
    """Write a data set. A number stands for an image of that grey."""
    files = {name: plain(item) if isinstance(item, int) else item.encode() for name, item in files.items()}
    if form == "folder":
        return write(folder / "set", files)
    suffix, _, wrapped = form.partition(" ")
    files = {f"set/{name}" if wrapped else name: content for name, content in files.items()}
    if suffix != "zip":
        return write(folder, {f"set.{suffix}": tar(files, "w:gz" if wrapped else "w")}) / f"set.{suffix}"
    with zipfile.ZipFile(folder / "set.zip", "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return folder / "set.zip"


@pytest.fixture(params=FORMS)
def make(request, tmp_path):
    return lambda files: pack(tmp_path, request.param, files)


def learn(images, **options):
    """Each image that a fit would get, with its label."""
    rows = read(open_source(images, **options).prepare_for_fitting())
    assert len(dict(rows)) == len(rows)
    return dict(rows)


def follow_advice(images):
    """What is learnt from each path that the refusal of `images` names."""
    with pytest.raises(WhyoodError, match="such as") as refusal:
        learn(images)
    paths = re.findall(r'/[^\s",]+', str(refusal.value).partition("such as")[2])
    return [learn(path) for path in paths]


def number(names):
    return {name: level for level, name in enumerate(names.split(), 1)}


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        ("rooms/a/1.png rooms/b/1.png", ["a", "b"]),
        ("archive/v2/rooms/a/1.png archive/v2/rooms/b/deep/1.png", ["a", "b"]),
        ("preview.png rooms/a/1.png rooms/b/1.png", [None, "a", "b"]),
        ("train/a/images/1.png train/b/images/1.png", ["a", "b"]),
        ("data/good/day1/1.png data/good/day2/1.png", ["good", "good"]),
        ("data/cat/1.png data/cat/more/1.png", ["cat", "cat"]),
        ("train2017/1.png train2017/2.png", [None, None]),
        ("skin_images_part_1/1.png skin_images_part_2/2.png", [None, None]),
        ("cat_images/1.png dog_images/1.png", ["cat_images", "dog_images"]),
        ("bus/1.png car/1.png train/1.png", ["bus", "car", "train"]),
        ("bullet_train/1.png test_tube/1.png", ["bullet_train", "test_tube"]),
        ("mask/1.png no_mask/1.png", ["mask", "no_mask"]),
        ("labels/1.png caps/1.png", ["labels", "caps"]),
        ("a/with_mask.png b/gas_mask.png", ["a", "b"]),
    ],
)
def test_which_folders_are_classes(make, names, labels):
    assert learn(make(number(names))) == dict(enumerate(labels, 1))


@pytest.mark.parametrize(
    ("train", "other"),
    [
        ("train", "val"),
        ("Training", "Testing"),
        ("training_set", "test_set"),
        ("TrainSet", "TestSet"),
        ("train", "test1"),
        ("train", "test_public"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("wrapper/train", "wrapper/valid"),
        ("validation", "test"),
    ],
)
def test_splits_are_scored_together_and_learnt_from_singly(make, train, other):
    source = make(number(f"{train}/a/1.png {train}/b/1.png {other}/a/1.png {other}/b/1.png"))
    assert dict(read(source)) == {1: "a", 2: "b", 3: "a", 4: "b"}
    assert follow_advice(source) == [{1: "a", 2: "b"}]
    with pytest.raises(WhyoodError, match="holds the splits"):
        learn(source, labels="none")


@pytest.mark.parametrize(
    ("images", "others"),
    [
        ("images/train/1.png images/val/1.png", "labels/train/1.txt labels/val/1.txt data.yaml"),
        ("train/images/1.png valid/images/1.png", "train/labels/1.txt valid/labels/1.txt data.yaml README"),
        ("train2017/1.png val2017/1.png", "annotations/instances_val2017.json annotations/panoptic_val2017/1.png"),
        ("leftImg8bit/train/1.png leftImg8bit/val/1.png", "gtFine/train/1.png gtFine/val/1.png"),
    ],
)
def test_detection_sets_have_no_classes(make, images, others):
    source = make(number(images) | {name: MASK if name.endswith("png") else "0" for name in others.split()})
    assert dict(read(source)) == {1: None, 2: None}
    assert follow_advice(source) == [{1: None}]


def test_an_inspection_set_of_one_category(make):
    source = make(number("train/good/0.png test/good/0.png test/crack/0.png") | {"ground_truth/crack/0_mask.png": MASK})
    assert dict(read(source)) == {1: "good", 2: "good", 3: "crack"}
    assert len(open_source(source).skipped) == 1
    assert follow_advice(source) == [{1: "good"}]


@pytest.mark.parametrize(
    ("normal", "unusual", "masks"),
    [
        ("train/good", "test/crack", "ground_truth/crack"),
        ("good", "crack", "mask/crack"),
        ("train/ok", "test/ko", "masks/ko"),
        ("train/good/rgb", "test/hole/rgb", "train/good/gt"),
        ("Data/Images/Normal", "Data/Images/Anomaly", "Data/Masks/Anomaly"),
    ],
)
def test_an_inspection_set_of_many_categories(make, normal, unusual, masks):
    files = number(f"nut/{normal}/0.png pill/{normal}/0.png nut/{unusual}/0.png pill/{unusual}/0.png")
    source = make(files | {f"nut/{masks}/0.png": MASK, f"pill/{masks}/0.png": MASK})
    assert dict(read(source)) == {1: "nut", 2: "pill", 3: "nut", 4: "pill"}
    one, every = follow_advice(source)
    assert (list(one), every) == ([1], {1: "nut", 2: "pill"})


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/1.png", "masks/1.png"),
        ("JPEGImages/1.jpg", "SegmentationClass/1.png"),
        ("train_images/1.png", "train_masks/1.png"),
        ("lung_img/1.png", "lung_mask/1.png"),
        ("frames/1.png", "gt/1.png"),
        ("1.png", "1_mask.png"),
        ("1.jpg", "masks/1.png"),
        ("1_sat.jpg", "1_mask.png"),
        ("Part0.jpg", "Part0_label.bmp"),
        ("0595.PNG", "Label/0595_label.PNG"),
    ],
)
def test_masks_are_left_out(make, image, mask):
    assert list(learn(make({image: 1, mask: MASK}))) == [1]


def test_masks_are_read_where_their_folder_is_named(make):
    source = make({"images/1.png": 1, "masks/1.png": MASK})
    (mask,) = open_source(source).skipped
    assert list(learn(mask.removesuffix("/1.png"))) == list(learn(mask)) == [MASK]


@pytest.mark.parametrize("pattern", ["*", "**/*.png"])
def test_a_pattern_takes_all_splits_and_no_masks(tmp_path, pattern):
    folder = pack(tmp_path, "folder", number("train/a/1.png val/a/1.png") | {"ground_truth/a/1.png": MASK})
    assert list(learn(f"{folder}/{pattern}")) == [1, 2]
    assert len(open_source(f"{folder}/{pattern}").skipped) == 1


CSV = "file_name,label,group\na.png,cat,v1\nx/b.png,dog,v2\n"
JSONL = "".join(json.dumps(row) + "\n" for row in pd.read_csv(io.StringIO(CSV)).to_dict("records"))


@pytest.mark.parametrize("table", [{"metadata.csv": CSV}, {"metadata.jsonl": JSONL}])
def test_metadata_gives_labels_and_groups(make, table):
    source = make({"a.png": 1, "unlisted.png": 2, "x/b.png": 3} | table)
    assert learn(source) == {1: "cat", 2: None, 3: "dog"}
    assert (groups(source), groups(source, "label")) == (["v1", None, "v2"], ["cat", None, "dog"])
    assert groups(source, "none") == [None] * 3
    assert open_source(source).skipped == []
    with pytest.raises(WhyoodError, match="'camera'"):
        groups(source, "camera")


@pytest.mark.parametrize(
    "tables",
    [
        {"train/metadata.csv": "file_name,label\na.png,cat", "test/metadata.csv": "file_name,label\na.png,dog"},
        {"metadata.csv": "file_name,label\ntrain/a.png,cat\ntest/a.png,dog"},
    ],
)
def test_metadata_of_splits(make, tables):
    source = make(number("train/a.png test/a.png") | tables)
    assert dict(read(source)) == {1: "cat", 2: "dog"}
    assert follow_advice(source) == [{1: "cat"}]


@pytest.mark.parametrize("text", ["file_name,text\na/1.png,A cat\nb/1.png,A dog", "camera,lens\nA7,50", ""])
def test_metadata_without_labels_leaves_the_folders_classes(make, text):
    assert learn(make(number("a/1.png b/1.png") | {"metadata.csv": text})) == {1: "a", 2: "b"}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"metadata.csv": "file_name,label\na.png,cat\na.png,dog"}, "line 3: .*a.png is labelled both cat and dog"),
        ({"metadata.jsonl": '{"file_name": "a.png"}\n{"file_name": '}, "metadata.jsonl, line 2 is not JSON"),
        ({"metadata.jsonl": '["a.png"]'}, "line 1 must be an object"),
    ],
)
def test_broken_metadata_stops_only_a_fit_that_needs_it(make, table, message):
    source = make({"a.png": 1} | table)
    assert dict(read(source)) == learn(source, labels="none") == {1: None}
    with pytest.raises(WhyoodError, match=message):
        learn(source)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("train.csv", "image_id,label\n1.jpg,a\n2.jpg,a\n3.png,b\n4.jpg,b"),
        ("trainLabels.csv", "id,label\n1,a\n2,a\n3,b\n4,b"),
        ("train.csv", "id,has_cactus\n1,a\n2,a\n3,b\n4,b"),
        ("labels_train.csv", "id,age,breed\n1,5,a\n2,5,a\n3,5,b\n4,5,b"),
        ("train.csv", "id_code;diagnosis\n1;a\n2;a\n3;b\n4;b"),
    ],
)
def test_a_competitions_table(make, name, text):
    images = number("train_images/1.jpg train_images/2.jpg train_images/3.png train_images/4.jpg test_images/1.jpg")
    source = make(images | {name: text, "train_masks/1.png": MASK, "sample_submission.csv": "id,label\n1,a"})
    assert follow_advice(source) == [{1: "a", 2: "a", 3: "b", 4: "b"}]


def test_tables_that_share_out_one_folder(make):
    source = make(number("images/1.png images/2.png") | {"train.csv": "id,label\n1,a", "test.csv": "id,label\n2,b"})
    assert dict(read(source)) == {1: "a", 2: "b"}
    assert follow_advice(source) == [{1: "a"}]


def test_a_listed_image_that_is_missing_gets_an_error_row(make):
    source = make({"images/1.png": 1, "train.csv": "id,label\n1,a\n2,b", "test.csv": "id,label\n1,a"})
    assert [list(rows) for rows in follow_advice(source)] == [[1, "No such file or directory"]]


def test_a_name_that_fits_two_images_is_refused_and_a_missing_one_gets_a_row(tmp_path):
    tables = {"both.csv": "id,label\n1,a", "one.csv": "id,label\n9,a\n2,b"}
    folder = pack(tmp_path, "folder", number("x/1.png y/1.png y/2.png") | tables)
    assert read(folder / "one.csv") == [("No such file or directory", "a"), (3, "b")]
    with pytest.raises(WhyoodError, match=r"'1' may be x/1\.png, y/1\.png"):
        read(folder / "both.csv")


@pytest.mark.parametrize(("each", "classes"), [(1, 1), (2, 1), (4, 25)])
def test_a_folder_for_each_item_is_no_class(make, each, classes):
    source = make(number(" ".join(f"id{item}/{n}.png" for item in range(25) for n in range(each))))
    assert len(set(learn(source).values())) == classes
    assert len({label for _, label in read(source)}) == 25
    assert None not in learn(source, labels=range(25 * each)).values()


def test_a_folder_that_an_archive_lacks_is_named(make):
    with pytest.raises(WhyoodError, match=r"no (images in|file or folder) .*/nowhere"):
        open_source(f"{make({'a/1.png': 1})}/nowhere")


def test_tables_have_the_same_labels_and_groups_in_every_format(tmp_path):
    folder = pack(tmp_path, "folder", {"a.png": 1, "x/b.png": 2, "list.csv": CSV, "list.jsonl": JSONL})
    frame = pd.read_csv(folder / "list.csv").assign(file_name=[str(folder / "a.png"), str(folder / "x/b.png")])
    frame.to_parquet(folder / "list.parquet")
    for source in (frame, pa.Table.from_pandas(frame), *folder.glob("list.*")):
        assert read(source) == [(1, "cat"), (2, "dog")]
        assert (groups(source), groups(source, "none")) == (["v1", "v2"], [None, None])
        assert groups(source, "folder") == [str(folder), str(folder / "x")]


@pytest.mark.parametrize(
    "names",
    [
        "data/train-00000-of-00002-3f.parquet data/train-00001-of-00002-a1.parquet data/test-00000-of-00001.parquet",
        "train/0000.parquet train/0001.parquet validation/0000.parquet",
        "pets-train-0.tar pets-train-1.tar pets-val-0.tar",
    ],
)
def test_shards_of_several_splits(tmp_path, names):
    for name, level in number(names).items():
        write(tmp_path, {name: tar({"0.png": plain(level)})})
        if name.endswith("parquet"):
            pq.write_table(pa.table({"image": [plain(level)]}), tmp_path / name)
    assert len(read(tmp_path)) == 3
    assert follow_advice(tmp_path) == [{1: None, 2: None}]


def stack(*levels):
    return np.uint8(levels)[:, None, None] * np.ones((5, 6), np.uint8)


@pytest.mark.parametrize("labels", [[7, 8], [[7], [8]], np.eye(9)[7:]])
@pytest.mark.parametrize("names", ["x_{} y_{}", "{}_images {}_labels", "{}X {}Y"])
def test_an_array_for_each_split(tmp_path, names, labels):
    keys = [name.format(split) for split in ("test", "train") for name in names.split()]
    np.savez(tmp_path / "a.npz", **dict(zip(keys, [stack(3), [0], stack(1, 2), labels], strict=True)))
    assert follow_advice(tmp_path / "a.npz") == [{1: "7", 2: "8"}]
    assert read(tmp_path / "a.npz/test") == [(3, "0")]
    with pytest.raises(WhyoodError, match="no array 'val'"):
        read(tmp_path / "a.npz/val")


def test_an_array_of_masks_is_neither_images_nor_labels(tmp_path):
    np.savez(tmp_path / "a.npz", x=stack(1, 2), y=stack(MASK, MASK), group=[5, 6])
    assert (learn(tmp_path / "a.npz"), groups(tmp_path / "a.npz")) == ({1: None, 2: None}, ["5", "6"])


WORDS = st.sampled_from(["cat", "dog", "train", "test", "images", "masks", "good", "v2"])


@seed(0)
@settings(max_examples=40)
@given(st.lists(st.lists(WORDS, max_size=3).map("/".join), min_size=1, max_size=6, unique=True))
def test_any_tree_has_the_same_labels_when_packed_and_loses_no_file(tmp_path_factory, folders):
    files = {f"{folder}/1.png".lstrip("/"): level for level, folder in enumerate(folders)}
    sources = [open_source(pack(tmp_path_factory.mktemp("tree"), form, files)) for form in FORMS[::2]]
    assert all(dict(read(source)) == dict(read(sources[0])) for source in sources)
    assert all(len(list(source)) + len(source.skipped) == len(files) for source in sources)


@seed(0)
@settings(max_examples=25)
@given(st.lists(st.sampled_from(["archive", "rooms", "v2", "train", "images"]), max_size=4), st.sampled_from(FORMS))
def test_wrappers_change_no_label(tmp_path_factory, wrappers, form):
    files = {"/".join([*wrappers, name]): level for name, level in number("a/1.png b/x/1.png b/y/1.png").items()}
    assert learn(pack(tmp_path_factory.mktemp("tree"), form, files)) == {1: "a", 2: "b", 3: "b"}


def test_a_monitor_refuses_to_learn_from_splits_and_scores_them(tmp_path):
    for n in range(48):
        write(tmp_path, {f"{'train' if n < 40 else 'test'}/{'ab'[n % 2]}/{n}.png": encoded(picture(n))})
    model = nn.Sequential(nn.AdaptiveAvgPool2d(4), nn.Flatten())
    monitor = Monitor(model, ["knn:k=3"], preprocess="size=32", cache=False)
    with pytest.raises(WhyoodError, match=f"such as {tmp_path}/train$"):
        monitor.fit(tmp_path, unseen=True)
    with pytest.raises(WhyoodError, match=f"such as {tmp_path}/train$"):
        monitor.fit(tmp_path / "train", calibration=tmp_path)
    assert len(monitor.fit(tmp_path / "train", unseen=True).score(tmp_path)) == 48
    with pytest.raises(WhyoodError, match=f"such as {tmp_path}/train$"):
        monitor.recalibrate(tmp_path)
