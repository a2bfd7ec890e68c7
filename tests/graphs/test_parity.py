"""The embedders against karateclub, which works on whole graphs where ours work on the active block."""

from collections import Counter
from functools import partial

import networkx as nx
import numpy as np
import pytest

from tests.support.graphs import import_karateclub, scenes
from whyood import graphs as ours

karateclub = import_karateclub()
pytestmark = pytest.mark.skipif(karateclub is None, reason="needs karateclub, installed as in .ci")


def theirs(name, graphs):
    model = getattr(karateclub, name)()
    model.fit([graph.copy() for graph in graphs])
    return model.get_embedding()


def mine(embedder, graphs):
    return embedder.fit(graphs).transform(graphs, dtype=np.float64)


def concept_graphs(n_concepts, count=3):
    found = scenes(count, n_concepts, least=2, most=30) + scenes(1, n_concepts, least=2, most=5, weighted=False)
    return [graph.to_networkx() for graph in found]


def other_graphs():
    """Not cliques: sparse, weighted and disconnected, with no isolated node or with some."""
    random = np.random.default_rng(0)
    graphs = [nx.path_graph(7), nx.gnp_random_graph(20, 0.12, seed=1), nx.barbell_graph(4, 2)]
    for graph in graphs:
        nx.set_edge_attributes(graph, {edge: random.uniform(1, 3) for edge in graph.edges}, "weight")
    return graphs


@pytest.mark.parametrize("graphs", [concept_graphs(80), other_graphs()], ids=["concepts", "others"])
@pytest.mark.parametrize(
    ("embedder", "tolerance"),
    [
        (ours.FeatherGraph(stochastic=False), 1e-11),
        (ours.WaveletCharacteristic(), 1e-11),
        (ours.LDP(), 0),
        (ours.SF(), 1e-11),
        (ours.NetLSD(), 1e-6),
    ],
    ids=lambda value: type(value).__name__,
)
def test_deterministic_embedders_match(embedder, tolerance, graphs):
    expected = theirs(type(embedder).__name__, graphs)
    np.testing.assert_allclose(mine(embedder, graphs), expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("n_concepts", [365, 500, 1203])
@pytest.mark.parametrize(("name", "tolerance"), [("SF", 1e-11), ("NetLSD", 1e-6), ("LDP", 0)])
def test_large_vocabularies_match(name, tolerance, n_concepts):
    graphs = concept_graphs(n_concepts, count=1)[:1]
    np.testing.assert_allclose(mine(getattr(ours, name)(), graphs), theirs(name, graphs), rtol=0, atol=tolerance)


def test_fgsd_matches_but_for_the_zeros_that_karateclub_loses(monkeypatch):
    # At NumPy's own cut-off, the peer inverts a zero eigenvalue wherever that rounds to over 1e-15.
    monkeypatch.setattr(np.linalg, "pinv", partial(np.linalg.pinv, rcond=1e-10))
    graphs = [graph.to_networkx() for graph in scenes(4, 80, least=12, most=30)] + other_graphs()[::2]
    found, expected = mine(ours.FGSD(), graphs), theirs("FGSD", graphs)
    np.testing.assert_array_equal(found[:, 1:], expected[:, 1:])
    assert (found[:, 0] >= expected[:, 0]).all()


def test_geoscattering_matches_on_connected_graphs():
    graphs = [nx.barbell_graph(4, 2), nx.karate_club_graph(), nx.complete_graph(5)]
    found = mine(ours.GeoScattering(matrix_powers=False), graphs)
    np.testing.assert_allclose(found, theirs("GeoScattering", graphs), rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("name", ["Graph2Vec", "GL2Vec"])
def test_token_counts_match(name, monkeypatch):
    """The hashes differ, so a token is known by how often each graph has it."""
    documents = []

    def keep(corpus, **_):
        documents.extend(Counter(document.words) for document in corpus)
        raise InterruptedError

    graphs = other_graphs() + [graph.to_networkx() for graph in scenes(6, 80, most=6)]
    model = getattr(karateclub, name)()
    monkeypatch.setattr(f"{type(model).__module__}.Doc2Vec", keep)
    with pytest.raises(InterruptedError):
        model.fit([graph.copy() for graph in graphs])
    expected = sorted(tuple(document[token] for document in documents) for token in set().union(*documents))

    terms = getattr(ours, name)().tokens([ours.ConceptGraph.from_networkx(graph) for graph in graphs])
    counts = terms.dense(len(graphs), np.unique(terms.keys))[:, :-1]
    assert sorted(map(tuple, counts.T.tolist())) == expected
