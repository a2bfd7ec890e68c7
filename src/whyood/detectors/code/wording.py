"""A reason in plain words, from the patterns that an image shows."""

from typing import NamedTuple


class ClassMatch(NamedTuple):
    """How an image meets one class: `missing` of its `patterns` (0 for a class with none), and their mean confidence.

    `label` is None where there is only one class.
    """

    label: str | None
    patterns: int
    missing: int
    confidence: float


def write_reason(top: ClassMatch, rival: ClassMatch | None) -> str:
    """Write the reason for an image that is taken for `top`. `rival` is a class that lowers its confidence more."""
    if top.label is None:
        return f"it {_describe_match(top, 'the normal images')}"
    if rival is not None:
        return f"it is taken for {top.label}, but partly for {rival.label}, and {_describe_match(rival, 'the latter')}"
    return f"it is taken for {top.label}, and {_describe_match(top, 'that class')}"


def _describe_match(showing: ClassMatch, owner: str) -> str:
    _, patterns, missing, confidence = showing
    if not patterns:
        return f"{owner} had too few normal images to learn patterns from"
    named = f"the {patterns} patterns of {owner}" if patterns > 1 else f"the pattern of {owner}"
    if missing == patterns:
        return f"shows none of {named}" if patterns > 1 else f"lacks {named}"
    if missing:
        return f"lacks {missing} of {named}"
    return f"shows {named}" + (" more weakly than usual" if confidence < 0.5 else " as strongly as usual")
