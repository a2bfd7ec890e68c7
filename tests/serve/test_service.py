import asyncio
import base64
import io
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from fastapi import HTTPException, Request
from hypothesis import given
from hypothesis import strategies as st

from tests import toys
from tests.images.files import encoded, png
from whyood import WhyoodError
from whyood.extraction.cache import count_entries
from whyood.results.table import COLUMNS
from whyood.serve import Limits, create_app
from whyood.serve.app import Verdict
from whyood.serve.uploads import read_uploads

IMAGES = [encoded(image) for image in toys.pictures(12, 300, (*toys.CLASSES, "odd"))[0]]
ODD = IMAGES[3]
TOKEN = "0123456789abcdef"
FORM = {"Content-Type": "multipart/form-data; boundary=b"}
PART = b'--b\r\nContent-Disposition: form-data; name="images"; filename="a.png"\r\n\r\n'


def files(images):
    return [("images", (f"é {number}.png", image)) for number, image in enumerate(images)]


def metric(client, name):
    return float(re.search(rf"^whyood_{re.escape(name)} (\S+)$", client.get("/metrics").text, re.MULTILINE)[1])


def wait_for_queue(client, images):
    deadline = time.monotonic() + 30
    while metric(client, "queue_images") != images:
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def stall(monitor, monkeypatch):
    """Call it to keep the model busy until the event that it returns is set. The image named "poison" raises."""
    score, go = monitor.score, threading.Event()

    def held(source, **options):
        assert go.wait(30)
        if any(sample.path == "poison" for sample in source):
            raise WhyoodError("poisoned")
        return score(source, **options)

    yield lambda: monkeypatch.setattr(monitor, "score", held) or go
    go.set()


def test_answers_are_the_librarys(client, monitor):
    expected = monitor.score(IMAGES)
    rows = client.post("/score", files=files(IMAGES), data={"note": "ignored"}).json()["results"]
    assert [row["path"] for row in rows] == [f"é {number}.png" for number in range(12)]
    assert [row["scores"]["auto"] for row in rows] == pytest.approx(expected.scores, abs=1e-4)
    for name in ("p_value", "is_ood", "predicted_class", "reason", "error"):
        assert [row[name] for row in rows] == [row[name] for row in expected]
    for body in (ODD, iter([ODD[:50], ODD[50:]])):
        (alone,) = client.post("/score", content=body).json()["results"]
        assert (alone["is_ood"], alone["score"]) == (True, pytest.approx(rows[3]["score"], abs=1e-3))
    assert set(alone) == set(client.get("/openapi.json").json()["components"]["schemas"]["Verdict"]["properties"])


def test_explanations_and_facts(client, monitor):
    why = client.post("/explain", content=ODD).json()
    assert (why["is_ood"], why["reason"]) == (True, monitor.explain(ODD).reason)
    assert base64.b64decode(why["neighbours"][0]["thumbnail"]).startswith(b"\xff\xd8")
    assert "Nearest normal images" in client.post("/explain?format=html", content=ODD).text
    assert client.get("/monitor").json() == monitor.facts_


def test_an_unreadable_image_among_others_has_an_error_and_no_verdict(client):
    response = client.post("/score", files=files([ODD[:60], ODD]))
    bad, good = response.json()["results"]
    assert (response.status_code, bad["is_ood"], bad["score"], good["is_ood"]) == (200, None, None, True)
    assert "truncated" in bad["error"]


@pytest.mark.parametrize("route", ["/score", "/explain"])
@pytest.mark.parametrize(
    ("request_", "status", "message"),
    [
        ({}, 400, "no image"),
        ({"content": b"words"}, 422, "not an image"),
        ({"content": png(60_000, 60_000, 8, 2, b"")}, 422, "limit"),
        ({"files": files([b""])}, 422, "empty file"),
        ({"files": files([b"x"] * 65)}, 413, "at most 64 images"),
        ({"content": PART + ODD, "headers": FORM}, 400, "cut short"),
        ({"content": b"--b\r\n\0\0", "headers": FORM}, 400, "damaged"),
        ({"content": b"--b\r\nA: b\r\n\r\nx\r\n" * 2000, "headers": FORM}, 413, "parts"),
        ({"content": ODD, "headers": {"Content-Type": "multipart/form-data"}}, 400, "no boundary"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_upload_is_refused_and_the_service_carries_on(client, route, request_, status, message):
    response = client.post(route, **request_)
    assert response.status_code == status
    assert message in response.json()["detail"]
    assert client.post("/score", content=ODD).status_code == 200
    assert metric(client, "queue_images") == 0


@given(st.integers(0, len(PART) + 40), st.binary(max_size=6), st.integers(0, 4))
def test_no_altered_form_is_a_server_error(client, place, added, removed):
    body = PART + ODD + b"\r\n--b--\r\n"
    response = client.post("/score", content=body[:place] + added + body[place + removed :], headers=FORM)
    assert response.status_code in (200, 400, 422)


def test_a_path_or_url_that_a_client_names_is_never_read(client, tmp_path):
    (file := tmp_path / "odd.png").write_bytes(ODD)
    for name in (str(file), file.as_uri()):
        ways = [{"content": name}, {"json": {"path": name, "url": name}}, {"params": {"path": name}}]
        ways += [{"files": {"images": (None, name)}}, {"files": {"images": (name, b"")}}]
        assert {client.post(route, **way).status_code for way in ways for route in ("/score", "/explain")} == {400, 422}


def test_uploads_never_reach_the_disk(client, toy_monitor, monkeypatch):
    for maker in ("TemporaryFile", "NamedTemporaryFile", "mkstemp", "mkdtemp"):
        monkeypatch.setattr(tempfile, maker, None)
    before = count_entries()
    fresh = [encoded(toys.picture(9000 + number)) + bytes(2_000_000) for number in range(10)]
    assert client.post("/score", files=files(fresh)).status_code == 200
    assert client.post("/explain", files=files(fresh[:1])).headers["Cache-Control"] == "no-store"
    assert count_entries() == before
    with pytest.raises(WhyoodError, match="cache=False"):
        create_app(toy_monitor)


def test_waiting_requests_share_a_batch_and_a_full_queue_answers_503(start, stall, monitor):
    client, expected = start(limits=Limits(queue=12)), monitor.score(IMAGES).scores
    go = stall()
    with ThreadPoolExecutor(12) as pool:
        responses = pool.map(lambda image: client.post("/score", content=image), IMAGES)
        wait_for_queue(client, 12)
        refused = client.post("/score", content=ODD)
        assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
        assert client.get("/health").json() == {"status": "ok"}
        go.set()
        assert [response.json()["results"][0]["score"] for response in responses] == pytest.approx(expected, abs=1e-3)
    assert metric(client, "batch_images_sum") == 12
    assert metric(client, "batch_images_count") <= 3
    assert client.post("/score", content=ODD).status_code == 200


def test_one_requests_failure_is_not_anothers(start, stall):
    client, go, sent = start(), stall(), []
    with ThreadPoolExecutor(4) as pool:
        for name in ("first", "a", "poison", "b"):
            sent.append(pool.submit(client.post, "/score", files={"images": (name, ODD)}))
            wait_for_queue(client, len(sent))
        go.set()
    assert [response.result().status_code for response in sent] == [200, 200, 500, 200]


def test_limits_on_bytes_and_time(start):
    client = start(limits=Limits(request_bytes=5000, queue_bytes=6000, upload_seconds=0.5))
    assert [client.post("/score", content=body).status_code for body in (bytes(5001), iter([bytes(3000)] * 2))] == [
        413
    ] * 2

    def begun(length, sent):
        connection = socket.create_connection(("127.0.0.1", client.base_url.port), timeout=30)
        connection.sendall(
            b"POST /score HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % length + bytes(sent)
        )
        return connection

    with begun(10**12, 0) as huge, begun(5000, 4000) as one, begun(5000, 4000) as other:
        assert huge.recv(12).endswith(b"413")
        assert {one.recv(12)[-3:], other.recv(12)[-3:]} == {b"408", b"503"}
    begun(5000, 10).close()
    wait_for_queue(client, 0)
    assert client.post("/score", content=ODD).status_code == 200


def test_metrics(start, monitor):
    client, flagged = start(), len(monitor.score(IMAGES).flagged)
    client.post("/score", files=files([*IMAGES, b"words"]))
    client.get("/made-up")
    assert metric(client, "alarm_rate") == flagged / 12 >= 0.25
    assert metric(client, "false_alarm_rate") == 0.05
    counts = [metric(client, f'images_total{{verdict="{verdict}"}}') for verdict in ("unusual", "normal", "error")]
    assert counts == [flagged, 12 - flagged, 1]
    assert metric(client, 'requests_total{route="/score",status="200"}') == 1
    assert metric(client, 'requests_total{route="other",status="404"}') == 1


def test_a_token_guards_all_that_tells_of_the_monitor(start):
    client = start(token=TOKEN)
    for method, route in (("POST", "/score"), ("POST", "/explain"), ("GET", "/metrics"), ("GET", "/monitor")):
        for given_, status in (
            ("", 401),
            (f"Bearer {TOKEN[:-1]}", 401),
            ("Bearer é".encode(), 401),
            (f"Bearer {TOKEN}", 200),
        ):
            headers = {"Authorization": given_, "Host": "guard.test"}
            assert client.request(method, route, content=ODD, headers=headers).status_code == status
    assert [client.get(route).status_code for route in ("/", "/health")] == [200, 200]
    assert client.get("/openapi.json").json()["paths"]["/score"]["post"]["security"] == [{"HTTPBearer": []}]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "other.test"}, 403),
        ({"Origin": "http://other.test"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_without_a_token_other_sites_pages_are_refused(client, headers, status):
    assert client.post("/score", content=ODD, headers=headers).status_code == status


def test_the_command_refuses_before_it_loads(whyood, client, tmp_path, monkeypatch):
    monkeypatch.delenv("WHYOOD_TOKEN", raising=False)
    taken = whyood("serve", "none.whyood", "--port", client.base_url.port)
    assert taken.status == 1 and "can't listen on 127.0.0.1" in taken.err
    monkeypatch.setattr(socket, "create_server", None)
    (tmp_path / "token").write_text("short\n")
    for options, message in (
        (("--host", "0.0.0.0"), "needs a token"),
        (("--token-file", tmp_path / "token"), "16 char"),
    ):
        ran = whyood("serve", "none.whyood", *options)
        assert ran.status == 2 and message in ran.err


def test_the_command_serves_until_it_is_told_to_stop(saved, tmp_path):
    command = [sys.executable, "-m", "whyood", "serve", saved, "--model", "tests.toys:Net", "--port", "0"]
    settings = {"WHYOOD_TOKEN": TOKEN, "WHYOOD_CACHE": str(tmp_path)}
    with subprocess.Popen(command, env=os.environ | settings, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+/", process.stderr.readline())[0]
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
                assert client.post("/score", content=ODD).status_code == 401
                response = client.post("/score", files=files(IMAGES), headers={"Authorization": f"Bearer {TOKEN}"})
            assert response.json()["results"][3]["is_ood"]
        finally:
            process.send_signal(signal.SIGTERM)
        assert process.communicate(timeout=30)[1] == ""
    assert (process.returncode, list(tmp_path.iterdir())) == (143, [])


def test_a_verdict_has_the_columns_of_the_table():
    assert list(Verdict.model_fields) == [*COLUMNS, "scores", "regions"]


def test_every_image_of_a_form_gets_an_answer_with_or_without_a_name(client):
    headers = [
        b"name=\"a\"; filename*=utf-8''%C3%A9.png",
        b'name="b"',
        b'name="c"\r\nContent-Type: image/png',
        b'name="d"',
    ]
    contents = [ODD, ODD, b"", b"a note"]
    parts = [
        b"--b\r\nContent-Disposition: form-data; %s\r\n\r\n%s\r\n" % pair
        for pair in zip(headers, contents, strict=True)
    ]
    rows = client.post("/score", content=b"".join(parts) + b"--b--\r\n", headers=FORM).json()["results"]
    assert [(row["path"], row["is_ood"]) for row in rows] == [("é.png", True), ("[1]", True), ("[2]", None)]


def test_an_upload_that_a_shutdown_cuts_off_gets_503():
    async def cut_off():
        upload = asyncio.create_task(
            read_uploads(Request({"type": "http", "headers": []}, asyncio.Event().wait), Limits(), max)
        )
        await asyncio.sleep(0)
        upload.cancel()
        await upload

    with ThreadPoolExecutor(1) as pool, pytest.raises(HTTPException, match="503"):
        pool.submit(asyncio.run, cut_off()).result()


def test_each_image_gets_its_own_regions():
    from fastapi.testclient import TestClient

    from tests.monitor.test_regions import draw_boards, fit, mark
    from whyood.serve import create_app

    monitor, (board,) = fit(cache=False), draw_boards(1, seed=1)[0]
    images, files = [board, mark(board, 150, 70), mark(board, 60, 10)], []
    for image in images:
        image.save(file := io.BytesIO(), "PNG")
        files.append(("images", ("board.png", file.getvalue())))
    with TestClient(create_app(monitor), "http://127.0.0.1", client=("127.0.0.1", 1)) as client:
        answers = client.post("/score", files=files).json()["results"]
    found = [[row, f"[{row}]", *box.values()] for row, answer in enumerate(answers) for box in answer["regions"]]
    assert found == [list(vars(box).values()) for box in monitor.score(images).regions]
    assert {box[0] for box in found} == {1, 2}
