"""Random concept graphs."""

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
