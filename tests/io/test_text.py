"""Names stay text, whatever opens the output."""

import csv
import json
import re
from html.parser import HTMLParser

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import toys
from tests.images.files import encoded
from whyood import Monitor
from whyood.images import Sample, Source
from whyood.io.write_tables import write_table

MARKUP = ['<x-own a="1">', '" onown="1', "' onown='1", "</title></style></textarea><x-own>", "{{7*7}} $\\own{$ &amp;"]
FORMULAS = ["=1+1", "+1+1", "-1+1", "@SUM(1)", "\t=1", "\r=1", "  =1", "＝1"]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.names, self.text, self.frames = set(), "", []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.names |= {tag, *dict(attributes)}
        self.frames += [Page(value) for name, value in attributes if name == "srcdoc"]

    def handle_data(self, data):
        self.text += data


def test_in_pages_and_notebooks(tmp_path):
    name = " ".join(MARKUP)

    def source(images, labels):
        rows = enumerate(zip(images, labels, strict=True))
        return Source.of(name, [Sample(f"{name}{row}", image, name + label) for row, (image, label) in rows])

    options = {"preprocess": toys.PREPROCESS, "probe": True, "false_alarm": 0.1, "context": ["code:epochs=1,traced=0"]}
    monitor = Monitor(toys.classifier(), **options).fit(source(*toys.pictures(45)), unseen=True)
    odd = toys.picture(1, "odd")
    results = monitor.score(source([odd, toys.picture(99), b"words"], "abc"))
    explanation = monitor.explain(source([odd], "a"))
    explanation.save(tmp_path / "why.png")
    for shown in (results, explanation, monitor.explain()):
        outer = Page(shown._repr_html_())
        (page,) = outer.frames
        assert outer.names == {"iframe", "sandbox", "srcdoc", "style"}
        assert "img" in page.names and not {"x-own", "onown"} & page.names
        assert name in page.text


@pytest.mark.parametrize("name", FORMULAS)
def test_a_formula_gets_an_apostrophe_in_csv_alone(tmp_path, name):
    table = pa.table({name: [name, "-1"], "score": [-1.5, float("nan")]})
    for suffix in ("csv", "jsonl"):
        write_table(table, tmp_path / f"a.{suffix}")
    with (tmp_path / "a.csv").open(newline="", encoding="utf-8") as stream:
        assert list(csv.reader(stream)) == [[f"'{name}", "score"], [f"'{name}", "-1.5"], ["-1", "nan"]]
    rows = [json.loads(line) for line in (tmp_path / "a.jsonl").read_text().splitlines()]
    assert rows == [{name: name, "score": -1.5}, {name: "-1", "score": None}]


@given(st.text(',;"\t\r\n =+@aé'))
def test_any_name_is_one_cell_whichever_separator_the_spreadsheet_expects(tmp_path_factory, name):
    file = tmp_path_factory.getbasetemp() / "names.csv"
    write_table(pa.table({"path": [name]}), file)
    for separator in ",;\t":
        with file.open(newline="", encoding="utf-8") as stream:
            _, (cell,) = csv.reader(stream, delimiter=separator)
        assert cell in (name, f"'{name}")
        assert not re.match(r"\s*[=+@]", cell)


def test_a_terminal_is_sent_no_control_characters(whyood, saved, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    for folder in ("\x1b[2J", "\x9b\x07"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "a.png").write_bytes(encoded(toys.picture(1)))
        (tmp_path / folder / "b.png").touch()
    ran = whyood("score", *saved, tmp_path)
    assert "\\x1b[2J" in ran.err and "\\x1b[2J" in ran.out
    assert not re.search("[\x1b\x9b\x07]", ran.out + ran.err)
