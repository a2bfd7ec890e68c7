"""The embedders beside karateclub's, and their memory, on random concept graphs that the tests use too."""

import resource
import sys
import time

from benchmarks.common.timing import seconds
from tests.support.graphs import import_karateclub, scenes
from whyood.graphs import EMBEDDERS

# How many graphs karateclub gets at 80 and at 1,203 concepts. Its Wavelet needs over 24 GiB for one large graph.
PEER_GRAPHS = {
    "feather": (100, 10),
    "wavelet": (8, 0),
    "ldp": (100, 20),
    "netlsd": (60, 2),
    "sf": (60, 2),
    "fgsd": (100, 3),
    "graph2vec": (1000, 100),
    "gl2vec": (1000, 100),
}


def rate(job, count):
    return count / seconds(job)


def speed():
    """Both sides fit and embed graphs in their own type. The learned embedders get the same graphs on both."""
    karateclub = import_karateclub()
    can_train = sys.modules["gensim.models.doc2vec"].Doc2Vec is not None
    for column, n_concepts in enumerate((80, 1203)):
        graphs = scenes(10_000, n_concepts, seed=column, least=2)
        for name, counts in PEER_GRAPHS.items():
            kind, count = EMBEDDERS[name], counts[column]
            own = graphs[:count] if "2vec" in name else graphs
            ours = max(rate(lambda k=kind, g=own: k().fit_transform(g), len(own)) for _ in range(2))
            line = f"{n_concepts:5} {name:10} {ours:9,.0f} graphs/s"
            if count and (can_train or "2vec" not in name):
                peer, given = getattr(karateclub, kind.__name__)(), [graph.to_networkx() for graph in graphs[:count]]
                theirs = rate(lambda p=peer, g=given: p.fit(g), count)
                line += f"  karateclub {theirs:7.1f}  {ours / theirs:9,.1f}x"
            print(line, flush=True)


def memory(count: int = 200_000):
    """The peak of the whole process, with the graphs and one embedder's output in memory."""
    start = time.perf_counter()
    graphs = scenes(count, 1203, faint=20)
    print(f"{count:,} graphs made in {time.perf_counter() - start:.0f} s", flush=True)
    for name, kind in EMBEDDERS.items():
        speed = rate(lambda k=kind: k().fit_transform(graphs), count)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        print(f"{name:14} {speed:9,.0f} graphs/s  peak so far {peak:.2f} GB", flush=True)


PARTS = [speed, memory]
