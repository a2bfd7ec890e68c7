"""A kill, Ctrl-C or a full disk during a write harms nothing that was there."""

import os
import resource
import signal
import stat
import subprocess
import sys
from contextlib import contextmanager

import pyarrow as pa
import pytest

from whyood import WhyoodError
from whyood.images import Source, open_source
from whyood.io.atomic import atomic_write
from whyood.io.write_tables import write_table

# The real entry point and its signal handling, around a command that stalls in the middle of a write.
STALLING = """
import sys, time
from whyood import cli
from whyood.io.atomic import atomic_write

@cli.app.command()
def stall(path: str):
    with atomic_write(path) as stream:
        stream.write(b"half" * 100_000)
        print("writing", flush=True)
        for _ in range(600):  # a signal that another thread takes is handled only after a sleep
            time.sleep(0.05)

cli.main()
"""


@contextmanager
def disk_full_after(size):
    """Writes past `size` bytes fail in the kernel, as they do on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize(("sent", "status", "left"), [("SIGINT", 130, 0), ("SIGTERM", 143, 0), ("SIGKILL", -9, 1)])
def test_a_signal_during_a_write(tmp_path, sent, status, left):
    file = tmp_path / "scores.csv"
    file.write_text("earlier")
    with subprocess.Popen(
        [sys.executable, "-c", STALLING, "stall", file],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell's background job ignores it
    ) as process:
        assert process.stdout.readline() == b"writing\n"
        process.send_signal(getattr(signal, sent))
        assert b"Traceback" not in process.communicate(timeout=20)[1]
    assert (process.returncode, file.read_text()) == (status, "earlier")
    assert len(list(tmp_path.glob(".whyood-*.partial"))) == len(list(tmp_path.iterdir())) - 1 == left


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.jsonl", "a.html", "a.png", "a.json", "a.whyood"])
def test_a_full_disk(toy_monitor, new_folder, tmp_path, name):
    file, results = tmp_path / name, toy_monitor.score(new_folder)
    explanation = results.most_unusual()[0][0]
    writers = {".html": lambda file: results.report(file, 0), ".whyood": toy_monitor.save}
    write = writers.get(file.suffix, explanation.save if file.suffix in (".png", ".json") else results.save)
    write(file)
    earlier = file.read_bytes()
    with pytest.raises(WhyoodError, match=f"can't write .*{name}: File too large"), disk_full_after(len(earlier) // 2):
        write(file)
    assert (file.read_bytes(), list(tmp_path.iterdir())) == (earlier, [file])


@pytest.mark.parametrize("output", [(), ("-o", "scores.csv"), ("-o", "scores.parquet")])
def test_an_interrupted_run_leaves_no_table(whyood, saved, new_folder, tmp_path, monkeypatch, output):
    def samples():
        yield from list(open_source(new_folder)) * 4
        raise KeyboardInterrupt

    monkeypatch.setattr("whyood.images.open_source", lambda *_, **__: Source("frames", samples))
    monkeypatch.chdir(tmp_path)
    assert whyood("score", *saved, new_folder, *output)[:2] == (130, "")
    assert not list(tmp_path.iterdir())


def test_a_write_keeps_links_and_permissions(tmp_path):
    file, link = tmp_path / "file", tmp_path / "link"
    file.touch(0o600)
    link.symlink_to(file)
    with atomic_write(link) as stream:
        stream.write(b"new")
    assert (link.is_symlink(), file.read_bytes(), stat.S_IMODE(file.stat().st_mode)) == (True, b"new", 0o600)


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    write_table(pa.table({"a": [1]}), tmp_path / "pipe")
    assert os.read(reader, 100) == b"a\n1\n"
    with pytest.raises(WhyoodError, match="Broken pipe"), atomic_write(tmp_path / "pipe") as stream:
        os.close(reader)
        stream.write(b"more")
