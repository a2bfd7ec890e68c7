import numpy as np
import torch
from PIL import Image

from tests.detectors.code.toys import by_hand, planted, with_peaks
from whyood.detectors import CODE
from whyood.detectors.code.pictures import encode_mask
from whyood.report.views import patterns

RED = Image.new("RGB", (400, 200), (200, 0, 0))


def test_only_the_mask_keeps_its_colour():
    mask = np.zeros((32, 32), bool)
    mask[:, 16:] = True
    shown = patterns.highlight_mask(RED, encode_mask(mask))
    assert shown.size == (168, 84)
    assert shown.getpixel((130, 40)) == (200, 0, 0) and len(set(shown.getpixel((30, 40)))) == 1
    assert shown.getpixel((84, 40)) == (255, 214, 10)


def test_each_pattern_is_found_or_missing_above_its_reference():
    evidence = by_hand().explain(maps=with_peaks([4, 4, 8, 12]), logits=[[0, 0, 1]])
    (section,) = patterns.draw(evidence, RED)
    here, there = section.rows
    assert section.title == "Patterns of class 2" and "shows 1 of 2" in section.text
    assert [(tile.caption, tile.mark) for tile in here.tiles] == [
        ("1: missing, match 0.27", "bad"),
        ("2: found, match 0.73", "good"),
    ]
    assert [tile.image.getpixel((140, 70)) == (200, 0, 0) for tile in here.tiles] == [False, True]
    assert {tile.caption for tile in there.tiles} <= {"row 3", "row 4"}


def test_a_class_without_patterns_says_so():
    (section,) = patterns.draw(by_hand().explain(maps=with_peaks([1, 1, 1, 1]), logits=[[0, 1, 0]]), RED)
    assert "class 1, which had too few" in section.text and not section.rows


def test_a_long_gallery_shows_the_largest_classes(monkeypatch):
    monkeypatch.setattr(patterns, "_MOST_CLASSES", 2)
    maps, labels, _ = planted([2, 5, 1, 3])
    detector = CODE().fit(maps=maps, labels=labels, pixels=torch.zeros(11, 1, 8, 8))
    (section,) = patterns.draw(detector.describe(), None)
    assert [row.title for row in section.rows] == ["class 1 (5 images)", "class 3 (3 images)"]
    assert all(tile.image for row in section.rows for tile in row.tiles)
    assert "2 largest of 3 classes" in section.text and "none for class 2" in section.text
