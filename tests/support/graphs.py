"""Random concept graphs."""

import sys
from collections import namedtuple
from importlib import import_module
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np

from whyood.graphs import ConceptGraph


def scene(random, n_concepts, most=12, least=0, faint=0, **options):
    """A graph of random boxes, with `least` to `most` concepts and `faint` boxes below the threshold."""
    present = random.choice(n_concepts, random.integers(least, most + 1), replace=False)
    concepts = np.concatenate([present, present[: len(present) // 3], random.integers(n_concepts, size=faint)])
    scores = random.uniform(0.5, 1, len(concepts))
    scores[len(scores) - faint :] -= 0.5
    corners = random.uniform(0, 160, (len(concepts), 2))
    boxes = np.hstack([corners, corners + random.uniform(16, 96, corners.shape)])
    return ConceptGraph.from_boxes(boxes, concepts, scores, size=(256, 256), n_concepts=n_concepts, **options)


def scenes(count, n_concepts, seed=0, **options):
    random = np.random.default_rng(seed)
    return [scene(random, n_concepts, **options) for _ in range(count)]


def import_karateclub():
    """Import the peer, or return None. Where gensim has no build, a stand-in lets all but its training run."""
    if not find_spec("karateclub"):
        return None
    if "gensim" not in sys.modules and not find_spec("gensim"):
        stand_in = SimpleNamespace(Doc2Vec=None, Word2Vec=None, TaggedDocument=namedtuple("Document", "words tags"))
        sys.modules |= {f"gensim{part}": stand_in for part in ("", ".models", ".models.doc2vec", ".models.word2vec")}
    return import_module("karateclub")
