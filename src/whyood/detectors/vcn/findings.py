"""What raises an image's score, found by making parts of its graph normal and scoring it again.

That is true to any embedder and scorer: a concept or relation is named only if making it normal lowers the score.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from whyood.detectors.vcn.bank import Norms
from whyood.detectors.vcn.embedding import GraphRule
from whyood.detectors.vcn.evidence import ConceptChange
from whyood.detectors.vcn.wording import describe_concept, describe_relation
from whyood.graphs import RELATIONS, ConceptGraph
from whyood.graphs.graph import is_found, make_link_keys, measure_prominence, stack_records

# How many of a graph's concepts, and of its relations, are tried: the most prominent.
_MOST_TRIED = 12
# An effect below this share of the largest is left out.
_LEAST_EFFECT = 0.02
# A concept or relation that fewer normal images have than this is rare.
_RARE = 0.1

Swaps = dict[int, np.ndarray]
"""For some concepts, the objects that take the place of a graph's own."""


def find_changes(
    graph: ConceptGraph,
    size: tuple[int, int],
    other: ConceptGraph,
    norms: Norms,
    names: Sequence[str],
    rule: GraphRule,
    score: Callable[[Sequence[ConceptGraph]], np.ndarray],
) -> list[ConceptChange]:
    """The findings by effect, against the `norms` of its kind and against the nearest normal graph, `other`.

    Concepts interact: taking a table away may only make its chairs stand out. So a concept's effect is the mean
    of the fall in the score when it is made normal first and when last, which estimates its Shapley value.
    """
    swaps = _choose_normal_objects(graph, other, norms)
    singles = [{concept: objects} for concept, objects in swaps.items()]
    rests = [{key: objects for key, objects in swaps.items() if key != concept} for concept in swaps]
    relations = list(_try_relations(graph, other, norms, names))
    swapped = [_swap_objects(graph, some, size, rule) for some in (swaps, *singles, *rests)]
    scores = score([graph, *swapped, *(trial for _, trial in relations)])
    (own, normal), first, last, relinked = np.split(scores, np.cumsum([2, len(swaps), len(swaps)]))

    findings = [_describe_concept(graph, concept, objects, norms, names) for concept, objects in swaps.items()]
    findings += [finding for finding, _ in relations]
    effects = np.concatenate([(own - first + last - normal) / 2, own - relinked]).tolist()
    least = max(1e-6 * max(abs(own), 1e-3), _LEAST_EFFECT * max(effects, default=0))
    kept = [
        replace(finding, effect=effect) for finding, effect in zip(findings, effects, strict=True) if effect > least
    ]
    return sorted(kept, key=lambda finding: -finding.effect)


def _choose_normal_objects(graph: ConceptGraph, other: ConceptGraph, norms: Norms) -> Swaps:
    """The typical objects of the concepts that stand out in the graph, in normal images or in the nearest one."""
    usual = [concept for concept, _ in norms.concepts.most_common(_MOST_TRIED)]
    concepts = dict.fromkeys([*_list_prominent(graph), *usual, *_list_prominent(other)])
    seen = set(graph.objects["concept"].tolist()) | norms.typical.keys()
    return {concept: norms.typical.get(concept, graph.objects[:0]) for concept in concepts if concept in seen}


def _swap_objects(graph: ConceptGraph, swaps: Swaps, size: tuple[int, int], rule: GraphRule) -> ConceptGraph:
    """Make the graph with some objects replaced.

    Concepts that stay keep their edges, so that a relation's effect is never put down to a concept.
    """
    others = graph.objects[~np.isin(graph.objects["concept"], list(swaps))]
    changed = rule.rebuild(stack_records([others, *swaps.values()]), size, graph.threshold)
    staying, old, new = np.intersect1d(graph.nodes, changed.nodes, assume_unique=True, return_indices=True)
    changed.weights[new[:, None], new] = graph.weights[old[:, None], old]
    links = [
        graph.links[_joins_concepts(graph.links, staying)],
        changed.links[~_joins_concepts(changed.links, staying)],
    ]
    return replace(changed, links=stack_records(links))


def _joins_concepts(links: np.ndarray, concepts: np.ndarray) -> np.ndarray:
    return (links["first"][:, None] == concepts).any(axis=1) & (links["second"][:, None] == concepts).any(axis=1)


def _describe_concept(
    graph: ConceptGraph, concept: int, typical: np.ndarray, norms: Norms, names: Sequence[str]
) -> ConceptChange:
    here, usual = (
        _measure_amount(o, graph.threshold) for o in (graph.objects[graph.objects["concept"] == concept], typical)
    )
    text = describe_concept(names[concept], here[0], usual[0], here > usual)
    share = norms.concepts[concept] / norms.images
    return ConceptChange(
        "unexpected" if here > usual else "missing", names[concept], 0.0, here[0], usual[0], share, text
    )


def _try_relations(
    graph: ConceptGraph, other: ConceptGraph, norms: Norms, names: Sequence[str]
) -> Iterator[tuple[ConceptChange, ConceptGraph]]:
    """Each link that most normal images lack taken away, and each of the nearest graph's added where it can be."""
    keys = make_link_keys(graph.links)
    lacking = other.links[_joins_concepts(other.links, graph.nodes) & ~np.isin(make_link_keys(other.links), keys)]
    for links, present in ((graph.links, True), (lacking, False)):
        for index in np.argsort(-links["strength"])[:_MOST_TRIED]:
            link = links[[index]]
            share = norms.links[int(make_link_keys(link)[0])] / norms.images
            # A relation is beside the point where one of its two concepts is itself unusual.
            ends = [norms.concepts[int(link[end][0])] / norms.images for end in ("first", "second")]
            if min(ends) < _RARE or (share >= 0.5 if present else share < _RARE):
                continue
            words = names[link["first"][0]], RELATIONS[link["relation"][0]], names[link["second"][0]]
            text = describe_relation(*words, present)
            finding = ConceptChange(
                "unexpected" if present else "missing",
                words[0],
                0.0,
                int(present),
                int(not present),
                share,
                text,
                *words[1:],
            )
            yield finding, replace(graph, links=np.delete(links, index) if present else np.append(graph.links, link))


def _list_prominent(graph: ConceptGraph) -> list[int]:
    """Concepts that are present, and then faint ones, each by its most prominent object."""
    objects = graph.objects
    order = np.lexsort((-measure_prominence(objects, graph.threshold), ~is_found(objects, graph.threshold)))
    return list(dict.fromkeys(objects["concept"][order].tolist()))[:_MOST_TRIED]


def _measure_amount(objects: np.ndarray, threshold: float) -> tuple[int, float]:
    return int(is_found(objects, threshold).sum()), float(np.square(measure_prominence(objects, threshold)).sum())
