import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.graphs import scenes
from whyood.errors import WhyoodError
from whyood.graphs import RELATIONS, ConceptGraph

# The first two overlap with IoU 1/3 and centres 10 apart; the third is far from both; the last is faint.
BOXES = [[0, 0, 20, 20], [10, 0, 30, 20], [100, 0, 120, 20], [0, 0, 9, 9]]


def graph(boxes=BOXES, concepts=(5, 2, 2, 7), scores=(0.9, 0.8, 0.7, 0.2), size=(512, 256), **options):
    return ConceptGraph.from_boxes(boxes, concepts, scores, size=size, n_concepts=1203, **options)


@pytest.mark.parametrize(
    ("options", "weight"),
    [({}, 13 / 3), ({"merge": "sum"}, 16 / 3), ({"merge": "mean"}, 8 / 3), ({"weighted": False}, 1)],
)
def test_weight_is_one_plus_distance_times_overlap(options, weight):
    found = graph(**options)
    assert found.edges() == [(2, 5, pytest.approx(weight))]
    assert (found.nodes.tolist(), found.counts.tolist(), found.weights.shape) == ([2, 5], [2, 1], (2, 2))


def test_with_one_name_a_weaker_name_for_the_same_box_makes_no_node():
    boxes = [[0, 0, 20, 20], [1, 0, 21, 20], [0, 0, 20, 20], [100, 0, 120, 20]]
    found = graph(boxes, [1, 2, 3, 4], [0.9, 0.8, 0.9, 0.6], one_name=True)
    assert (found.nodes.tolist(), len(found.objects)) == ([1, 3, 4], 4)
    assert graph(boxes, [1, 2, 3, 4], [0.9, 0.8, 0.9, 0.6]).nodes.tolist() == [1, 2, 3, 4]


def test_weights_do_not_depend_on_resolution():
    np.testing.assert_allclose(graph(np.multiply(BOXES, 7), size=(3584, 1792)).weights, graph().weights)


@pytest.mark.parametrize(
    ("other", "link"),
    [
        ([150, 100, 190, 140], (0, "beside", 1)),
        ([120, 110, 160, 150], (0, "overlapping", 1)),
        ([100, 10, 140, 50], (1, "above", 0)),
        ([100, 150, 140, 190], (0, "above", 1)),
        ([110, 110, 120, 120], (1, "within", 0)),
        ([0, 0, 256, 256], (0, "within", 1)),
    ],
)
def test_relations(other, link):
    [(first, relation, second, _)] = graph([[100, 100, 140, 140], other], [0, 1], None).links.tolist()
    assert (first, RELATIONS[relation], second) == link


@given(st.integers(0, 1000), st.booleans())
def test_networkx_round_trip(seed, isolated):
    [original] = scenes(1, 30, seed, faint=5)
    back = ConceptGraph.from_networkx(original.to_networkx(isolated=isolated))
    assert (back.n_concepts, back.nodes.tolist(), back.edges()) == (30, original.nodes.tolist(), original.edges())
    assert sorted(back.links.tolist()) == sorted(original.links.tolist())
    assert (np.sort(back.found) == np.sort(original.found)).all()


def test_networkx_graphs_of_any_kind():
    named = nx.MultiDiGraph([("sofa", "lamp"), ("lamp", "sofa"), ("lamp", "lamp")])
    named.add_node("rug")
    converted = ConceptGraph.from_networkx(named, ["bed", "lamp", "rug", "sofa"])
    assert (converted.nodes.tolist(), converted.edges()) == ([1, 2, 3], [(1, 3, 2)])
    assert converted.to_networkx(["bed", "lamp", "rug", "sofa"]).nodes[3]["name"] == "sofa"
    with pytest.raises(WhyoodError, match="'sofa' is not in the vocabulary"):
        ConceptGraph.from_networkx(named, ["lamp", "rug"])


def test_a_named_node_is_present_even_if_every_word_has_one():
    assert ConceptGraph.from_networkx(nx.empty_graph(["rug"]), ["rug"]).nodes.tolist() == [0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"concepts": [1]}, "each box needs one concept"),
        ({"concepts": [0, 1, 2, 1203]}, "vocabulary of 1203"),
        ({"scores": [1, 1, 1, np.nan]}, "finite"),
        ({"boxes": [[1, 2, 3]]}, "four numbers"),
        ({"merge": "min"}, "merge must be"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(WhyoodError, match=message):
        graph(**options)
