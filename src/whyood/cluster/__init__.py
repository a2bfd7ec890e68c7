"""Spreading work over a Ray cluster. It needs the `ray` extra."""

from whyood.cluster.joining import join_cluster

__all__ = ["join_cluster"]
