"""VCN as users meet it: through a monitor, on real pictures in their own words, and on a file of detections."""

import json
import random

import pandas as pd
import pytest
from PIL import Image

from tests.detectors.vcn.rooms import WORDS, rooms
from tests.support import data
from whyood import Monitor

OWN_WORDS = "steeple, church, sky, tree, cross, stone wall, chair, dining table, chandelier, rug"


@pytest.mark.download
def test_ten_words_of_ones_own_give_verdicts_in_those_words(data_root, tmp_path):
    churches, dining = (
        data.images("scenes/train.parquet", [name], most=n) for name, n in (("church_outdoor", 20), ("dining_room", 2))
    )
    monitor = Monitor(detectors="vcn", vocabulary=OWN_WORDS, false_alarm=0.2)
    monitor.fit(churches).save(tmp_path / "saved")
    table = Monitor.load(tmp_path / "saved").score(dining).to_pandas()
    assert table.is_ood.all()
    for reason in table.reason:
        assert "chairs" in reason and "dining table" in reason and ("no church" in reason or "no tree" in reason)


def test_a_file_of_detections_on_the_command_line(whyood, tmp_path):
    found = {f"normal/{n}.png": room for n, room in enumerate(rooms("living", 60))}
    found["new/dining.png"] = rooms("dining", 1)[0]
    images, annotations = [], []
    for number, (name, room) in enumerate(found.items()):
        images.append({"id": number, "file_name": name})
        for (x1, y1, x2, y2), concept, score in zip(
            room.boxes.tolist(), room.concepts.tolist(), room.scores.tolist(), strict=True
        ):
            box = [x1, y1, x2 - x1, y2 - y1]
            annotations.append({"image_id": number, "category_id": concept, "bbox": box, "score": score})
    for name in [*found, "new/unlisted.png"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.frombytes("L", (8, 8), random.Random(name).randbytes(64)).resize((200, 200)).save(tmp_path / name)
    categories = [{"id": number, "name": name} for number, name in enumerate(WORDS)]
    (tmp_path / "found.json").write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": categories})
    )

    options = ["--detector", "vcn", "--detections", tmp_path / "found.json", "--false-alarm", "0.1"]
    outputs = ["-o", tmp_path / "scores.csv", "--report", tmp_path / "report.html"]
    status, _, _ = whyood("check", tmp_path / "normal", tmp_path / "new", *options, *outputs)
    dining, unlisted = pd.read_csv(tmp_path / "scores.csv").itertuples()
    assert status == 3 and "not in" in unlisted.error and pd.isna(unlisted.score)
    assert dining.is_ood and "no sofa" in dining.reason and "6 chairs" in dining.reason
    assert "Nearest normal" in (tmp_path / "report.html").read_text()
