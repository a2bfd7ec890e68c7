"""Cutting from a fused trace the work that no reader sees.

A transformer that gives its class token alone still computes every other token in its last block.
"""

from collections import defaultdict
from dataclasses import replace

from torch import Tensor

from whyood.models.layers import LayerCall
from whyood.models.runtime.onednn.trace import Op, TensorRef, Trace


def prune_trace(trace: Trace, layer_calls: frozenset[LayerCall]) -> Trace:
    """A trace that shows only `layer_calls`. The caller checks its outputs."""
    ops = [op for op in trace.ops if type(op.function) is not LayerCall or op.function in layer_calls]
    # For each value, what its readers use: the first row along some axis, or with None all of it.
    used: dict[TensorRef, set[int | None]] = defaultdict(set, {trace.end: {None}})
    cuts: dict[Op, dict[TensorRef, int]] = {}
    for op in reversed(ops):
        axes = used[op.results[0]] if len(op.results) == 1 else {None}
        cuts[op] = _find_cuts(op, next(iter(axes)) if len(axes) == 1 else None)
        for value in op.reads:
            used[value].add(cuts[op].get(value))
    kept = []
    for op in ops:
        for value, axis in cuts[op].items():
            row = TensorRef(value.shape)
            kept.append(Op(Tensor.narrow, (value, axis, 0, 1), results=(row,)))
            op = replace(op, args=tuple(row if arg is value else arg for arg in op.args))
        kept.append(op)
    return Trace(trace.start, kept, trace.end)


def _find_cuts(op: Op, axis: int | None) -> dict[TensorRef, int]:
    """The inputs of which one row will do, if only the first along `axis` of the result is used."""
    first, rest = next(iter(op.args), None), list(op.args[1:])
    if not isinstance(first, TensorRef) or op.name == "":
        return {}
    if op.name == "__getitem__":
        return {first: 1} if op.reads == [first] and rest == [(slice(None), 0)] else {}
    last = len(first.shape) - 1
    if axis is None or axis == len(op.results[0].shape) - 1:
        return {}
    if op.name == "add" and len(op.reads) == len(op.args) == 2 and first.shape == rest[0].shape:
        return dict.fromkeys(op.reads, axis)
    if op.name == "attend":
        return {first: axis} if axis == last - 1 and op.reads.count(first) == 1 else {}
    if op.reads != [first]:
        return {}
    if op.name == "transpose" and len(rest) == 2:
        one, other = (dim % (last + 1) for dim in rest)
        return {first: {one: other, other: one}.get(axis, axis)}
    along_last = op.name == "multiply" or (op.name == "layer_norm" and len(rest[0]) == 1)
    reshapes_later = op.name in ("flatten", "unflatten") and rest and rest[0] % (last + 1) > axis
    return {first: axis} if along_last or reshapes_later else {}
