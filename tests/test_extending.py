"""A new source format, table format or view of evidence is one entry in a registry."""

from contextlib import contextmanager
from dataclasses import dataclass

from tests import toys
from whyood import Monitor
from whyood.detectors import KNN
from whyood.images import Sample, Source
from whyood.images.readers import dispatch
from whyood.io.write_tables import WRITERS
from whyood.report.sections import Section
from whyood.report.views import VIEWS


def test_a_reader(toy_monitor, tmp_path, monkeypatch):
    def open_kinds(file, groups):
        return Source.of(str(file), [Sample(kind, toys.picture(1, kind)) for kind in file.read_text().split()])

    (tmp_path / "two.kinds").write_text("red odd")
    monkeypatch.setattr(dispatch, "READERS", [*dispatch.READERS, dispatch.Reader(open_kinds, (".kinds",))])
    assert toy_monitor.score(tmp_path / "two.kinds").flagged == ["odd"]


def test_a_writer(toy_monitor, tmp_path, monkeypatch):
    @contextmanager
    def write_paths(stream, schema):
        yield lambda table: stream.write(" ".join(table["path"].to_pylist()).encode())

    monkeypatch.setitem(WRITERS, ".paths", write_paths)
    toy_monitor.score(toys.pictures(2)[0]).save(tmp_path / "two.paths")
    assert (tmp_path / "two.paths").read_text() == "[0] [1]"


@dataclass
class Width:
    kind = "width"
    features: int


class Measuring(KNN):
    def explain(self, signals):
        return Width(signals.features.shape[1])


def test_a_view(normal_folder, new_folder, tmp_path, monkeypatch):
    monkeypatch.setitem(VIEWS, "width", lambda evidence, picture: [Section("Width", f"{evidence.features} wide")])
    monitor = Monitor(toys.classifier(), Measuring(k=5), preprocess=toys.PREPROCESS).fit(normal_folder, unseen=True)
    monitor.score(new_folder).report(tmp_path / "report.html")
    assert "24 wide" in (tmp_path / "report.html").read_text()
