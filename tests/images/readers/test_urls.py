"""Sources behind fsspec URLs: in memory, on disk, and on a web server that the test starts on loopback."""

import io
import pickle
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.images.files import plain, read, tar, write
from whyood import WhyoodError
from whyood.images import decode, open_source

ROWS = [(1, "cat"), (2, "dog")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("remote")
    write(root / "set", {"cat/a.png": plain(1), "dog/b.png": plain(2), "dog/.c.png": b"", "notes.txt": b""})
    write(root / "shards", {f"{n}.tar": tar({f"{label}/0.png": plain(n)}) for n, label in ROWS})
    (root / "list.csv").write_text("path;label\nset/cat/a.png;cat\nset/dog/b.png;dog\n")
    pq.write_table(pa.table({"image": [plain(1), plain(2)], "label": ["cat", "dog"]}), root / "a.parquet")
    np.savez(root / "a.npz", images=np.uint8([1, 2]).repeat(25).reshape(2, 5, 5), labels=["cat", "dog"])
    return root


@pytest.fixture(scope="module")
def memory(folder):
    fsspec.filesystem("memory").put(str(folder), "/bucket", recursive=True)
    yield "memory://bucket"
    fsspec.filesystem("memory").rm("/bucket", recursive=True)


@pytest.fixture(scope="module")
def web(folder):
    pytest.importorskip("aiohttp")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("name", ["set", "set/", "list.csv", "a.parquet", "a.npz", "shards/{1..2}.tar", "shards/*.tar"])
def test_each_kind_of_source(folder, memory, name):
    assert read(f"{memory}/{name}") == read(f"{folder.as_uri()}/{name}") == ROWS


@pytest.mark.parametrize("name", ["list.csv", "shards/{1..2}.tar", "set/"])
def test_over_http(web, name):
    assert read(f"{web}/{name}") == ROWS


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_a_folder_inside_a_remote_archive(folder, memory, tmp_path, kind):
    fsspec.filesystem("memory").put(shutil.make_archive(tmp_path / "all", kind, folder), f"/bucket/all.{kind}")
    assert read(f"{memory}/all.{kind}/set/dog") == [(2, None)]
    assert sorted(read(f"{memory}/all.{kind}/list.csv")) == ROWS


def test_a_manifest_of_urls_with_one_missing(web, memory, tmp_path):
    (tmp_path / "list.txt").write_text(f"{web}/set/cat/a.png\n{memory}/set/dog/b.png\n{web}/gone.png\nnosuch://a.png\n")
    found = [level for level, _ in read(tmp_path / "list.txt")]
    assert found[:2] == [1, 2]
    assert "404" in found[2]
    assert "Protocol not known" in found[3]


def test_passwords_and_tokens_stay_out_of_names_and_errors(web):
    urls = [f"{web.replace('//', '//jo:hunter2@')}/{name}?Signature=hunter2" for name in ("set/cat/a.png", "gone.png")]
    source = open_source(urls)
    assert read(source)[0] == (1, None)
    assert "hunter2" not in repr((source.name, list(source), read(source)))


def test_a_sample_can_be_sent_to_another_process(memory):
    (sample,) = open_source(f"{memory}/set/dog")
    assert decode(pickle.loads(pickle.dumps(sample)).data).image.getpixel((0, 0)) == (2, 2, 2)


@pytest.mark.parametrize(
    ("url", "message"), [("memory://nowhere", "no file or folder"), ("nosuch://a", "Protocol not known")]
)
def test_mistakes_are_named(url, message):
    with pytest.raises(WhyoodError, match=message):
        open_source(url)


class Bucket(fsspec.AbstractFileSystem):
    """Lists its keys as an object store does, with the empty ones that consoles make for folders."""

    protocol = "bucket"
    keys = dict.fromkeys(["b/", "b/cat/", "b/dog", "b/dog_$folder$", "b/new.v2/", "b/dog/empty.png"], b"")
    keys |= {"b/cat/a.png": plain(1), "b/dog/b": plain(2)}

    def find(self, path, **_):
        return {key: {"name": key, "type": "file", "size": len(content)} for key, content in self.keys.items()}

    def exists(self, path):
        return path in self.keys

    def isdir(self, path):
        return path == "b"

    def _open(self, path, **_):
        return io.BytesIO(self.keys[path])

    def size(self, path):
        return len(self.keys[path])


def test_a_buckets_folder_markers_are_not_images():
    fsspec.register_implementation("bucket", Bucket, clobber=True)
    source = open_source("bucket://b")
    assert (read(source), source.skipped) == ([*ROWS, ("empty file", "dog")], [])
    assert read("bucket://b/cat/*") == [(1, None)]
