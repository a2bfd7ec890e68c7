"""Changing one node of a saved monitor's tree, as a faulty tool might before it writes a right checksum."""

import copy

import numpy as np
import torch

GONE = object()
_ANY = [GONE, None, "x", -1, 10**12, float("nan"), [], {}, b"x"]


def places(node, path=()):
    """The path of each node; in a list, of the first item alone."""
    keys = node if isinstance(node, dict) else range(len(node))[:1] if isinstance(node, list | tuple) else ()
    for key in keys:
        yield (*path, key)
        yield from places(node[key], (*path, key))


def replacements(tree, path):
    for key in path:
        tree = tree[key]
    if not isinstance(tree, np.ndarray | torch.Tensor) or not tree.ndim:
        return _ANY
    array = torch.as_tensor(tree)
    others = [array[:0], array[:-1], array[..., :1], array[None], array.bool(), array * float("nan"), array * 0]
    return [*_ANY, *(other.numpy() if isinstance(tree, np.ndarray) else other for other in others)]


def altered(node, path, value):
    other = list(node) if isinstance(node, tuple) else copy.copy(node)
    other[path[0]] = altered(node[path[0]], path[1:], value) if path[1:] else value
    if other[path[0]] is GONE:
        del other[path[0]]
    return type(node)(other)
