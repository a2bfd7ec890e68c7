"""A file of detections may be named from the home folder."""

import json

from PIL import Image

from whyood.models.objects import open_finder, restore_finder


def test_a_path_may_start_with_a_tilde(tmp_path, monkeypatch):
    content = {
        "images": [{"id": 1, "file_name": "a.png", "width": 9, "height": 9}],
        "categories": [{"id": 1, "name": "nut"}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [1, 1, 4, 4]}],
    }
    (tmp_path / "found.json").write_text(json.dumps(content))
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    finder = restore_finder(open_finder(detections="~/found.json").state(), detections="~/found.json")
    assert finder([finder.prepare(Image.new("RGB", (9, 9)), (9, 9), "a.png")])[0].boxes.tolist() == [[1, 1, 5, 5]]
