"""What raises an image's score, found by changing one thing at a time and scoring the graph again.

That is true to any embedder and scorer: a concept or relation is named only if making it as in normal images
lowers the score.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from whyood.detectors.vcn.bank import Norms
from whyood.detectors.vcn.embedding import GraphRule
from whyood.detectors.vcn.evidence import Finding
from whyood.detectors.vcn.wording import concept_text, relation_text
from whyood.graphs import RELATIONS, ConceptGraph
from whyood.graphs.graph import link_keys, prominence

# How many of a graph's concepts, and of its relations, are tried: the most prominent.
_MOST_TRIED = 12
# An effect below this share of the largest is left out.
_LEAST_EFFECT = 0.02

Trial = tuple[Finding, ConceptGraph]


def find(
    graph: ConceptGraph,
    size: tuple[int, int],
    other: ConceptGraph,
    norms: Norms,
    names: Sequence[str],
    rule: GraphRule,
    score: Callable[[Sequence[ConceptGraph]], np.ndarray],
) -> list[Finding]:
    """The findings by effect, against the `norms` of its kind and against the nearest normal graph, `other`."""
    trials = [*_concepts(graph, other, size, norms, names, rule), *_relations(graph, other, norms, names)]
    own, *changed = score([graph, *(trial for _, trial in trials)]).tolist()
    findings = [replace(finding, effect=own - new) for (finding, _), new in zip(trials, changed, strict=True)]
    findings.sort(key=lambda finding: -finding.effect)
    least = max(1e-6 * max(abs(own), 1e-3), _LEAST_EFFECT * findings[0].effect if findings else 0)
    return [finding for finding in findings if finding.effect > least]


def _concepts(
    graph: ConceptGraph, other: ConceptGraph, size: tuple[int, int], norms: Norms, names: Sequence[str], rule: GraphRule
) -> Iterator[Trial]:
    """Each concept's objects swapped for the typical ones; or, for a concept of the nearest graph alone, for its."""
    usual = [concept for concept, _ in norms.concepts.most_common(_MOST_TRIED)]
    lacking = [concept for concept in _prominent(other) if concept in other.nodes and concept not in graph.nodes]
    for concept in dict.fromkeys([*_prominent(graph), *usual, *lacking]):
        own = graph.objects["concept"] == concept
        here, typical = graph.objects[own], norms.typical.get(concept, graph.objects[:0])
        if concept in lacking and typical["score"].max(initial=0) < graph.threshold:
            typical = other.objects[other.objects["concept"] == concept]
        if not len(here) and not len(typical):
            continue
        (count, amount), (normal, normal_amount) = (_amount(objects, graph.threshold) for objects in (here, typical))
        more = (count, amount) > (normal, normal_amount)
        share = norms.concepts[concept] / norms.images
        text = concept_text(names[concept], count, normal, more)
        finding = Finding("unexpected" if more else "missing", names[concept], 0.0, count, normal, share, text)
        yield finding, rule.rebuilt(np.concatenate([graph.objects[~own], typical]), size, graph.threshold)


def _relations(graph: ConceptGraph, other: ConceptGraph, norms: Norms, names: Sequence[str]) -> Iterator[Trial]:
    """Each link that most normal images lack taken away, and each of the nearest graph's added where it can be."""
    keys = link_keys(graph.links)
    possible = np.isin(other.links["first"], graph.nodes) & np.isin(other.links["second"], graph.nodes)
    lacking = other.links[possible & ~np.isin(link_keys(other.links), keys)]
    for links, present in ((graph.links, True), (lacking, False)):
        for place in np.argsort(-links["strength"])[:_MOST_TRIED]:
            link = links[[place]]
            share = norms.links[int(link_keys(link)[0])] / norms.images
            if present and share >= 0.5:
                continue
            words = names[link["first"][0]], RELATIONS[link["relation"][0]], names[link["second"][0]]
            text = relation_text(*words, present)
            finding = Finding(
                "unexpected" if present else "missing",
                words[0],
                0.0,
                int(present),
                int(not present),
                share,
                text,
                *words[1:],
            )
            yield finding, replace(graph, links=np.delete(links, place) if present else np.append(graph.links, link))


def _prominent(graph: ConceptGraph) -> list[int]:
    """Concepts that are present, and then faint ones, each by its most prominent object."""
    objects = graph.objects
    order = np.lexsort((-prominence(objects, graph.threshold), objects["score"] < graph.threshold))
    return list(dict.fromkeys(objects["concept"][order].tolist()))[:_MOST_TRIED]


def _amount(objects: np.ndarray, threshold: float) -> tuple[int, float]:
    return int((objects["score"] >= threshold).sum()), float(np.square(prominence(objects, threshold)).sum())
