"""Reading from a busy web server, which the tests start on loopback."""

import pickle
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.images.files import plain, read
from whyood import WhyoodError
from whyood.images import decode, open_source, retries


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.times.append(time.monotonic())
        status, wait = self.server.answers.pop(0) if self.server.answers else (200, None)
        self.send_response(status)
        if wait:
            self.send_header("Retry-After", wait)
        self.send_header("Content-Length", str(len(plain(7))))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(plain(7))

    do_HEAD = do_GET


@pytest.fixture
def server(monkeypatch):
    pytest.importorskip("aiohttp")
    monkeypatch.setattr(retries, "FIRST_WAIT", 0.001)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.answers, server.times, server.url = [], [], f"http://127.0.0.1:{server.server_port}/a.png"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("before", [0, 1, 2])
@pytest.mark.parametrize("status", [429, 503])
def test_each_request_of_a_read_is_repeated(server, status, before):
    server.answers = [(200, None)] * before + [(status, "soon")] * 4
    assert read(server.url) == [(7, None)]
    assert not server.answers


@pytest.mark.parametrize("header", [lambda: "1", lambda: formatdate(time.time() + 2, usegmt=True)])
def test_the_wait_that_the_server_asks_for_is_kept(server, header):
    server.answers = [(503, header())]
    assert read(server.url) == [(7, None)]
    assert server.times[1] - server.times[0] > 0.9


@pytest.mark.parametrize(
    ("answer", "tries", "message"),
    [((503, None), 5, "503 to 5 tries"), ((429, "3600"), 1, "wait of 3,600 seconds"), ((404, None), 1, "no file")],
)
def test_tries_are_bounded_and_the_cause_is_named(server, answer, tries, message):
    server.answers = [answer] * 100
    with pytest.raises(WhyoodError, match=message):
        read(server.url)
    assert len(server.times) == tries


def test_a_sample_in_another_process_is_retried_too(server):
    (sample,) = open_source(server.url)
    server.answers = [(503, None)] * 3
    assert decode(pickle.loads(pickle.dumps(sample)).data).image.getpixel((0, 0)) == (7, 7, 7)
