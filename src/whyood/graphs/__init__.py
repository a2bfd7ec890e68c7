"""Concept graphs and their embedders. This layer takes plain arrays, and knows nothing of models."""

from typing import Any

from whyood.errors import UsageError
from whyood.graphs.base import Embedder
from whyood.graphs.graph import RELATIONS, ConceptGraph
from whyood.graphs.identity import ConceptWL, Confidences, Counts, Prominence, Relations, Size
from whyood.graphs.learned import GL2Vec, Graph2Vec
from whyood.graphs.node_signals import LDP, FeatherGraph, GeoScattering, WaveletCharacteristic
from whyood.graphs.spectral import FGSD, IGE, SF, NetLSD

EMBEDDERS: dict[str, type[Embedder]] = {
    "relations": Relations,
    "prominence": Prominence,
    "confidences": Confidences,
    "counts": Counts,
    "wl": ConceptWL,
    "size": Size,
    "graph2vec": Graph2Vec,
    "gl2vec": GL2Vec,
    "wavelet": WaveletCharacteristic,
    "ldp": LDP,
    "feather": FeatherGraph,
    "netlsd": NetLSD,
    "sf": SF,
    "fgsd": FGSD,
    "geoscattering": GeoScattering,
    "ige": IGE,
}


def make_embedder(name: str) -> Embedder:
    """An embedder with default settings, by its name in `EMBEDDERS` or that of its class."""
    for short, kind in EMBEDDERS.items():
        if name.lower() in (short, kind.__name__.lower()):
            return kind()
    raise UsageError(f"no embedder is called {name!r}: choose from {', '.join(EMBEDDERS)}")


def restore_embedder(state: dict[str, Any]) -> Embedder:
    """The embedder whose `state()` this is."""
    embedder = make_embedder(state["class"])
    for name, value in state["attributes"].items():
        setattr(embedder, name, value)
    return embedder


__all__ = [
    "EMBEDDERS",
    "FGSD",
    "IGE",
    "LDP",
    "RELATIONS",
    "SF",
    "ConceptGraph",
    "ConceptWL",
    "Confidences",
    "Counts",
    "Embedder",
    "FeatherGraph",
    "GL2Vec",
    "GeoScattering",
    "Graph2Vec",
    "NetLSD",
    "Prominence",
    "Relations",
    "Size",
    "WaveletCharacteristic",
    "make_embedder",
    "restore_embedder",
]
