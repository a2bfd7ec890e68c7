import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

from tests import toys
from tests.monitor.test_regions import draw_boards
from whyood import WhyoodError
from whyood.evaluation import defects
from whyood.evaluation.pixel_metrics import PixelCounts

TOY = ("--model", "tests.toys:features_only", "--preprocess", toys.PREPROCESS, "--resolution", "64")


def test_aupro_weighs_each_defect_alike():
    """A defect of 1 pixel is found at once, and one of 9 only past 10% of the 90 normal pixels."""
    heat, mask, counts = np.zeros((10, 10), np.float32), np.zeros((10, 10), bool), PixelCounts()
    mask[0, 0] = mask[4:7, 4:7] = True
    heat[0, 0], heat[9, :9], heat[4:7, 4:7] = 3, 2, 1
    counts.add(heat, mask)
    assert counts.compute_aupro() == pytest.approx((0.1 * 0.5 + 0.2 * 1) / 0.3)
    assert counts.compute_auroc() == pytest.approx(0.1 * 1 + 0.9 * 0.9)
    assert np.isnan(PixelCounts().compute_aupro())


def test_pixel_auroc_is_that_of_scikit_learn():
    random, counts = np.random.default_rng(0), PixelCounts()
    masks = random.random((5, 30, 40)) < 0.1
    heats = (random.normal(0, 1, masks.shape) + masks).clip(0)
    for heat, mask in zip(heats, masks, strict=True):
        counts.add(heat, mask)
    assert counts.compute_auroc() == pytest.approx(roc_auc_score(masks.ravel(), heats.ravel()), abs=1e-4)


def save(image, file):
    file.parent.mkdir(parents=True, exist_ok=True)
    image.save(file)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """One product in three layouts. The last defective image is a copy of a good one."""
    root, rows = tmp_path_factory.mktemp("inspection"), ["object,split,label,image,mask"]
    (bad, masks), unmarked = draw_boards(4, "extra", 2), draw_boards(1)[0]
    sides = (
        ("train", "good", draw_boards(24)[0]),
        ("test", "good", draw_boards(5, seed=1)[0]),
        ("test", "bad", bad + unmarked),
    )
    for split, kind, images in sides:
        for number, image in enumerate(images):
            name, mask = f"board/Data/Images/{split}{kind}{number:02}.png", ""
            for file in (
                f"visa/{name}",
                *(f"{set_}/board/{split}/{kind}/{number:02}.png" for set_ in ("mvtec", "loco")),
            ):
                save(image, root / file)
            if kind == "bad":
                mask, truth = f"board/Data/Masks/{number}.png", masks[number % 4]
                save(Image.fromarray(truth.astype(np.uint8)), root / "visa" / mask)
                save(Image.fromarray(truth), root / f"mvtec/board/ground_truth/bad/{number:02}_mask.png")
                save(Image.fromarray(truth), root / f"loco/board/ground_truth/bad/{number:02}/000.png")
            rows.append(f"board,{split},{'anomaly' if mask else 'normal'},{name},{mask}")
    (root / "visa" / "split_csv").mkdir()
    (root / "visa" / "split_csv" / "1cls.csv").write_text("\n".join(rows))
    return root


def test_every_layout_gives_the_same_figures_and_the_miss_is_shown(whyood, root, tmp_path):
    folders = [root / name for name in ("mvtec", "loco/board", "visa", "visa/board")]
    for count, rows in ((4, 5), (1, 1)):  # the second run replaces the files of the first
        ran = whyood("benchmark", "defects", *folders[:count], *TOY, "-o", tmp_path)
        assert ran.status == 0, ran.err
        summary = pd.read_csv(tmp_path / "summary.csv")
        assert len(summary) == rows and len(summary.drop(columns="product").round(6).drop_duplicates()) == 1
    first = summary.iloc[0]
    assert (first.caught, first.boxes_touching) == (0.8, 1) and min(first.pixel_auroc, first.aupro) > 0.75
    assert "bad/04.png" in (tmp_path / "report.html").read_text()


def test_a_detector_without_regions_has_no_pixel_figures(root):
    result = defects(root / "mvtec", model=toys.features_only(), preprocess=toys.PREPROCESS, detectors="knn:k=3")
    assert result.summary.columns[result.summary.isna().iloc[0]].tolist() == ["pixel_auroc", "aupro", "boxes_touching"]


def test_another_layout_is_refused(root):
    with pytest.raises(WhyoodError, match="neither MVTec's layout"):
        defects(root / "mvtec" / "board" / "train")
