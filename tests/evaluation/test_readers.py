import pytest

from tests.evaluation.layouts import picture, write_list, write_lmdb
from whyood.errors import WhyoodError
from whyood.evaluation.protocols.hierarchy import Hierarchy
from whyood.evaluation.protocols.lists import find_data_folder, read_list
from whyood.evaluation.subsets import select_classes, select_evenly
from whyood.images import Sample, Source, decode, open_source

TABLE = """wnid\tname\tpath\tpath_wnids
n00000011\tpoodle\tentity > animal > dog\tn00000001 > n00000002 > n00000003
n00000011\tpoodle\tentity > pet\tn00000001 > n00000005
n00000012\tcrane\tentity > animal\tn00000001 > n00000002
n00000013\tcrane\tentity > made thing\tn00000001 > n00000004
"""


def test_lsun_databases_give_their_images_in_any_encoding(tmp_path):
    images = [picture(1, number) for number in range(3)]
    keys = write_lmdb(tmp_path / "church_outdoor_train_lmdb", images)
    write_lmdb(tmp_path / "tower_val_lmdb", images[:1], "JPEG")
    one, both = open_source(tmp_path / "church_outdoor_train_lmdb"), open_source(tmp_path)
    assert (one.total, [sample.label for sample in both]) == (3, ["church_outdoor"] * 3 + ["tower"])
    read = {sample.path[-40:]: decode(sample.data).image.tobytes() for sample in one}
    assert read == {key: image.tobytes() for key, image in zip(keys, images, strict=True)}
    assert decode(list(both)[-1].data).size == (32, 32)


@pytest.mark.parametrize(("keep", "message"), [(0.6, "cut short"), (0.001, "can't read")])
def test_a_database_whose_download_stopped_is_refused(tmp_path, keep, message):
    write_lmdb(tmp_path / "a_lmdb", [picture(None, number) for number in range(20)])
    file = tmp_path / "a_lmdb/data.mdb"
    file.write_bytes(file.read_bytes()[: int(keep * file.stat().st_size)])
    with pytest.raises(WhyoodError, match=message):
        open_source(file.parent)


def test_a_list_reads_the_same_however_it_was_saved(tmp_path):
    file, folder = write_list(tmp_path, "x/train_x.txt", [0, 1], 2, 0), tmp_path / "images_classic"
    clean = list(read_list(file, folder, 2))
    assert [(sample.data.name, sample.label) for sample in clean[1:3]] == [("0_1.png", "0"), ("1_0.png", "1")]
    file.write_text("\ufeff" + file.read_text().replace("g ", "g\t").replace("/", "\\").replace("\n", " \r\n\r\n"))
    assert list(read_list(file, folder, 2)) == clean
    assert {sample.label for sample in read_list(file, folder)} == {None}


def test_what_a_list_lacks_is_named(tmp_path):
    file, folder = write_list(tmp_path, "x/train_x.txt", [0, 2], 1, 0), tmp_path / "images_classic"
    for attempt, message in [
        (lambda: find_data_folder(folder), "folder benchmark_imglist in .*images_classic"),
        (lambda: read_list(file.with_name("test_x.txt"), folder), "list .*test_x.txt; that folder has train_x.txt"),
        (lambda: read_list(file, tmp_path / "large"), "folder .*large.set 0, whose images .*train_x.txt lists"),
        (lambda: read_list(file, folder, 2), "line 2: expected a class from 0 to 1, not 2"),
        (lambda: select_classes(read_list(file, folder, 3), "012"), "class 1 in .*train_x.txt; it has 0, 2"),
    ]:
        with pytest.raises(WhyoodError, match=message):
            attempt()


def test_subsets():
    source = Source.of("s", [Sample(str(number), b"", label) for number, label in enumerate("aaabbbcccc")])
    assert [sample.path for sample in select_classes(source, "ac", 2)] == ["0", "1", "6", "7"]
    assert [sample.path for sample in select_evenly(source, 3)] == ["0", "3", "6"]
    assert (select_classes(source, "bc").total, select_evenly(source, 99).total) == (7, 10)


def test_a_class_goes_to_its_nearest_ancestor_and_ties_to_the_first(tmp_path):
    (tmp_path / "h.tsv").write_text(TABLE)
    tree = Hierarchy(tmp_path / "h.tsv")
    assert tree.group(["poodle", "n00000012", "n00000013"], ["animal", "Dog"]) == {
        "poodle": "Dog",
        "n00000012": "animal",
    }
    assert [tree.group(["poodle"], order)["poodle"] for order in (["pet", "dog"], ["dog", "pet"])] == ["pet", "dog"]
    assert tree.group(["crane"], ["entity"]) == {"crane": "entity"}
    with pytest.raises(WhyoodError, match="'crane' may be n00000012, n00000013"):
        tree.group(["crane"], ["animal", "made_thing"])
    with pytest.raises(WhyoodError, match=r"expected the ancestor 'plant' in .*h\.tsv"):
        tree.group(["poodle"], ["plant"])


def test_imagenets_own_file_of_links(tmp_path):
    (tmp_path / "wordnet.is_a.txt").write_text("n00000001 n00000002\nn00000002 n00000012\nn00000001 n00000013\n")
    grouped = Hierarchy(tmp_path / "wordnet.is_a.txt").group(["n00000012", "n00000013"], ["n00000001", "n00000002"])
    assert grouped == {"n00000012": "n00000002", "n00000013": "n00000001"}


def test_imagenet_has_118_dogs_among_398_animals(data_root):
    file = data_root / "vocab/imagenet1k_hierarchy_all_paths.tsv"
    wnids = sorted({line[:9] for line in file.read_text().splitlines()[1:]})
    groups = list(Hierarchy(file).group(wnids, ["dog", "animal"]).values())
    assert len(groups) == 398
    assert list(Hierarchy(file).group(wnids, ["dog"]).values()) == ["dog"] * 118
