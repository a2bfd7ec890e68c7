import dataclasses
import io
import json

import numpy as np
import pytest
import torch
from PIL import Image

from tests.detectors.vcn.rooms import KINDS, PLACES, WORDS, room, rooms
from whyood.detectors import VCN, Context, Signals, create_detector
from whyood.detectors.contract import check_detector
from whyood.detectors.vcn import SCORERS, ConceptClassifier
from whyood.detectors.vcn.wording import describe_concept
from whyood.errors import NotFittedError, UnsuitedError, UsageError, WhyoodError
from whyood.graphs import EMBEDDERS
from whyood.images import make_thumbnail
from whyood.report.views.concepts import draw

LIVING, DINING = rooms("living", 40), rooms("dining", 40)


def fitted(objects=LIVING, ood=None, labels=None, **settings):
    return VCN(**settings).fit(objects=objects, vocabulary=WORDS, ood=ood, labels=labels)


@pytest.mark.parametrize("spec", ["vcn:embedder=fgsd,scorer=mahalanobis", "vcn:embedder=graph2vec,scorer=ocsvm"])
def test_the_papers_variants_meet_the_contract(spec):
    check_detector(spec)


@pytest.mark.parametrize(
    "settings", [*({"embedder": e} for e in EMBEDDERS), *({"scorer": s} for s in SCORERS)], ids=str
)
def test_every_embedder_and_scorer_ranks_explains_and_saves(settings, tmp_path):
    detector = fitted(ood=DINING if VCN(**settings).uses_ood else None, **settings)
    detector.save(tmp_path / "saved")
    loaded = VCN.load(tmp_path / "saved")
    normal, unusual = (loaded.score(objects=rooms(kind, 10, start=100)) for kind in ("living", "dining"))
    assert normal.max() < unusual.min()
    assert np.isfinite(loaded.score(objects=[room([])])).all()
    assert loaded.explain(DINING[0]) == detector.explain(DINING[0])


@pytest.mark.parametrize(
    "setting", [{"weighted": False}, {"merge": "sum"}, {"threshold": 0.9}, {"one_name": False}], ids=str
)
def test_each_setting_changes_the_scores(setting):
    new = [*DINING, room(["dining table", "sofa"], sofa=PLACES["dining table"])]
    assert not np.allclose(fitted(DINING, **setting).score(objects=new), fitted(DINING).score(objects=new))


def test_examples_make_the_default_supervised():
    assert (VCN().accepts_ood, VCN().uses_ood, fitted().uses_ood) == (True, False, False)
    detector = fitted(ood=DINING)
    assert detector.uses_ood
    assert detector.decide([room(KINDS["living"], 99), room(KINDS["dining"], 99)]).tolist() == [False, True]
    assert not fitted(ood=DINING, scorer="ocsvm").uses_ood
    with pytest.raises(UnsuitedError, match="--ood"):
        fitted(scorer="forest")


def test_an_empty_image_is_unusual_only_where_normal_ones_have_objects():
    for normal, expected in ((LIVING, True), ([room([])] * 40, False), (LIVING + [room([])] * 40, False)):
        assert fitted(normal).decide([room([])])[0] == expected
    assert fitted([room([])] * 40).decide([room(["bus"])])[0]
    assert fitted().explain(room([])).sentence.startswith("nothing that the vocabulary names")


def test_the_sentence_names_what_is_missing_and_what_is_unexpected():
    evidence = fitted().explain(DINING[0])
    assert {(f.change, f.text) for f in evidence.findings[:3]} == {
        ("missing", "no sofa"),
        ("unexpected", "a dining table where none is usual"),
        ("unexpected", "6 chairs where none is usual"),
    }
    assert set(evidence.sentence.split(", and ")) == {"no sofa", "6 chairs and a dining table where none is usual"}
    assert evidence.scene.nodes == {"lamp": 1, "picture": 1, "dining table": 1, "chair": 6}
    assert set(evidence.nearest.nodes) == set(KINDS["living"])
    json.dumps(dataclasses.asdict(evidence))


@pytest.mark.parametrize("ood", [None, DINING], ids=["zero-shot", "supervised"])
def test_an_effect_is_what_the_score_loses_without_the_object(ood):
    detector, odd = fitted(ood=ood), room([*KINDS["living"], "chair"])
    without = dataclasses.replace(odd, boxes=odd.boxes[:3], concepts=odd.concepts[:3], scores=odd.scores[:3])
    evidence, scores = detector.explain(odd), detector.score(objects=[odd, without])
    assert (evidence.findings[0].concept, evidence.findings[0].share) == ("chair", 0)
    assert evidence.score == pytest.approx(scores[0])
    assert evidence.findings[0].effect == pytest.approx(scores[0] - scores[1], rel=0.1)


def test_the_usual_objects_in_an_unusual_arrangement():
    upside_down = room(KINDS["living"], sofa=(20, 20, 150, 90), picture=(50, 130, 120, 180))
    texts = [finding.text for finding in fitted().explain(upside_down).findings]
    assert set(texts[:2]) == {"a sofa above a picture", "no picture above a sofa"}


@pytest.mark.parametrize("labelled", [True, False])
def test_an_image_is_compared_with_its_own_kind(labelled):
    detector = fitted(LIVING + rooms("bedroom", 30), labels=[0] * 40 + [1] * 30 if labelled else None)
    assert detector.explain(room(["bed", "lamp", "bus"])).sentence == "a bus where none is usual"


def test_of_graphs_that_embed_alike_the_nearest_shares_most_concepts():
    detector = fitted([room(["sofa", "lamp"]), room(["bed", "chair"]), room(["bus", "lamp"])], embedder="ldp")
    assert set(detector.explain(room(["chair", "bed"])).nearest.nodes) == {"bed", "chair"}


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        (("couch", 2, 1, True), "2 couches where 1 is usual"),
        (("person", 2, 4, False), "only 2 people where 4 are usual"),
        (("umbrella", 1, 0, True), "an umbrella where none is usual"),
        (("scissors", 1, 0, True), "scissors where none is usual"),
        (("fly (insect)", 3, 0, True), "3 flies (insect) where none is usual"),
        (("bunch of keys", 2, 0, True), "2 bunches of keys where none is usual"),
        (("螺丝", 0, 2, False), "no 螺丝"),
    ],
)
def test_wording(arguments, text):
    assert describe_concept(*arguments) == text


@pytest.mark.parametrize("keep_images", [True, False])
def test_the_bank_is_capped_and_drawn_and_keeps_pictures_only_if_allowed(keep_images, tmp_path):
    picture = Image.new("RGB", (200, 200), "teal")
    normal = Signals(objects=LIVING, labels=torch.arange(40) % 2, thumbnails=[make_thumbnail(picture)] * 40)
    detector = VCN(bank=10).fit(normal, Context(classes=("day", "night"), vocabulary=WORDS, keep_images=keep_images))
    detector.save(tmp_path / "saved")
    assert (make_thumbnail(picture) in (tmp_path / "saved").read_bytes()) == keep_images
    summary, evidence = detector.describe(), detector.explain(room(["$cat^{$", "lamp", "picture"]))
    assert sorted((entry.label, entry.images) for entry in summary.classes) == [("day", 5), ("night", 5)]
    assert summary.classes[0].shares == {"sofa": 1, "lamp": 1, "picture": 1}
    assert not keep_images or Image.open(io.BytesIO(evidence.nearest.picture)).size == (160, 160)

    [section] = draw(evidence, picture)
    assert "$cat^{$ where none is usual" in section.text
    here, there = (np.asarray(row.tiles[0].image) for row in section.rows)
    for image, colour, box in (
        (here, (0xC8, 0x40, 0x1E), evidence.scene),
        (there, (0x1F, 0x62, 0xB8), evidence.nearest),
    ):
        _, _, right, bottom = box.boxes[0].corners  # the cat, in red; and the sofa, in blue
        rows, columns = np.nonzero((image == colour).all(axis=2))
        assert (columns.max() / image.shape[1], rows.max() / image.shape[0]) == pytest.approx((right, bottom), abs=0.01)
    assert len(draw(summary, None)[0].rows) == 2


@pytest.mark.parametrize("scorer", ["logistic", "boosting", "forest"])
def test_which_distribution_an_image_came_from(scorer, tmp_path):
    train, labels = [found for kind in KINDS for found in rooms(kind, 10)], np.repeat(list(KINDS), 10)
    ConceptClassifier(scorer=scorer).fit(train, labels, WORDS).save(tmp_path / "saved")
    loaded, new = ConceptClassifier.load(tmp_path / "saved"), [room(things, 99) for things in KINDS.values()]
    assert loaded.predict(new).tolist() == list(KINDS)
    assert loaded.predict_proba(new).sum(axis=1) == pytest.approx(1)


def test_wrong_use():
    with pytest.raises(UsageError, match="no embedder is called 'fgds'"):
        create_detector("vcn:embedder=fgds")
    with pytest.raises(UsageError, match="vocabulary="):
        VCN().fit(objects=LIVING)
    with pytest.raises(WhyoodError, match="vocabulary of 2 names"):
        VCN().fit(objects=LIVING, vocabulary=WORDS[:2])
    with pytest.raises(WhyoodError, match="at least two classes"):
        ConceptClassifier().fit(LIVING, ["living"] * 40, WORDS)
    with pytest.raises(NotFittedError):
        ConceptClassifier().predict(LIVING)
