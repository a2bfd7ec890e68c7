import os
import zipfile

import pytest

from tests.images.files import encoded, groups, plain, read, write
from tests.toys import picture
from whyood import WhyoodError
from whyood.images import open_source


def test_names_labels_and_order(tmp_path):
    names = ["b/Zoé, à 5%.PNG", "a/deep/x y.JPG", "a/1.jpeg", "a b/[1]*.png", "top.png"]
    write(tmp_path, {name: plain(level) for level, name in enumerate(names)})
    assert read(tmp_path) == [(2, "a"), (1, "a"), (3, "a b"), (0, "b"), (4, None)]
    assert groups(tmp_path, "folder")[:2] == [str(tmp_path / "a"), str(tmp_path / "a" / "deep")]
    assert {label for _, label in read(tmp_path, labels="none")} == {None}
    assert read([str(tmp_path / name) for name in names]) == [(level, None) for level in range(5)]


def test_images_are_known_by_content_and_other_files_are_counted(tmp_path):
    images = {"a": plain(1), "b.dat": plain(2), "c.txt": plain(3), "d.jpg": b"words"}
    others = {"clip.mp4": b"\0\0\0\x18ftypmp42" + bytes(40), "cars.txt": b"BMW " * 20, "p.csv": b"P1,P2\n1,2\n"}
    others |= {"shot.NEF": encoded(picture(0), "TIFF"), "README": b""}
    write(tmp_path, images | others)
    os.mkfifo(tmp_path / "pipe")
    assert [level for level, _ in read(tmp_path)] == [1, 2, 3, "not an image in a format that can be read"]
    assert sorted(open_source(tmp_path).skipped) == sorted(str(tmp_path / name) for name in (*others, "pipe"))
    assert read(tmp_path / "c.txt") == [(3, None)]
    assert "raw file" in read(tmp_path / "shot.NEF")[0][0]


def test_clutter_is_neither_read_nor_counted(tmp_path):
    clutter = ["._a.png", ".git/x.png", "__MACOSX/cats/._a.png", "cats/Thumbs.db", ".DS_Store", "@eaDir/a.png"]
    source = open_source(write(tmp_path, dict.fromkeys(["cats/a.png", *clutter], plain(1))))
    assert (source.total, source.skipped) == (1, [])


def test_links_are_followed_and_nothing_is_listed_twice(tmp_path):
    root = write(tmp_path, {"set/run/a.png": plain(1), "away/b.png": plain(2), "beside.png": plain(3)}) / "set"
    links = {"a-latest": "run", "run/loop": "..", "up": "..", "self": "self", "x": "../away", "y": "../away"}
    for name, target in (links | {"gone.png": "nowhere.png"}).items():
        (root / name).symlink_to(target)
    assert read(root) == [("No such file or directory", None), (1, "run"), (2, "x")]


def test_a_pipe_named_as_an_image_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "a.png")
    assert read(tmp_path) == [("not a regular file", None)]


def test_a_name_that_is_not_utf8(tmp_path):
    (sample,) = open_source(write(tmp_path, {os.fsdecode(b"caf\xe9/a.png"): plain(7)}), groups="folder")
    assert (sample.path + sample.label + sample.group).encode().count(b"caf\\udce9") == 3
    assert read(tmp_path)[0][0] == 7


def test_a_zip_file_reads_as_the_folder_in_it(tmp_path):
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
        for level, name in enumerate(["set/cat/a?.png", "set/dog/b.png", "__MACOSX/set/._a.png", "set/notes.txt"]):
            archive.writestr(name, plain(level))
    source = open_source(tmp_path / "set.zip")
    assert read(source) == [(0, "cat"), (1, "dog")]
    assert source.skipped == [f"{tmp_path}/set.zip/set/notes.txt"]


def test_patterns_and_the_home_folder(tmp_path, monkeypatch):
    write(tmp_path, {f"{level:02}.png": plain(level) for level in (8, 9, 10, 20)})
    monkeypatch.setenv("HOME", str(tmp_path))
    assert [level for level, _ in read("~/*0.png")] == [10, 20]
    assert [level for level, _ in read(f"{tmp_path}/{{08..11}}.png")] == [8, 9, 10, "No such file or directory"]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("{}/empty", {}, "no images in .*empty, only 1 other files such as clip.mp4"),
        ("{}/nowhere", {}, "there is no file or folder"),
        ("{}/nowhere.png", {}, "there is no file or folder"),
        ("{}/*.gif", {}, "nothing matches"),
        ("{}/{{0..99999999}}.tar", {}, "must hold from 1 to 1,000,000"),
        ("{}/" + "x" * 300, {}, "too long"),
        ("{}/list.xlsx", {}, "save its list of images as CSV"),
        ("{}/bad.zip", {}, "not a zip file"),
        ("", {}, "is empty"),
        ("{}", {"groups": "video"}, "no column 'video'"),
        ("{}", {"labels": ["a", "b"]}, "there are 2 labels"),
    ],
)
def test_mistakes_are_named(tmp_path, name, options, message):
    write(tmp_path, {"empty/clip.mp4": b"", "a.png": plain(1), "list.xlsx": b"PK", "bad.zip": b"words"})
    with pytest.raises(WhyoodError, match=message):
        open_source(name.format(tmp_path), **options)
