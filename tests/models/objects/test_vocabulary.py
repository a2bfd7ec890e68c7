import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from whyood.errors import WhyoodError
from whyood.models.objects import read_vocabulary
from whyood.models.objects.vocabulary import MOST_NAMES

NAMES = ("sofa", "dining table", "label")


def saved(folder, name, text):
    (folder / name).write_bytes(text.encode())
    return folder / name


def test_coco_has_80_names_and_its_own_ids():
    names, ids = read_vocabulary("COCO")
    assert (len(names), names[0], names[-1], ids[0], ids[-1]) == (80, "person", "toothbrush", 1, 90)
    assert read_vocabulary(list(names)).ids == ids


@pytest.mark.parametrize(
    ("file", "count"),
    [("coco_80", 80), ("objects365_v2_365", 365), ("openimages_challenge_500", 500), ("lvis_v1_1203", 1203)],
)
def test_published_lists_are_read_whole(data_root, file, count):
    path = data_root / "vocab" / f"{file}.txt"
    names = read_vocabulary(path).names
    assert len(names) == count
    assert names == tuple(" ".join(line.replace("_", " ").split()) for line in path.read_text().splitlines())


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "sofa\ndining_table\nlabel"),
        ("a.txt", "\ufeffOur words:\r\n# comment\r\n\r\n sofa \r\ndining  table,\r\nlabel\r\n"),
        ("a.txt", "sofa; dining table; label\n"),
        ("a.csv", "sofa\ndining table\nlabel\n"),
        ("a.csv", "Words for the line\n\nName\nsofa\ndining table\nlabel\n"),
        ("a.csv", "Words;;\nID;Class Name;Notes\n1;sofa;\n;;\n2;dining table;long, oak\n3;label;\n"),
        ("a.tsv", "id\tlabel\n1\tsofa\n2\tdining table\n3\tlabel\n"),
        ("a.csv", "/m/02crq1,sofa\n/m/04bcr3,dining table\n/m/0abc,label\n"),
        ("a.csv", "LabelName,DisplayName\n/m/02crq1,sofa\n/m/04bcr3,dining table\n/g/0abc,label\n"),
        ("a.json", json.dumps(NAMES)),
        ("a.JSON", "\ufeff" + json.dumps({"categories": [{"id": 7.0 - n, "name": NAMES[2 - n]} for n in range(3)]})),
    ],
)
def test_every_form_gives_the_same_names(tmp_path, name, text):
    assert read_vocabulary(saved(tmp_path, name, text)).names == NAMES


def test_typed_words_and_lists():
    assert read_vocabulary(" sofa, dining_table,label,").names == read_vocabulary(list(NAMES)).names == NAMES
    assert len(read_vocabulary(", ".join(f"word {n}" for n in range(500))).names) == 500


@given(
    st.lists(st.sampled_from(["sofa", "class", "name", "label", "category", "concepts", "2 seats"]), max_size=6),
    st.sampled_from(["a.txt", "a.csv"]),
)
def test_a_word_that_could_head_a_column_is_a_concept_below_the_first_line(tmp_path_factory, words, name):
    path = saved(tmp_path_factory.getbasetemp(), name, "\n".join(["floor lamp", *words]))
    assert read_vocabulary(path).names == ("floor lamp", *words)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("sofa, class, desk", ("sofa", "class", "desk")),
        ("sofa\n\nclass\ndesk", ("sofa", "class", "desk")),
        ("name\nclass\ndesk", ("class", "desk")),
        ("sofa, couch\nlabel, tag\ndesk, bureau", ("sofa, couch", "label, tag", "desk, bureau")),
    ],
)
def test_text_files_in_the_home_folder_are_read_as_typed(tmp_path, monkeypatch, text, names):
    monkeypatch.setenv("HOME", str(saved(tmp_path, "a.txt", text).parent))
    assert read_vocabulary("~/a.txt").names == names


def test_a_comma_in_a_plain_list_is_part_of_the_name(tmp_path):
    path = saved(tmp_path, "a.txt", "tench, Tinca tinca\ngoldfish, Carassius auratus\nhen\n")
    assert read_vocabulary(path).names == ("tench, Tinca tinca", "goldfish, Carassius auratus", "hen")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "\n# nothing\n", "a.txt is empty"),
        ("a.csv", "id,name\n", "a.csv is empty"),
        ("a.csv", "id,name\n1,sofa\n2,\n", "a.csv, line 3: the column 'name' is empty"),
        ("a.csv", "sofa,big\nchair,small\n", "a.csv, line 1 has several columns"),
        ("a.txt", "1\tsofa\n2\tchair\n", "a.txt, line 1 has several columns"),
        ("a.csv", "label\nsofa\n", "line 1: 'label' may be a heading or a concept"),
        ("a.txt", "class\nsofa\n", "line 1: 'class' may be a heading or a concept"),
        ("a.csv", "/m/01,sofa\n/m/02\n", "a.csv, line 2 has an Open Images id but no name"),
        ("a.txt", "sofa\n\x1b[32mchair\n", "a.txt: entry 2"),
        ("a.json", '{"categories": [\n{"id": 1,}]}', "a.json is not JSON: .* line 2"),
        ("a.json", '{"categories": [{"id": 1, "name": "a"}, {"id": "1", "name": "b"}]}', r"categories\[1\] repeats"),
        ("a.json", '{"images": []}', "no list of `categories`"),
        ("a.json", "[" * 100_000, "can't read"),
    ],
    ids=lambda value: value[:30],
)
def test_a_fault_is_named_with_its_place(tmp_path, name, text, message):
    with pytest.raises(WhyoodError, match=message):
        read_vocabulary(saved(tmp_path, name, text))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([], "empty"),
        (",", "empty"),
        (["a", 3], "entry 2"),
        ("no.txt", "not `coco`"),
        (["a"] * (MOST_NAMES + 1), "most"),
    ],
    ids=range(5),
)
def test_other_faults(source, message):
    with pytest.raises(WhyoodError, match=message):
        read_vocabulary(source)


@given(st.lists(st.sampled_from([*'ab1,;\t"\n\r#: ', "name", "label", "/m/0"])), st.sampled_from(["a.txt", "a.csv"]))
def test_any_text_gives_names_or_one_clear_line(tmp_path_factory, pieces, name):
    try:
        names = read_vocabulary(saved(tmp_path_factory.getbasetemp(), name, "".join(pieces))).names
    except WhyoodError as error:
        assert name in str(error) and "\n" not in str(error)
    else:
        assert names and all(word and word == word.strip() for word in names)
