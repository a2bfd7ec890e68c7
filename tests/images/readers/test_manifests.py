import unicodedata

import pytest

from tests.images.files import groups, plain, read, write
from whyood import WhyoodError

CLEAN = "path,label,group\nimg/a.png,cat,v1\nimg/é.png,cat,v1\nimg/c d.png,dog,v2\n"
MISSING = "No such file or directory"
ROWS = [(1, "cat"), (2, "cat"), (3, "dog")]


@pytest.fixture
def manifest(tmp_path):
    names = ("a.png", "é.png", "c d.png", "x, y.png", "bare")
    write(tmp_path / "img", {name: plain(level) for level, name in enumerate(names, 1)})
    return lambda text, name="list.csv": write(tmp_path, {name: text.encode()}) / name


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\n,,\n\n"),
        "Images\nExported on Monday, by Jo\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("path,label,group", "File Name,CLASS,Group"),
        CLEAN.replace("path", "photo"),
        CLEAN.replace("path,label,group\n", ""),
        CLEAN.replace("path,label,group\n", "Images\n"),
        CLEAN.replace("/", "\\"),
        unicodedata.normalize("NFD", CLEAN),
        CLEAN.replace("é.png,cat,v1", "é.png,Cat ,V1"),
        "image,group,label,filepath\n1,v1,cat,img/a.png\n2,v1,cat,img/é.png\n3,v2,dog,img/c d.png",
    ],
)
def test_as_people_save_it(manifest, text):
    assert read(manifest(text)) == ROWS
    assert groups(manifest(text)) == ["v1", "v1", "v2"]


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("img/a.png\nimg/x, y.png\nimg/bare\n", [(1, None), (4, None), (5, None)]),
        ("My images, from May\nimg/x, y.png\n", [(4, None)]),
        ('path\n"img/x, y.png"\n', [(4, None)]),
        ("path\nimg/a.png\nimg/x, y.png\n", [(1, None), (4, None)]),
        ("img/bare\nimg/a.png\n", [(5, None), (1, None)]),
        ("img/gone\nold scan.xyz\nimg/a.png\n", [(MISSING, None), (MISSING, None), (1, None)]),
        ("gone\na\nc d\n", [(MISSING, None), (1, None), (3, None)]),
        ("path,label\na.png,cat\n", [(1, "cat")]),
        ("path,label\nimg/bare,file\n", [(5, "file")]),
        ("img/a.png 0\nimg/c d.png 17\n", [(1, "0"), (3, "17")]),
        ("img/a.png,file\nimg/é.png,label\n", [(1, "file"), (2, "label")]),
        ("img/a.png,A\nimg/é.png,a\n", [(1, "A"), (2, "a")]),
        ("path,label\nimg/a.png,1.0\nimg/é.png,1\n", [(1, "1"), (2, "1")]),
        (
            "path,label\nimg/a.png,\n,cat\ngone.png,",
            [(1, None), ("the row has no path", "cat"), ("No such file or directory", None)],
        ),
    ],
)
def test_other_shapes(manifest, text, rows):
    assert read(manifest(text, "list.txt")) == rows


def test_choosing_the_groups(manifest, tmp_path):
    file = manifest("path,group,Video ID\nimg/a.png,train,7\n")
    assert [groups(file, by)[0] for by in ("video_id", "folder", "none")] == ["7", str(tmp_path / "img"), None]
    with pytest.raises(WhyoodError, match="no column 'camera'"):
        groups(file, "camera")


def test_paths_may_be_absolute_or_start_from_the_working_folder(manifest, tmp_path, monkeypatch):
    assert read(manifest(CLEAN.replace("img/", f"{tmp_path}/img/"), "lists/a.csv")) == ROWS
    monkeypatch.chdir(tmp_path)
    assert read(manifest(CLEAN, "lists/b.csv")) == ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "lists no images"),
        ("path,label\n", "lists no images"),
        ("size,label\n17,cat\n", "needs one column 'path'; it has size, label"),
        ("photo,width\nimg/a.png,6\n", "line 1: can't tell which column is which"),
        ("cat,img/a.png\ndog,img/é.png\n", "line 1: can't tell which column is which"),
        ("path,label\nimg/x, y.png,cat\n", "line 2: 3 cells under a header of 2"),
        ("path,label\nz.png,cat\n", "not in its folder, below it or in the working folder: z.png"),
    ],
)
def test_what_is_unclear_is_named(manifest, text, message):
    with pytest.raises(WhyoodError, match=message):
        read(manifest(text))
