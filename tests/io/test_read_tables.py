import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from whyood.errors import WhyoodError
from whyood.io.read_tables import read_lines, read_records, read_rows, read_text

RECORDS = [{"filename": "a, b.jpg", "label": "cat"}, {"filename": "c.jpg", "label": ""}]


def saved(folder, content):
    path = folder / "sheet.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def records(path):
    return read_records(read_rows(path), ["file_name", "label"], path)


@pytest.mark.parametrize(
    "content",
    [
        'file_name,label\n"a, b.jpg",cat\nc.jpg,\n',
        "\ufeffFile Name;LABEL\r\na, b.jpg;cat\r\n;\r\n\r\nc.jpg;",
        "filename\tlabel\ra, b.jpg\tcat\rc.jpg\r",
        "Label | file-name\ncat | a, b.jpg\n | c.jpg\n",
        'Photos, June;;\nLabel;;\n\nfile_name;label;\n "a, b.jpg" ;cat\u00a0;\nfile_name;label;\nc.jpg;;\n',
        "sep=;\nfile_name;label\na, b.jpg;cat\nc.jpg\n",
    ],
)
def test_every_way_of_saving_gives_the_same_records(tmp_path, content):
    assert [record for _, record in records(saved(tmp_path, content))] == RECORDS


def test_line_numbers_are_those_of_the_file(tmp_path):
    path = saved(tmp_path, '\na,"two\nlines"\n\n b, c\n')
    assert read_rows(path) == [(2, ["a", "two\nlines"]), (5, ["b", "c"])]
    assert read_lines(path) == [(2, 'a,"two'), (3, 'lines"'), (5, "b, c")]
    assert records(path) is None


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("file_name,label\na,cat\nb,c,dog\n", "line 3: 3 cells under a header of 2"),
        ("file_name,Label,label\n", "line 1: two columns are headed 'label'"),
        ('file_name,label\n"a,cat\nb,dog\n', "line 2: .* quotation mark left open"),
        ("label\ncafé".encode("cp1252"), "not UTF-8"),
        ("label\ncat".encode("utf-16-le"), "not UTF-8"),
    ],
)
def test_what_is_ambiguous_is_refused(tmp_path, content, message):
    with pytest.raises(WhyoodError, match=message):
        records(saved(tmp_path, content))


def test_missing_and_oversized_files(tmp_path):
    with pytest.raises(WhyoodError, match="can't read"):
        read_rows(tmp_path / "none.csv")
    with pytest.raises(WhyoodError, match="limit of 1 MiB"):
        read_text(saved(tmp_path, "a" * ((1 << 20) + 1)), 1 << 20)


@given(st.lists(st.lists(st.text('ab ,;"é', min_size=1).map("x{}x".format), min_size=3, max_size=3)), st.data())
def test_what_csv_writes_is_read_back(tmp_path_factory, rows, data):
    rows = [["one", "two", "three"], *rows]
    text = io.StringIO()
    csv.writer(text, delimiter=data.draw(st.sampled_from(",;\t|"))).writerows(rows)
    assert [cells for _, cells in read_rows(saved(tmp_path_factory.getbasetemp(), text.getvalue()))] == rows
