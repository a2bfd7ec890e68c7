import copy
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from whyood.errors import ImageError, UsageError, WhyoodError
from whyood.models.objects import open_finder, restore_finder, vocabulary

DOCUMENT = {
    "images": [
        {"id": 1, "file_name": "day/a.jpg", "width": 200, "height": 100},
        {"id": 2, "file_name": "night\\a.jpg", "width": 200, "height": 100},
        {"id": 3, "file_name": "empty.jpg"},
    ],
    "categories": [{"id": 9, "name": "dining_table"}, {"id": 4, "name": "chair"}],
    "annotations": [
        {"image_id": 1, "category_id": 4, "bbox": [10, 20, 30, 40], "score": 0.25},
        {"image_id": 1, "category_id": 9, "bbox": [150, 50, 100, 20]},
        {"image_id": "2", "category_id": 4.0, "bbox": [0, 0, 5, 5]},
    ],
}


def saved(folder, content):
    path = folder / "found.json"
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return path


def found(finder, path, size=(200, 100)):
    return finder([finder.prepare(None, size, path)])[0]


def changed(*keys, to):
    document = node = copy.deepcopy(DOCUMENT)
    for key in keys[:-1]:
        node = node[key]
    node[keys[-1]] = to
    return document


def test_annotations_become_corners_in_the_frame_best_first(tmp_path):
    finder = open_finder(detections=saved(tmp_path, DOCUMENT))
    day = found(finder, "photos/day/a.jpg")
    assert (finder.vocabulary, finder.cache_key) == (("chair", "dining table"), None)
    assert day.boxes.tolist() == [[150, 50, 200, 70], [10, 20, 40, 60]]
    assert (day.concepts.tolist(), day.scores.tolist()) == ([1, 0], [1, 0.25])
    assert found(finder, "night/a.jpg", (400, 200)).boxes.tolist() == [[0, 0, 10, 10]]
    assert len(found(finder, "empty.jpg")) == 0


@pytest.mark.parametrize(
    ("path", "size", "message"),
    [
        ("other.jpg", (200, 100), "not in .*found.json"),
        ("dusk/a.jpg", (200, 100), "not in .*found.json"),
        ("a.jpg", (200, 100), "2 images"),
        ("day/a.jpg", (100, 200), "200x100, but upright it is 100x200"),
    ],
)
def test_an_image_that_the_file_does_not_describe_is_an_error(tmp_path, path, size, message):
    with pytest.raises(ImageError, match=message):
        found(open_finder(detections=saved(tmp_path, DOCUMENT)), path, size)


def test_two_images_never_share_an_entry(tmp_path):
    finder = open_finder(detections=saved(tmp_path, DOCUMENT))
    found(finder, "one/empty.jpg")
    with pytest.raises(ImageError, match=r"also fits .*one/empty\.jpg"):
        found(finder, "two/empty.jpg")


def test_results_are_matched_by_the_number_in_the_name(tmp_path):
    path = saved(tmp_path, [{"image_id": 42, "category_id": 90, "bbox": [1, 2, 3, 4], "score": 0.9}])
    with pytest.raises(UsageError, match="give its vocabulary"):
        open_finder(detections=path)
    finder = open_finder(vocabulary="coco", detections=path)
    assert finder.vocabulary[found(finder, "COCO_val2014_000000000042.jpg").concepts[0]] == "toothbrush"


def test_a_later_file_may_number_its_categories_otherwise(tmp_path):
    state = open_finder(detections=saved(tmp_path, DOCUMENT)).state()
    swapped = changed("categories", to=[{"id": 9, "name": "Chair"}, {"id": 4, "name": "dining table"}])
    assert found(restore_finder(state, detections=saved(tmp_path, swapped)), "day/a.jpg").concepts.tolist() == [0, 1]
    with pytest.raises(WhyoodError, match="not in the vocabulary: bed"):
        restore_finder(state, detections=saved(tmp_path, changed("categories", 0, "name", to="bed")))
    with pytest.raises(UsageError, match="--detections"):
        found(restore_finder(state), "day/a.jpg")


def test_a_vocabulary_picks_among_the_categories(tmp_path):
    finder = open_finder(vocabulary=["bed", "chair"], detections=saved(tmp_path, DOCUMENT))
    assert found(finder, "day/a.jpg").concepts.tolist() == [1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (changed("annotations", 1, "bbox", to=[1, 2, 3]), r"annotations\[1\] needs a `bbox`"),
        (changed("annotations", 1, "bbox", to=[1, 2, float("nan"), 4]), r"annotations\[1\] needs a `bbox`"),
        (changed("annotations", 0, "score", to=87), r"annotations\[0\] needs a `score`"),
        (changed("annotations", 2, "category_id", to=5), r"annotations\[2\] has the category_id 5"),
        (changed("annotations", 2, "image_id", to=8), r"annotations\[2\] has the image_id 8"),
        (changed("annotations", to=[{"image_id": 1, "category_id": 4, "bbox": [0.1, 0.1, 0.5, 0.5]}]), "fractions"),
        (changed("images", 2, "id", to=1), r"images\[2\] repeats the id 1"),
        (changed("annotations", to=None), "list of `annotations`"),
        (b'{"images": [\n\n}', "line 3, column 1"),
    ],
    ids=range(9),
)
def test_a_fault_is_named_with_its_place(tmp_path, content, message):
    with pytest.raises(WhyoodError, match="found.json.*" + message):
        open_finder(detections=saved(tmp_path, content))


def test_a_file_past_the_limit_is_refused_unread(tmp_path, monkeypatch):
    monkeypatch.setattr(vocabulary, "MOST_JSON_BYTES", 1 << 20)
    with pytest.raises(WhyoodError, match="larger than the limit of 1 MiB"):
        open_finder(detections=saved(tmp_path, b"?" * (2 << 20)))


def read_soundly(path):
    """Whether the file was read. Either way, nothing but a sound result or a one-line error comes out."""
    try:
        finder = open_finder(detections=path)
        results = [found(finder, name) for name in ("day/a.jpg", "night/a.jpg")]
    except WhyoodError as error:
        assert "found.json" in str(error) and "\n" not in str(error)
        return False
    for result in results:
        assert np.all((result.boxes >= 0) & (result.boxes <= (200, 100, 200, 100)))
        assert np.all((result.scores >= 0) & (result.scores <= 1) & (result.concepts < len(finder.vocabulary)))
    return True


def test_every_truncation_is_refused(tmp_path):
    text = json.dumps(DOCUMENT).encode()
    assert [read_soundly(saved(tmp_path, text[:end])) for end in range(len(text) + 1)] == [False] * len(text) + [True]


@settings(max_examples=150)
@given(st.data())
def test_altered_bytes(tmp_path_factory, data):
    text = bytearray(json.dumps(DOCUMENT).encode())
    place = data.draw(st.integers(0, len(text) - 1))
    text[place : place + data.draw(st.integers(0, 3))] = data.draw(
        st.binary(max_size=2) | st.sampled_from([b"-", b"e9"])
    )
    read_soundly(saved(tmp_path_factory.getbasetemp(), bytes(text)))


def places(node, keys=()):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ():
        yield (*keys, key)
        yield from places(child, (*keys, key))


ODD = [None, True, -1, 0, 1e-320, 1e300, 10**400, float("inf"), float("nan"), "", "a\nb", "\ud800", [], [[]], {}]


@settings(max_examples=400)
@given(st.sampled_from(list(places(DOCUMENT))), st.sampled_from(ODD))
def test_altered_values(tmp_path_factory, keys, value):
    read_soundly(saved(tmp_path_factory.getbasetemp(), changed(*keys, to=value)))
