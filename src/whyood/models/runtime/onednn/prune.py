"""Cutting from a fused tape the work that no reader sees.

A transformer that gives its class token alone still computes every other token in its last block.
"""

from collections import defaultdict
from dataclasses import replace

from torch import Tensor

from whyood.models.layers import Site
from whyood.models.runtime.onednn.trace import Step, Tape, Value


def pruned(tape: Tape, sites: frozenset[Site]) -> Tape:
    """A tape that shows only `sites`. The caller checks its outputs."""
    steps = [step for step in tape.steps if type(step.function) is not Site or step.function in sites]
    # For each value, what its readers use: the first row along some axis, or with None all of it.
    used: dict[Value, set[int | None]] = defaultdict(set, {tape.end: {None}})
    cuts: dict[Step, dict[Value, int]] = {}
    for step in reversed(steps):
        axes = used[step.results[0]] if len(step.results) == 1 else {None}
        cuts[step] = _cuts(step, next(iter(axes)) if len(axes) == 1 else None)
        for value in step.reads:
            used[value].add(cuts[step].get(value))
    kept = []
    for step in steps:
        for value, axis in cuts[step].items():
            row = Value(value.shape)
            kept.append(Step(Tensor.narrow, (value, axis, 0, 1), results=(row,)))
            step = replace(step, args=tuple(row if arg is value else arg for arg in step.args))
        kept.append(step)
    return Tape(tape.start, kept, tape.end)


def _cuts(step: Step, axis: int | None) -> dict[Value, int]:
    """The inputs of which one row will do, if only the first along `axis` of the result is used."""
    first, rest = next(iter(step.args), None), list(step.args[1:])
    if not isinstance(first, Value) or step.name == "":
        return {}
    if step.name == "__getitem__":
        return {first: 1} if step.reads == [first] and rest == [(slice(None), 0)] else {}
    last = len(first.shape) - 1
    if axis is None or axis == len(step.results[0].shape) - 1:
        return {}
    if step.name == "add" and len(step.reads) == len(step.args) == 2 and first.shape == rest[0].shape:
        return dict.fromkeys(step.reads, axis)
    if step.name == "attend":
        return {first: axis} if axis == last - 1 and step.reads.count(first) == 1 else {}
    if step.reads != [first]:
        return {}
    if step.name == "transpose" and len(rest) == 2:
        one, other = (dim % (last + 1) for dim in rest)
        return {first: {one: other, other: one}.get(axis, axis)}
    along_last = step.name == "multiply" or (step.name == "layer_norm" and len(rest[0]) == 1)
    reshapes_later = step.name in ("flatten", "unflatten") and rest and rest[0] % (last + 1) > axis
    return {first: axis} if along_last or reshapes_later else {}
