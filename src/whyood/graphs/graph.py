"""The visual concept network of one image (Ganguly, Gupta and Chaudhary, 2024)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from whyood.errors import WhyoodError

if TYPE_CHECKING:
    import networkx as nx

#: How one object lies to another. `with` is for edges that came without boxes.
RELATIONS = ("with", "beside", "overlapping", "above", "within")
_WITH, _BESIDE, _OVERLAPPING, _ABOVE, _WITHIN = range(5)

#: Distances are in pixels of the image scaled to this shorter side, whatever its resolution.
UNIT_SIDE = 256
_ALIAS_IOU = 0.7

OBJECT = np.dtype([("concept", "i4"), ("score", "f4"), ("box", "f4", 4), ("alias", "?")], align=True)
LINK = np.dtype([("first", "i4"), ("relation", "i4"), ("second", "i4"), ("strength", "f4")])


@dataclass(frozen=True, eq=False, slots=True)
class ConceptGraph:
    """A graph with a node for each word of a vocabulary, and edges among the concepts found.

    Only those concepts, the active block, are stored: all other nodes are isolated.

    Attributes:
        n_concepts: The size of the vocabulary.
        nodes: (k,) the concepts that are present, ascending.
        weights: (k, k) their edge weights; symmetric, and 0 where there is no edge.
        objects: An `OBJECT` record for each box, with corners as fractions of the image. Those
            that score below `threshold`, or are an `alias`, make no node and are kept as soft evidence.
        links: A `LINK` record for each way in which two concepts lie to each other.
        threshold: The score from which a box counts as an object.
    """

    n_concepts: int
    nodes: np.ndarray
    weights: np.ndarray
    objects: np.ndarray
    links: np.ndarray
    threshold: float

    @classmethod
    def from_boxes(
        cls,
        boxes: ArrayLike,
        concepts: ArrayLike,
        scores: ArrayLike | None = None,
        *,
        size: tuple[float, float],
        n_concepts: int,
        threshold: float = 0.5,
        weighted: bool = True,
        merge: str = "max",
        one_name: bool = False,
    ) -> ConceptGraph:
        """Make the graph that joins every two concepts found in an image.

        Args:
            boxes: (n, 4): x1, y1, x2, y2 in pixels.
            concepts: (n,) positions in the vocabulary.
            scores: (n,) confidences. By default, 1.
            size: The image's (width, height).
            n_concepts: The size of the vocabulary.
            threshold: The score from which a box makes a node.
            weighted: Whether two objects give the weight 1 + (distance between their centres) × IoU, in place of 1.
            merge: "max", "mean" or "sum" over the pairs, where concepts have several objects.
            one_name: Whether a box that lies where a surer one of another concept does is left out: a couch that also
                looks a little like a bed is then no bed.

        Returns:
            The graph.

        Raises:
            WhyoodError: The arrays don't match, or a value is out of range.

        Example:
            >>> ConceptGraph.from_boxes([[0, 0, 4, 4], [2, 2, 8, 8]], [0, 2], size=(10, 10), n_concepts=3)
        """
        corners = np.asarray(boxes, dtype=np.float64)
        if corners.size and corners.shape[1:] != (4,):
            raise WhyoodError(f"each box needs four numbers, but the boxes have the shape {corners.shape}")
        corners = corners.reshape(-1, 4)
        ids = np.asarray(concepts, dtype=np.int64)
        sure = np.ones(len(ids)) if scores is None else np.asarray(scores, dtype=np.float32)
        if not len(corners) == len(ids) == len(sure):
            raise WhyoodError(
                f"got {len(corners)} boxes, {len(ids)} concepts and {len(sure)} scores: "
                "each box needs one concept and one score"
            )
        if len(ids) and not 0 <= ids.min() <= ids.max() < n_concepts:
            raise WhyoodError(f"concepts must be indices into a vocabulary of {n_concepts} names")
        if not np.isfinite(corners.sum() + sure.sum()) or min(size) <= 0:
            raise WhyoodError("boxes and scores must be finite, and the image's size positive")
        objects = np.zeros(len(ids), OBJECT)
        objects["concept"], objects["score"] = ids, sure
        objects["box"] = corners / (*size, *size)
        if one_name:
            counted = is_found(objects, threshold)
            objects["alias"][counted] = _find_aliases(objects[counted])
        return cls.from_objects(objects, size, n_concepts, threshold, weighted, merge)

    @classmethod
    def from_objects(
        cls,
        objects: np.ndarray,
        size: tuple[float, float],
        n_concepts: int,
        threshold: float = 0.5,
        weighted: bool = True,
        merge: str = "max",
    ) -> ConceptGraph:
        """As `from_boxes`, for `OBJECT` records such as another graph's."""
        if merge not in ("max", "mean", "sum"):
            raise WhyoodError(f"merge must be max, mean or sum, not {merge!r}")
        if not threshold > 0:
            raise WhyoodError(f"threshold must be above 0, not {threshold!r}")
        found = objects[is_found(objects, threshold)]
        found = found[np.argsort(found["concept"], kind="stable")]
        starts = np.flatnonzero(np.diff(found["concept"], prepend=-1))
        nodes = found["concept"][starts].astype(np.int64)
        if len(nodes) < 2:
            weights = np.zeros((len(nodes), len(nodes)))
            return cls(n_concepts, nodes, weights, objects, np.empty(0, LINK), threshold)

        pixels = found["box"] * (np.array((*size, *size)) * (UNIT_SIDE / min(size)))
        pair_weights, relations = _relate_pairs(pixels)
        if not weighted:
            pair_weights = np.ones_like(pair_weights)
        reduce = (np.maximum if merge == "max" else np.add).reduceat
        weights = reduce(reduce(pair_weights, starts, axis=0), starts, axis=1)
        if merge == "mean":
            counts = np.diff(starts, append=len(found))
            weights /= counts[:, None] * counts
        np.fill_diagonal(weights, 0)
        links = _make_links(found, relations, threshold)
        return cls(n_concepts, nodes, weights, objects, links, threshold)

    @property
    def found(self) -> np.ndarray:
        """The objects that make the nodes."""
        return self.objects[is_found(self.objects, self.threshold)]

    @property
    def counts(self) -> np.ndarray:
        """How many objects each of `nodes` has."""
        return (self.found["concept"] == self.nodes[:, None]).sum(axis=1)

    def edges(self) -> list[tuple[int, int, float]]:
        """Each edge once, as (lower concept, higher concept, weight)."""
        rows, columns = np.nonzero(np.triu(self.weights))
        ends = self.nodes[rows].tolist(), self.nodes[columns].tolist()
        return list(zip(*ends, self.weights[rows, columns].tolist(), strict=True))

    def to_networkx(self, vocabulary: Sequence[str] | None = None, *, isolated: bool = True) -> "nx.Graph":  # noqa: UP037
        """Convert it to a NetworkX graph, which `from_networkx` turns back.

        Args:
            vocabulary: The concepts' names.
            isolated: Whether to include the concepts that are absent.

        Returns:
            A graph on the nodes 0, 1, 2, ... Nodes have `count`, `confidence` and, given a vocabulary, `name`. Edges
            have `weight`.
        """
        from whyood.graphs.exchange import to_networkx

        return to_networkx(self, vocabulary, isolated)

    @staticmethod
    def from_networkx(graph: Any, vocabulary: Sequence[str] | None = None) -> ConceptGraph:
        """Convert any NetworkX graph: empty, disconnected, directed or with parallel edges.

        Args:
            graph: The graph. Integer nodes are concepts.
            vocabulary: Where other nodes are looked up. Without it they are numbered in sorted order, which suits
                only the embedders that ignore identity.

        Returns:
            The concept graph.

        Raises:
            WhyoodError: A node is not in the vocabulary, or a weight can't be used.
        """
        from whyood.graphs.exchange import from_networkx

        return from_networkx(graph, vocabulary)


def is_found(objects: np.ndarray, threshold: float | np.ndarray) -> np.ndarray:
    """Which `OBJECT` records count as objects, and not only as soft evidence."""
    return (objects["score"] >= threshold) & ~objects["alias"]


def stack_records(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Arrays of one record type as one, read-only. np.concatenate compares the types, at many times the cost."""
    return np.frombuffer(b"".join([part.tobytes() for part in parts]), parts[0].dtype)


def measure_prominence(objects: np.ndarray, threshold: float | np.ndarray) -> np.ndarray:
    """How much each object stands out: its score, in thresholds, times the root of its area."""
    box = objects["box"].astype(np.float64)
    area = np.maximum(box[:, 2] - box[:, 0], 0) * np.maximum(box[:, 3] - box[:, 1], 0)
    return objects["score"] / threshold * np.sqrt(area)


def _measure_overlaps(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each box's area, and for each two boxes their shared area and IoU."""
    x1, y1, x2, y2 = boxes.T
    areas = np.maximum(x2 - x1, 0) * np.maximum(y2 - y1, 0)
    shared = np.maximum(np.minimum.outer(x2, x2) - np.maximum.outer(x1, x1), 0)
    shared *= np.maximum(np.minimum.outer(y2, y2) - np.maximum.outer(y1, y1), 0)
    return areas, shared, shared / np.maximum(np.add.outer(areas, areas) - shared, 1e-12)


def _find_aliases(objects: np.ndarray) -> np.ndarray:
    scores, concepts = objects["score"], objects["concept"]
    rivals = (scores[:, None] < scores) & (concepts[:, None] != concepts)
    return (rivals & (_measure_overlaps(objects["box"])[2] > _ALIAS_IOU)).any(axis=1)


def _relate_pairs(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weight of each two boxes, and how box i lies to box j (-1 where j to i says it)."""
    areas, shared, iou = _measure_overlaps(boxes)
    right, down = (np.subtract.outer(sums, sums) / 2 for sums in (boxes[:, :2] + boxes[:, 2:]).T)
    weights = 1 + np.hypot(right, down) * iou

    relations = np.where(np.abs(right) >= np.abs(down), _BESIDE, np.where(down < 0, _ABOVE, -1))
    relations[shared > 0.1 * np.minimum.outer(areas, areas)] = _OVERLAPPING
    within = shared > 0.8 * areas[:, None]
    relations[within & ~within.T] = _WITHIN
    relations[within.T & ~within] = -1
    return weights, relations


def _make_links(found: np.ndarray, relations: np.ndarray, threshold: float) -> np.ndarray:
    """Each (concept, relation, concept) once, as strong as its most prominent two objects."""
    concepts = found["concept"].astype(np.int64)
    order = np.subtract.outer(concepts, concepts)
    # A relation that reads both ways is kept once, with the lower concept first.
    i, j = np.nonzero(np.where(relations >= _ABOVE, order != 0, (relations >= 0) & (order < 0)))
    standing = measure_prominence(found, threshold)
    links = np.empty(len(i), LINK)
    links["first"], links["relation"], links["second"] = concepts[i], relations[i, j], concepts[j]
    links["strength"] = np.sqrt(standing[i] * standing[j])
    links = links[np.argsort(-links["strength"], kind="stable")]
    return links[np.unique(make_link_keys(links), return_index=True)[1]]


def make_link_keys(links: np.ndarray) -> np.ndarray:
    """One integer for each kind of link."""
    pair = (links["first"].astype(np.int64) << 24) + links["second"]
    return pair * len(RELATIONS) + links["relation"]
