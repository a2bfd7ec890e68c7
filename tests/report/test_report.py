import numpy as np
import pytest
from PIL import Image

from tests import toys
from whyood import Monitor
from whyood.detectors import Detector
from whyood.report.png import draw_sections
from whyood.report.sections import Section, Tile, TileRow


def test_the_report_shows_each_flagged_image_with_its_reason_and_neighbours(toy_monitor, new_folder, tmp_path):
    results = toy_monitor.score(new_folder)
    results.report(tmp_path / "r.html", most=3)
    page, top = (tmp_path / "r.html").read_text(), results[int(np.argmax(results.scores))]
    cases = page.split("<article")[1:]
    assert len(cases) == 3
    assert all(text in cases[0] for text in (top["path"], top["reason"], "Nearest normal images"))
    assert "p-value 0.0066, beyond all 150 normal images, and " in cases[0]
    assert cases[0].split("</article")[0].count("data:image/") >= 5
    assert all(path in page for path in results.flagged)


def test_a_burst_is_shown_once(toy_monitor):
    noise = np.random.default_rng(0).integers(-1, 2, (6, 40, 40, 3))
    burst = list((np.array(toys.picture(1, "odd")).clip(1, 254) + noise).astype(np.uint8))
    results = toy_monitor.score([*burst, toys.picture(2, "odd"), *toys.pictures(60, 700)[0]])
    shown = {why.path: others for why, others in results.most_unusual() if int(why.path[1:-1]) < 7}
    assert sorted(map(len, shown.values())) == [0, 5]


def test_a_file_that_has_gone_keeps_its_verdict(toy_monitor, tmp_path):
    toys.picture(1, "odd").save(tmp_path / "odd.png")
    results = toy_monitor.score(tmp_path / "odd.png")
    (tmp_path / "odd.png").unlink()
    results.report(tmp_path / "r.html")
    assert results[0]["reason"] in (tmp_path / "r.html").read_text()


def test_the_report_stays_small_for_100_000_results(normal_folder, tmp_path):
    monitor = Monitor(toys.classifier(), "energy", preprocess=toys.PREPROCESS).fit(normal_folder, unseen=True)
    results = monitor.score(logits=np.random.default_rng(0).normal(size=(100_000, 3)))
    results.report(tmp_path / "r.html")
    assert results.summary.flagged > 50_000
    assert (tmp_path / "r.html").stat().st_size < 400_000


@pytest.mark.parametrize("images", [[b"x"], [toys.picture(0)] * 20])
def test_a_report_with_nothing_to_plot_or_no_spread(toy_monitor, images, tmp_path):
    toy_monitor.score(images).report(tmp_path / "r.html")
    assert "images flagged" in (tmp_path / "r.html").read_text()


class Brightest(Detector):
    def _score(self, signals):
        return signals.features.amax(1)

    def explain(self, signals):
        return {"<b>channel</b>": int(signals.features.argmax())}


def test_an_own_detectors_evidence_is_shown_as_text(normal_folder):
    monitor = Monitor(toys.classifier(), Brightest(), preprocess=toys.PREPROCESS).fit(normal_folder, unseen=True)
    assert "&amp;lt;b&amp;gt;channel" in monitor.explain(toys.picture(1, "odd"))._repr_html_()


def test_a_sheet_wraps_tiles_that_dont_fit_on_a_line():
    def red_pixels_and_height(tiles):
        row = TileRow([Tile(Image.new("RGB", (8, 8), "red"))] * tiles)
        sheet = np.array(draw_sections([(Section("Title", rows=[row], side=200), "")]))
        return (sheet == (255, 0, 0)).all(2).sum(), len(sheet)

    (_, one_line), (pixels, two_lines) = red_pixels_and_height(5), red_pixels_and_height(6)
    assert (pixels, two_lines - one_line) == (6 * 200 * 200, 206)
