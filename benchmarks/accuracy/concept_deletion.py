"""Whether deleting the object that `vcn` blames lowers the score more than deleting another that it found."""

from dataclasses import replace

import numpy as np

from tests.support import data
from whyood.detectors import VCN
from whyood.ensemble.pipeline import open_pipeline


def without(found, concept):
    kept = found.concepts != concept
    return replace(found, boxes=found.boxes[kept], concepts=found.concepts[kept], scores=found.scores[kept])


def main():
    pipeline, random, falls = open_pipeline(["vcn"]), np.random.default_rng(0), {}
    normal, unusual = (
        pipeline.read_for_scoring(data.images(f"scenes/{split}.parquet", [label], most=most)).store.signals.objects
        for split, label, most in (("train", "living_room", 300), ("test", "dining_room", 100))
    )
    names = pipeline.models.finder.vocabulary
    detector = VCN().fit(objects=normal, vocabulary=names)
    for found in unusual:
        evidence = detector.explain(found)
        present = list(evidence.scene.nodes)
        surplus = next((f for f in evidence.findings if f.change == "unexpected" and f.count and not f.relation), None)
        if surplus and len(present) > 1:
            other = random.choice([name for name in present if name != surplus.concept])
            changed = [without(found, names.index(name)) for name in (surplus.concept, other)]
            kind = "more than usual" if surplus.usual else "none is usual"
            falls.setdefault(kind, []).append(evidence.score - detector.score(objects=changed))
    for kind, pairs in falls.items():
        blamed, other = np.array(pairs).T
        print(f"{kind}: the score falls by {blamed.mean():.2f}, against {other.mean():.2f} for another concept;")
        print(f"  it falls further in {(blamed > other).sum()} of {len(pairs)} images")


PARTS = [main]
