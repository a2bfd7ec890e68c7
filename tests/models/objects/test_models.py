"""The real OWL-ViT and DETR against transformers' own calls and human-drawn boxes, and tiny relatives of both."""

import shutil

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from tests.support.boxes import annotated, detect, quality
from whyood.archive import read_archive, write_archive
from whyood.errors import UsageError, WhyoodError
from whyood.models.loading.hub import fetch_model
from whyood.models.objects import DEFAULT_MODEL, open_finder, restore_finder
from whyood.models.objects.selection import suppress_overlaps
from whyood.models.runtime.devices import pick_device
from whyood.models.runtime.fingerprints import make_synthetic_images
from whyood.models.runtime.precision import is_native

pytestmark = pytest.mark.download

DETR = "facebook/detr-resnet-50"
WORDS = ["cat", "traffic light", "a very long name for one thing"]
WIDE = make_synthetic_images()[0].resize((320, 180))


def find(finder, *images):
    return finder([finder.prepare(image, image.size, "") for image in images])


def assert_same(one, other, tolerance=1e-3):
    np.testing.assert_allclose(one.scores[:5], other.scores[:5], rtol=tolerance)
    np.testing.assert_allclose(one.boxes[:5], other.boxes[:5], atol=300 * tolerance)
    assert one.concepts[:5].tolist() == other.concepts[:5].tolist()


def assert_best_box(found, expected, pixels):
    best = expected["scores"].argmax()
    assert found.concepts[0] == expected["labels"][best]
    np.testing.assert_allclose(found.scores[0], expected["scores"][best], rtol=0.03)
    np.testing.assert_allclose(found.boxes[0], expected["boxes"][best].numpy().clip(0, found.size * 2), atol=pixels)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """Folders with random models of kinds that are too large to download for a test."""
    root = tmp_path_factory.mktemp("models")
    small = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    torch.manual_seed(0)
    vision = {**small, "image_size": 64, "patch_size": 16}
    config = transformers.Owlv2Config(text_config=small, vision_config=vision, projection_dim=32)
    model = transformers.Owlv2ForObjectDetection(config)
    for head in (model.box_head, model.class_head):
        for parameter in head.parameters():
            torch.nn.init.normal_(parameter, std=0.1)
    model.save_pretrained(root / "owlv2")
    transformers.Owlv2ImageProcessor(size={"height": 64, "width": 64}).save_pretrained(root / "owlv2")
    for file in ("vocab.json", "merges.txt", "tokenizer_config.json", "special_tokens_map.json"):
        shutil.copy(fetch_model(DEFAULT_MODEL)[0] / file, root / "owlv2")

    labels = {"id2label": {0: "nut", 1: "bolt", 2: "washer"}}
    config = transformers.YolosConfig(**small, **labels, image_size=[64, 64], num_detection_tokens=5)
    transformers.YolosForObjectDetection(config).save_pretrained(root / "yolos")
    transformers.YolosImageProcessor(size={"shortest_edge": 64, "longest_edge": 106}).save_pretrained(root / "yolos")

    backbone = transformers.RTDetrResNetConfig(
        embedding_size=8, hidden_sizes=[8, 8, 8, 8], depths=[1, 1, 1, 1], out_indices=[2, 3, 4]
    )
    widths = dict.fromkeys(("d_model", "encoder_hidden_dim", "encoder_ffn_dim", "decoder_ffn_dim"), 32)
    channels = {"encoder_in_channels": [8] * 3, "decoder_in_channels": [32] * 3}
    config = transformers.RTDetrConfig(
        backbone_config=backbone, **labels, **widths, **channels, decoder_layers=1, num_queries=10
    )
    transformers.RTDetrForObjectDetection(config).save_pretrained(root / "rtdetr")
    transformers.RTDetrImageProcessor(size={"height": 64, "width": 64}).save_pretrained(root / "rtdetr")
    return root


def stock_owl(folder, image):
    processor = transformers.AutoProcessor.from_pretrained(folder)
    model = transformers.AutoModelForZeroShotObjectDetection.from_pretrained(folder)
    with torch.no_grad():
        output = model(**processor(text=[[f"a photo of a {w}" for w in WORDS]], images=image, return_tensors="pt"))
    return processor.post_process_grounded_object_detection(output, threshold=0, target_sizes=[image.size[::-1]])[0]


def test_owlvit_matches_transformers_at_its_own_size():
    finder = open_finder(f"{DEFAULT_MODEL}:side=768,threshold=0.001", WORDS, precision="float32")
    assert_best_box(find(finder, WIDE)[0], stock_owl(fetch_model(DEFAULT_MODEL)[0], WIDE), pixels=0.5)


def test_owlv2_boxes_allow_for_its_padding(tiny):
    flat = Image.new("RGB", (64, 48), "teal")  # the model's own width, so that no resampling comes into it
    found, expected = (
        find(open_finder(str(tiny / "owlv2"), WORDS, precision="float32"), flat)[0],
        stock_owl(tiny / "owlv2", flat),
    )
    inside = expected["boxes"][:, 1] < 48
    assert_best_box(found, {key: expected[key][inside] for key in ("scores", "labels", "boxes")}, pixels=0.1)


@pytest.mark.parametrize("name", ["yolos", "rtdetr"])
def test_relatives_of_detr_match_transformers(tiny, name):
    processor = transformers.AutoImageProcessor.from_pretrained(tiny / name)
    with torch.no_grad():
        output = transformers.AutoModelForObjectDetection.from_pretrained(tiny / name)(
            **processor(WIDE, return_tensors="pt")
        )
    expected = processor.post_process_object_detection(output, threshold=0, target_sizes=[WIDE.size[::-1]])[0]
    finder = open_finder(str(tiny / name), precision="float32")
    found = find(finder, WIDE)[0]
    assert finder.vocabulary == ("nut", "bolt", "washer")
    np.testing.assert_allclose(found.scores[0], expected["scores"].max(), rtol=1e-4)
    assert np.abs(expected["boxes"].numpy().clip(0, WIDE.size * 2) - found.boxes[0]).max(1).min() < 0.1


@pytest.mark.parametrize(("model", "least"), [(DEFAULT_MODEL, 0.45), (DETR, 0.55)])
def test_boxes_agree_with_human_drawn_ones_on_oblong_images(data_root, model, least):
    truths = [truth for truth in annotated(data_root, 30) if max(truth[0].size) >= 1.4 * min(truth[0].size)][:8]
    finder = open_finder(model, "coco")
    assert quality(detect(finder, truths), truths, finder.vocabulary, [])[0] >= least


def test_a_result_depends_on_neither_the_batch_nor_the_other_names(tiny):
    model, tall = str(tiny / "owlv2"), WIDE.rotate(90, expand=True)
    finder = open_finder(model, WORDS, precision="float32")
    assert_same(find(finder, tall, WIDE, Image.new("RGB", (1, 900)))[1], find(finder, WIDE)[0])
    long = open_finder(model, [f"word {n}" for n in range(1200)] + WORDS, precision="float32")
    torch.testing.assert_close(long.state()["queries"][-3:], finder.state()["queries"], atol=1e-4, rtol=1e-4)
    for shared, own in zip(
        finder.find_together([long], [finder.prepare(WIDE, WIDE.size, "")]), (finder, long), strict=True
    ):
        assert_same(shared[0], find(own, WIDE)[0])


@pytest.mark.parametrize("file", ["objects365_v2_365", "openimages_challenge_500", "lvis_v1_1203"])
def test_published_vocabularies_run(tiny, data_root, file):
    finder = open_finder(str(tiny / "owlv2"), data_root / "vocab" / f"{file}.txt")
    assert len(finder.state()["queries"]) == len(finder.vocabulary) == int(file.rpartition("_")[2])
    assert len(find(finder, WIDE)[0])


def test_overlaps_are_suppressed_within_a_concept_only():
    corners = torch.tensor([[0, 0, 10, 10], [1, 0, 11, 10], [20, 0, 40, 10], [50, 0, 60, 10.0], [2, 2, 5, 5]])
    scores = torch.tensor([[0.9, 0], [0.8, 0.7], [0.1, 0.001], [0.99, 0], [0.6, 0]])
    found = suppress_overlaps(corners, scores, (30, 10), threshold=0.5)
    assert found.boxes.tolist() == [[0, 0, 10, 10], [1, 0, 11, 10], [20, 0, 30, 10]]
    assert found.concepts.tolist() == [0, 1, 0]


def test_the_cache_key_follows_all_that_changes_detections(tiny):
    model = str(tiny / "owlv2")
    finders = [
        open_finder(model, WORDS, precision="float32"),
        open_finder(model, WORDS[::-1], precision="float32"),
        open_finder(model + ":side=32", WORDS, precision="float32"),
        open_finder(model + ":threshold=0.4", WORDS, precision="float32"),
    ]
    if is_native(torch.bfloat16, pick_device()):  # else float32 stands in
        finders.append(open_finder(model, WORDS, precision="bfloat16"))
    assert len({finder.cache_key for finder in finders}) == len(finders)
    assert open_finder(model, WORDS, precision="float32").cache_key == finders[0].cache_key


@pytest.mark.parametrize(("name", "words"), [("owlv2", WORDS), ("yolos", ["Washer", "nut"])])
def test_a_saved_finder_outlives_its_folder_and_checks_itself(tiny, tmp_path, name, words):
    finder = open_finder(str(shutil.copytree(tiny / name, tmp_path / "model")), words)
    shutil.rmtree(tmp_path / "model")
    write_archive(tmp_path / "saved", "finder", finder.state())
    state = read_archive(tmp_path / "saved", "finder")
    restored = restore_finder(state)
    assert_same(find(restored, WIDE)[0], find(finder, WIDE)[0], 0)
    assert (restored.vocabulary, restored.cache_key) == (tuple(words), finder.cache_key)
    with pytest.raises(WhyoodError, match="gives other outputs"):
        restore_finder({**state, "fingerprint": state["fingerprint"] + 0.1})
    with pytest.raises(WhyoodError, match="weights"):
        restore_finder({**state, "digest": "0"})
    with pytest.raises(UsageError, match="leave the detections file out"):
        restore_finder(state, detections="found.json")


@pytest.mark.parametrize(
    ("name", "words", "message"),
    [
        ("yolos", ["nut", "gasket"], "lack gasket"),
        ("owlv2", ["cat", "word " * 30], "name 2 of the vocabulary is too long"),
        ("owlv2:side=50", WORDS, "multiple of 16"),
        ("owlv2:threshold=2", WORDS, "between 0 and 1"),
        ("rtdetr:side=128", None, "fixed input size"),
    ],
)
def test_what_a_model_cannot_do_is_refused(tiny, name, words, message):
    with pytest.raises(WhyoodError, match=message):
        open_finder(str(tiny / name), words)
