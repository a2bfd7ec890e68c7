"""The service's page and the report, in Chromium."""

import shutil

import pytest

from tests import toys
from tests.images.files import encoded, write

pytestmark = pytest.mark.browser

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]
HOSTILE = "<img src=x onerror=document.title='ran'>.png"
ODD = encoded(toys.picture(1, "odd"))
SHOWN = "images => images.length && images.every(image => image.complete && image.naturalWidth)"
DROP = """([name, bytes]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    document.querySelector("#zone").dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
}"""


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with playwright.sync_playwright() as tools:
        yield tools.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def page(browser):
    """A page that must raise no script error, and have nothing blocked by its own security policy."""
    page, faults = browser.new_page(), []
    expect.set_options(timeout=30_000)
    page.on("pageerror", faults.append)
    page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    yield page
    page.close()
    assert faults == []


def test_dropping_and_choosing_images(page, client, monitor):
    page.goto(str(client.base_url))
    page.evaluate(DROP, [HOSTILE, list(ODD)])
    expect(page.locator("article h3")).to_have_text(f"{HOSTILE} unusual")
    expect(page.locator(".reason")).to_have_text(f"{monitor.explain(ODD).reason}.")
    expect(page.get_by_text("Nearest normal images")).to_be_visible()

    normal = min(toys.pictures(6, 300)[0], key=lambda image: monitor.score(image).scores[0])
    chosen = {"fine.png": encoded(normal), HOSTILE: b"words"}
    page.set_input_files("#chooser", [{"name": n, "mimeType": "image/png", "buffer": b} for n, b in chosen.items()])
    expect(page.locator(".note .bad")).to_have_text("No verdict: not an image in a format that can be read.")
    expect(page.locator("#answers h3")).to_have_text(["fine.png normal", HOSTILE, f"{HOSTILE} unusual"])
    assert page.locator("img").evaluate_all(SHOWN)
    assert page.title() != "ran"


def test_the_page_asks_for_the_token(page, start):
    page.goto(str(start(token="0123456789abcdef").base_url))
    page.evaluate(DROP, ["a.png", list(ODD)])
    expect(page.locator(".note .bad")).to_contain_text("token is missing or wrong")
    page.get_by_label("Token").fill("0123456789abcdef")
    page.evaluate(DROP, ["a.png", list(ODD)])
    expect(page.locator("article h3")).to_have_text("a.png unusual")


def test_the_report_asks_for_nothing_and_draws_itself_in_a_notebook(page, monitor, tmp_path):
    results, asked = monitor.score(write(tmp_path, {HOSTILE: ODD, f"bad{HOSTILE}": b""})), []
    results.report(report := tmp_path / "report.html")
    page.on("request", lambda request: asked.append(request.url))
    page.goto(report.as_uri())
    expect(page.locator("h1")).to_have_text("1 of 1 image flagged (100.0%)")
    expect(page.locator("article h3")).to_contain_text(HOSTILE)
    assert page.locator("img").evaluate_all(SHOWN)
    assert [url for url in asked if not url.startswith("data:")] == [report.as_uri()]
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380

    page.goto("about:blank")
    page.set_content(results._repr_html_() + monitor.explain(ODD)._repr_html_())
    for frame in page.locator("iframe").all():
        expect(frame.content_frame.locator("article .badge").first).to_have_text("unusual")
