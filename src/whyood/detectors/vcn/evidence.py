"""What `VCN.explain` and `VCN.describe` return: plain data, in the vocabulary's words."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from whyood.graphs import RELATIONS, ConceptGraph


@dataclass(frozen=True)
class Box:
    """One object. `corners` are x1, y1, x2, y2 as fractions of the upright image."""

    concept: str
    confidence: float
    corners: tuple[float, ...]


@dataclass(frozen=True)
class Edge:
    """A link between two concepts, read as "`first` `relation` `second`", from how their most prominent objects lie."""

    first: str
    relation: str
    second: str
    weight: float


@dataclass(frozen=True)
class Scene:
    """One image's graph. `nodes` has each concept's number of objects, and `picture` is a JPEG, if one was kept."""

    nodes: dict[str, int]
    edges: list[Edge]
    boxes: list[Box]
    size: tuple[int, int]
    path: str = ""
    label: str = ""
    picture: bytes | None = None

    @classmethod
    def of(cls, graph: ConceptGraph, names: Sequence[str], size: tuple[int, int]) -> Scene:
        """Describe a graph in the vocabulary's words."""
        weights = {(low, high): weight for low, high, weight in graph.edges()}
        edges = []
        for first, relation, second, _ in sorted(graph.links.tolist(), key=lambda link: -link[3]):
            if weight := weights.pop((min(first, second), max(first, second)), None):
                edges.append(Edge(names[first], RELATIONS[relation], names[second], weight))
        nodes = {names[concept]: count for concept, count in zip(graph.nodes, graph.counts.tolist(), strict=True)}
        boxes = [Box(names[concept], score, tuple(box.tolist())) for concept, score, box, _ in graph.found.tolist()]
        return cls(nodes, edges, boxes, size)


@dataclass(frozen=True)
class ConceptChange:
    """One concept, or one relation between two, that raises the score.

    `effect` is how far the score falls when this is made as in normal images. `count` and `usual` are the numbers
    of objects here and in the median normal image, and `share` is the fraction of normal images that have any.
    """

    change: Literal["unexpected", "missing"]
    concept: str
    effect: float
    count: int
    usual: int
    share: float
    text: str
    relation: str = ""
    other: str = ""


@dataclass(frozen=True)
class ConceptEvidence:
    """Why one image gets its score. `findings` are ranked by their effect, and `sentence` tells the first few."""

    kind: ClassVar[str] = "concepts"

    score: float
    sentence: str
    findings: list[ConceptChange]
    scene: Scene
    nearest: Scene


@dataclass(frozen=True)
class UsualConcepts:
    """One kind of image: the share that have each of its commonest concepts, and the most typical one."""

    label: str
    images: int
    shares: dict[str, float]
    typical: Scene


@dataclass(frozen=True)
class ConceptSummary:
    """What is usual in the normal images. `empty` is the share in which no object reached the threshold."""

    kind: ClassVar[str] = "concepts"

    classes: list[UsualConcepts]
    empty: float
