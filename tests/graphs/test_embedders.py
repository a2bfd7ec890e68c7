import networkx as nx
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from tests.support.graphs import scenes
from whyood import graphs as ours
from whyood.archive import read_archive, write_archive
from whyood.errors import NotFittedError
from whyood.graphs import EMBEDDERS, ConceptGraph, make_embedder, restore_embedder

TRAIN, NEW = scenes(60, 20, faint=4), scenes(12, 20, seed=1, most=16, faint=4)
NAMED = ["relations", "prominence", "confidences", "counts", "wl"]
STRUCTURAL = [name for name in EMBEDDERS if name not in NAMED]


def embed(name, graphs, train=TRAIN):
    return make_embedder(name).fit(train).transform(graphs, np.float64)


def clique(concepts, n_concepts=20, boxes=None, **options):
    boxes = boxes or [[20 * n, 0, 20 * n + 10, 10] for n in range(len(concepts))]
    return ConceptGraph.from_boxes(boxes, concepts, size=(256, 256), n_concepts=n_concepts, **options)


@pytest.mark.parametrize("name", EMBEDDERS)
def test_rows_are_repeatable_and_free_of_their_batch_and_survive_saving(name, tmp_path):
    embedder = make_embedder(name).fit(TRAIN)
    rows = embedder.transform(NEW)
    assert rows.shape == (len(NEW), embedder.width) and len(np.unique(rows, axis=0)) > 4
    np.testing.assert_array_equal(clone(embedder).fit(TRAIN).transform(NEW), rows)
    np.testing.assert_allclose(np.vstack([embedder.transform([graph]) for graph in NEW]), rows, rtol=1e-4, atol=1e-5)
    write_archive(tmp_path / "saved", "embedder", embedder.state())
    np.testing.assert_array_equal(restore_embedder(read_archive(tmp_path / "saved", "embedder")).transform(NEW), rows)
    with pytest.raises(NotFittedError):
        clone(embedder).transform(NEW)


@pytest.mark.parametrize("name", EMBEDDERS)
def test_any_graph_is_accepted(name):
    odd = [nx.Graph(), nx.empty_graph(1), nx.Graph([("a", "b"), ("c", "d")]), clique([]), clique([3]), clique([3, 3])]
    for train in (TRAIN, odd, odd[:1]):
        assert np.isfinite(embed(name, odd + NEW[:2], train)).all()
        assert len(embed(name, [], train)) == 0


@pytest.mark.parametrize("name", STRUCTURAL)
def test_structural_embedders_ignore_the_order_of_nodes(name):
    graphs = [nx.karate_club_graph(), nx.gnp_random_graph(15, 0.15, seed=3), NEW[0].to_networkx()]
    shuffled = [nx.relabel_nodes(g, dict(enumerate(np.random.default_rng(0).permutation(len(g))))) for g in graphs]
    for graph in shuffled[2:]:
        for *_, attributes in graph.edges(data=True):
            del attributes["links"]
    np.testing.assert_allclose(embed(name, shuffled), embed(name, graphs), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("name", EMBEDDERS)
def test_only_the_named_embedders_see_which_concepts_are_there(name):
    one, other = embed(name, [clique([0, 1, 2]), clique([3, 4, 5])])
    assert np.allclose(one, other) == (name in STRUCTURAL)


@pytest.mark.parametrize("name", ["relations", "netlsd", "sf", "fgsd", "ige"])
def test_weights_count_where_the_method_uses_them(name):
    boxes = [[0, 0, 100, 100], [30, 0, 130, 100], [200, 200, 220, 220]]
    weighted, plain = embed(name, [clique([0, 1, 2], boxes=boxes, weighted=w) for w in (True, False)])
    assert not np.allclose(weighted, plain)


def test_only_relations_see_how_objects_lie():
    upper, lower = [0, 0, 50, 50], [0, 100, 50, 150]
    graphs = [clique([0, 1], boxes=[upper, lower]), clique([0, 1], boxes=[lower, upper])]
    assert np.allclose(*embed("prominence", graphs, graphs)) and not np.allclose(*embed("relations", graphs, graphs))


def test_values_on_a_clique_of_four():
    graph = [clique([1, 5, 7, 9], n_concepts=80)]
    assert embed("size", graph).tolist() == [[4]]
    assert embed("sf", graph)[0] == pytest.approx([0] * 77 + [1] * 3 + [0] * 48)
    assert embed("netlsd", graph)[0] == pytest.approx((75 + 3 * np.exp(-np.logspace(-2, 2, 250) * 4 / 3)) / 78)
    histogram = embed("fgsd", graph)[0]
    assert {int(bin): histogram[bin] for bin in histogram.nonzero()[0]} == {0: 76**2 + 4, 7: 2 * 76 * 4, 20: 12}
    assert embed("ige", graph)[0, -60:-50] == pytest.approx([0] * 7 + [4] * 3)


def test_counts_by_hand():
    """Two of concept 0, one of concept 1, and one of a concept that training never saw."""
    values = np.array([np.log(3), np.log(2), np.log(2), 0.5])
    assert embed("counts", [clique([0, 0, 1, 9])], [clique([0, 1])])[0] == pytest.approx(
        values / np.linalg.norm(values)
    )


@pytest.mark.parametrize("name", ["feather", "wavelet", "ldp", "fgsd", "geoscattering", "netlsd", "sf"])
def test_the_active_block_gives_what_the_whole_graph_does(name):
    def whole(graph):
        weights = np.zeros((20, 20))
        weights[np.ix_(graph.nodes, graph.nodes)] = graph.weights
        return ConceptGraph(20, np.arange(20), weights, graph.objects, graph.links, graph.threshold)

    np.testing.assert_allclose(embed(name, NEW), embed(name, [whole(graph) for graph in NEW]), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("embedder", [ours.Graph2Vec(), ours.GL2Vec()], ids=str)
def test_learned_embedders_tell_new_graphs_apart_in_a_pipeline(embedder):
    def graphs(seeds):
        return [
            make(16, n, seed=s) for s in seeds for make, n in ((nx.barabasi_albert_graph, 2), (nx.gnm_random_graph, 18))
        ]

    pipeline = make_pipeline(embedder, LogisticRegression()).fit(graphs(range(30)), [0, 1] * 30)
    assert pipeline.score(graphs(range(30, 50)), [0, 1] * 20) >= 0.9
