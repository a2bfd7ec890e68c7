import pytest

from whyood import WhyoodError
from whyood.models.loading.class_names import match_labels, read_classes

NAMES = (("tabby cat",), ("dog",), ("émeu",))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.txt", "tabby cat\ndog\némeu\n"),
        ("c.txt", "\ufeff tabby cat\r\n\r\ndog \r\némeu"),
        ("c.txt", "tabby cat, dog, émeu"),
        ("c.txt", "0 tabby cat\n1 dog\n2 émeu"),
        ("c.txt", "1 tabby cat\n2 dog\n3 émeu"),
        ("c.txt", "Classes\ntabby cat\ndog\némeu"),
        ("c.csv", 'tabby cat,\ndog,\n,\n"émeu",\n'),
        ("c.csv", "Exported by: Jo\nName\ntabby cat\ndog\némeu"),
        ("c.csv", "2;émeu\n0;tabby cat\n1;dog"),
        ("c.csv", "My classes;\n;\nIndex;Class Name\n1;dog\n0;tabby cat\n2;émeu"),
        ("c.TSV", "colour\tNAME\ngrey\ttabby cat\nbrown\tdog\n\t\ngrey\témeu"),
        ("c.csv", "id,name\n0.0,tabby\xa0cat\n1.0,dog\n2.0,émeu"),
        ("c.json", '["tabby cat", "dog", "émeu"]'),
        ("c.json", '{"1": "dog", "0": "tabby cat", "2": "émeu"}'),
        ("c.json", '{"dog": 1, "émeu": 2, "tabby cat": 0}'),
    ],
)
def test_class_lists_as_people_save_them(name, text, tmp_path):
    (tmp_path / name).write_bytes(text.encode())
    assert read_classes(tmp_path / name, 3) == NAMES


@pytest.mark.parametrize(
    "names",
    [
        ["2 cent", "1 euro", "4 cent", "3 cent"],
        ["1 star", "2 stars", "3 stars"],
        ["0 defects", "1 defect", "2 defects"],
        ["1:1", "3:2", "2:3"],
        ["label", "cap", "bottle"],
        ["cap", "class", "bottle"],
    ],
)
def test_a_plain_list_is_read_as_typed(names, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "c.txt").write_text("\n".join(names))
    (tmp_path / "headed.txt").write_text("\n".join(["name", *names]))
    assert read_classes("~/c.txt", len(names)) == tuple((name,) for name in names)
    assert read_classes("~/headed.txt", len(names)) == tuple((name,) for name in names)


def test_a_wnid_is_one_more_name():
    assert read_classes(["n01440764 tench, Tinca tinca"], 1) == (("tench", "Tinca tinca", "n01440764"),)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("c.txt", "a\nb", r"2 names \(a, b\), but the model has 3 outputs"),
        ("c.txt", "a\nb\nclass\nc\nd\ne", "has 6 names"),
        ("c.txt", "2 euro\n1 cent\n3 pence", "position or part of its name"),
        ("c.txt", "", "is empty"),
        ("c.csv", "id,name\n0,a\n1,\n2,c", "class 1 has no name"),
        ("c.csv", "id,name\n0,a\nx,b\n2,c", "'x' is not a class's number"),
        ("c.csv", "a,x\nb,y\nc,z", "several columns"),
        ("c.csv", "id,name\n0,a\n0,b\n2,c", "each used once"),
        ("c.csv", "name\na\nb", r"2 names \(a, b\)"),
        ("c.json", "[", "not JSON"),
    ],
)
def test_unusable_lists_name_the_cause(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(WhyoodError, match=message):
        read_classes(tmp_path / name, 3)


def test_labels_match_loosely_but_never_ambiguously():
    names = (("crane", "n1"), ("crane", "n2"), ("English springer", "spaniel"), ("Cardigan",), ("cardigan",))
    labels = ["crane", "n2", "english_springer", "SPANIEL", "cardigan", "CARDIGAN", "zebra"]
    assert match_labels(labels, names) == {"n2": 1, "english_springer": 2, "SPANIEL": 2, "cardigan": 4}
