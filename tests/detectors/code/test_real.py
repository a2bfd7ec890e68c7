"""CODE on photographs, with a pretrained ResNet-18."""

import numpy as np
import pytest
import torch

from tests.support import data
from tests.support.masks import moved, region
from whyood.detectors import CODE, Need
from whyood.ensemble.ensemble import Ensemble
from whyood.ensemble.pipeline import open_pipeline
from whyood.evaluation.metrics import auroc
from whyood.models.options import ModelOptions

pytestmark = pytest.mark.download

CLASSES = ["church", "tench"]


@pytest.fixture(scope="module")
def pipeline(data_root):
    return open_pipeline("code:traced=0", ModelOptions("timm/resnet18.a1_in1k", precision="float32", cache=False))


@pytest.fixture(scope="module")
def ensemble(pipeline):
    return Ensemble.fit(pipeline, pipeline.read_for_fitting(data.images("imagenette/train.parquet", CLASSES, 40)))


@pytest.fixture(scope="module")
def normal(pipeline, ensemble):
    reading = pipeline.read_for_fitting(data.images("imagenette/test.parquet", CLASSES, 12), thumbnails=True)
    return ensemble.add_logits(reading.store.take(slice(None)))


def test_dogs_lack_the_patterns_of_churches_and_fish(pipeline, ensemble, normal):
    dogs = ensemble.add_logits(
        pipeline.read_for_scoring(data.images("imagewoof/test.parquet", most=16)).store.take(slice(None))
    )
    assert auroc(ensemble.score(normal)["code"], ensemble.score(dogs)["code"]) > 0.9
    assert (
        sum("none of" in reason or "lacks" in reason for reason in ensemble.detectors.scoring["code"].reasons(dogs))
        >= 14
    )


def test_the_outlined_region_is_what_the_score_rests_on(pipeline, ensemble, normal, tmp_path):
    detector, random = ensemble.detectors.scoring["code"], np.random.default_rng(0)
    rises = []
    for row in range(12):
        evidence, pixels = detector.explain(normal[[row]]), normal.pixels[row]
        masks = [region(finding.mask, pixels) for finding in evidence.findings if finding.present]
        masks = torch.stack([each for mask in masks for each in (mask, moved(mask, random))])
        painted = pipeline.models.network.run(torch.where(masks[:, None], 128, pixels), Need.MAPS)
        rises.append(detector.score(ensemble.add_logits(painted)).reshape(-1, 2))
    outlined, elsewhere = np.concatenate(rises).mean(0)
    assert outlined > elsewhere + 0.03

    detector.save(tmp_path / "code")
    assert CODE.load(tmp_path / "code", pipeline.models.network).explain(normal[[row]]) == evidence
