"""Why an image got its verdict, and what a monitor has learned, as plain data."""

import base64
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

import numpy as np
from torch import Tensor

from whyood.io.atomic import StrPath


class _Drawable:
    def to_dict(self) -> dict[str, Any]:
        """JSON values alone, with pictures in base64."""
        return _plain(self)

    def save(self, path: StrPath) -> None:
        """Write a .html page, a .png picture or .json data."""
        from whyood.report.explanations import save

        save(self, path)

    def _repr_html_(self) -> str:
        from whyood.report.explanations import page
        from whyood.report.html import framed

        return framed(page(self))


@dataclass(frozen=True)
class Example:
    """A normal image. `thumbnail` is a JPEG, or None in a monitor that keeps no pictures."""

    path: str
    label: str | None
    thumbnail: bytes | None
    distance: float | None = None
    """The cosine distance of its features from those of the image explained."""

    def __repr__(self) -> str:
        return f"Example({self.path!r}, label={self.label!r}, distance={self.distance})"


@dataclass(frozen=True)
class Finding:
    """One detector's `evidence`. Unless it `raised_alarm`, it is context, and played no leading part."""

    detector: str
    evidence: Any
    raised_alarm: bool = False


@dataclass(frozen=True, repr=False)
class Explanation(_Drawable):
    """One image's verdict, as in its row of the results, with the evidence. `picture` is a JPEG."""

    path: str
    score: float
    p_value: float
    is_ood: bool
    predicted_class: str | None
    reason: str | None
    scores: dict[str, float]
    picture: bytes | None = None
    neighbours: tuple[Example, ...] = ()
    findings: tuple[Finding, ...] = ()

    def __repr__(self) -> str:
        verdict = "unusual" if self.is_ood else "normal"
        return f"{self.path}: {verdict} (p = {self.p_value:.2g})" + (f", {self.reason}" if self.reason else "")


@dataclass(frozen=True, repr=False)
class Description(_Drawable):
    """What a monitor has learned: `facts` by name, typical normal images, and each detector's own account."""

    facts: dict[str, str]
    examples: tuple[Example, ...]
    findings: tuple[Finding, ...]

    def __repr__(self) -> str:
        return "\n".join(f"{name}: {fact}" for name, fact in self.facts.items())


def _plain(node: Any) -> Any:
    if is_dataclass(node):
        kind = {"kind": node.kind} if hasattr(node, "kind") else {}
        return kind | {item.name: _plain(getattr(node, item.name)) for item in fields(node)}
    if isinstance(node, dict):
        return {str(key): _plain(value) for key, value in node.items()}
    if isinstance(node, np.ndarray | np.generic | Tensor):
        return _plain(node.tolist())
    if isinstance(node, list | tuple):
        return [_plain(item) for item in node]
    if isinstance(node, float) and not np.isfinite(node):
        return None
    return base64.b64encode(node).decode() if isinstance(node, bytes) else node
