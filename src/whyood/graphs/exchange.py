"""Concept graphs to and from NetworkX."""

from collections.abc import Hashable, Sequence
from numbers import Integral
from typing import Any

import networkx as nx
import numpy as np

from whyood.errors import WhyoodError
from whyood.graphs.graph import LINK, OBJECT, RELATIONS, ConceptGraph


def to_networkx(graph: ConceptGraph, vocabulary: Sequence[str] | None, isolated: bool) -> nx.Graph:
    """Convert a concept graph, as `ConceptGraph.to_networkx` describes."""
    out = nx.Graph(n_concepts=graph.n_concepts, threshold=graph.threshold)
    nodes = graph.nodes.tolist()
    out.add_nodes_from(range(graph.n_concepts) if isolated else nodes, count=0, confidence=0.0)
    for concept, score, box, alias in graph.objects.tolist():
        if concept in out:
            node = out.nodes[concept]
            node["confidence"] = max(node["confidence"], score)
            node.setdefault("objects", []).append((score, box.tolist(), alias))
    nx.set_node_attributes(out, dict(zip(nodes, graph.counts.tolist(), strict=True)), "count")
    if vocabulary is not None:
        nx.set_node_attributes(out, dict(enumerate(vocabulary)), "name")
    out.add_weighted_edges_from(graph.edges())
    for first, relation, second, strength in graph.links.tolist():
        links = out.edges[first, second].setdefault("links", [])
        links.append((first, RELATIONS[relation], second, strength))
    return out


def from_networkx(graph: Any, vocabulary: Sequence[str] | None) -> ConceptGraph:
    """Convert a NetworkX graph, as `ConceptGraph.from_networkx` describes."""
    if not isinstance(graph, nx.Graph):
        kind = type(graph).__name__
        raise WhyoodError(f"expected a ConceptGraph or a NetworkX graph, got {kind}")
    concept_of, n_concepts = _number_nodes(graph, vocabulary)
    threshold = graph.graph.get("threshold", 0.5)

    edges, links = [], []
    for one, other, attributes in graph.edges(data=True):
        weight = attributes.get("weight", 1.0)
        if not 0 <= weight < np.inf:
            raise WhyoodError(f"the edge {one!r} - {other!r} has the weight {weight}: not from 0 up")
        if one != other and weight:
            low, high = sorted((concept_of[one], concept_of[other]))
            edges.append((low, high, weight))
            for first, relation, second, strength in attributes.get("links", [(low, "with", high, 1.0)]):
                links.append((first, RELATIONS.index(relation), second, strength))

    joined = {end for edge in edges for end in edge[:2]}
    present, objects = set(joined), []
    for node, attributes in graph.nodes(data=True):
        concept = concept_of[node]
        # A graph that numbers the whole vocabulary says nothing by having a node: only by its edges.
        named = vocabulary is not None and node != concept
        count = attributes.get("count", int(named or concept in joined or len(graph) < n_concepts))
        if count:
            present.add(concept)
        whole_frame = [(attributes.get("confidence", 1.0), (0, 0, 1, 1), False)] * count
        objects += [(concept, *found) for found in attributes.get("objects", whole_frame)]

    nodes = sorted(present)
    place = {concept: index for index, concept in enumerate(nodes)}
    weights = np.zeros((len(nodes), len(nodes)))
    for low, high, weight in edges:
        weights[place[low], place[high]] += weight
    return ConceptGraph(
        n_concepts,
        np.array(nodes, dtype=np.int64),
        weights + weights.T,
        np.array(objects, OBJECT),
        np.array(links, LINK),
        threshold,
    )


def _number_nodes(graph: nx.Graph, vocabulary: Sequence[str] | None) -> tuple[dict[Hashable, int], int]:
    """The concept that each node stands for, and the size of the vocabulary."""
    stated = graph.graph.get("n_concepts", 0) if vocabulary is None else len(vocabulary)
    limit = stated or len(graph)
    if all(isinstance(node, Integral) and 0 <= int(node) < limit for node in graph):
        return {node: int(node) for node in graph}, limit
    names = sorted(graph, key=str) if vocabulary is None else vocabulary
    concept_of = {name: index for index, name in enumerate(names)}
    if unknown := [node for node in graph if node not in concept_of]:
        raise WhyoodError(f"the node {unknown[0]!r} is not in the vocabulary")
    return concept_of, len(names)
