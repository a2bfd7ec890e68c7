"""Why an image got its verdict, and what a monitor has learned, as plain data."""

import base64
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

import numpy as np
from torch import Tensor

from whyood.io.atomic import StrPath
from whyood.models.preprocess import Preprocess


class _Drawable:
    def to_dict(self) -> dict[str, Any]:
        """Convert it to JSON values.

        Returns:
            A dict of its fields, with pictures in base64.
        """
        return _to_json_values(self)

    def save(self, path: StrPath) -> None:
        """Write it to a file.

        Args:
            path: A .html page, a .png picture or .json data.

        Raises:
            UsageError: The name has another suffix.
            WhyoodError: The file can't be written.
        """
        from whyood.report.explanations import save_explanation

        save_explanation(self, path)

    def _repr_html_(self) -> str:
        from whyood.report.explanations import render_explanation
        from whyood.report.html import wrap_in_frame

        return wrap_in_frame(render_explanation(self))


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
    """Why one image gets its verdict. It draws itself in a notebook.

    Attributes:
        path: The image's name.
        score: Higher is more unusual.
        p_value: The share of normal images that score at least as high.
        is_ood: Whether it is flagged; None from a monitor with too few images for verdicts.
        predicted_class: The class that it is taken for, where there are classes.
        reason: Why it is flagged, in words.
        scores: Each detector's own score.
        picture: A JPEG of the image.
        neighbours: The nearest normal images.
        findings: Each detector's evidence.
        crop: The model's preprocessing, if that cuts part of the frame away.
        beyond: How far its score is beyond those of all the normal images, in words, if it is.
    """

    path: str
    score: float
    p_value: float
    is_ood: bool | None
    predicted_class: str | None
    reason: str | None
    scores: dict[str, float]
    picture: bytes | None = None
    neighbours: tuple[Example, ...] = ()
    findings: tuple[Finding, ...] = ()
    crop: Preprocess | None = None
    beyond: str | None = None

    @property
    def verdict(self) -> str:
        """The verdict in a word or two."""
        return {True: "unusual", False: "normal", None: "no verdict"}[self.is_ood]

    def __repr__(self) -> str:
        rank = f"p = {self.p_value:.2g}" + (f", {self.beyond}" if self.beyond else "")
        return f"{self.path}: {self.verdict} ({rank})" + (f", {self.reason}" if self.reason else "")


@dataclass(frozen=True, repr=False)
class Description(_Drawable):
    """What a monitor has learned. It draws itself in a notebook.

    Attributes:
        facts: What it was fitted on and with, in words.
        examples: Typical normal images.
        findings: Each detector's own account.
    """

    facts: dict[str, str]
    examples: tuple[Example, ...]
    findings: tuple[Finding, ...]

    def __repr__(self) -> str:
        return "\n".join(f"{name}: {fact}" for name, fact in self.facts.items())


def _to_json_values(node: Any) -> Any:
    if is_dataclass(node):
        kind = {"kind": node.kind} if hasattr(node, "kind") else {}
        return kind | {item.name: _to_json_values(getattr(node, item.name)) for item in fields(node)}
    if isinstance(node, dict):
        return {str(key): _to_json_values(value) for key, value in node.items()}
    if isinstance(node, np.ndarray | np.generic | Tensor):
        return _to_json_values(node.tolist())
    if isinstance(node, list | tuple):
        return [_to_json_values(item) for item in node]
    if isinstance(node, float) and not np.isfinite(node):
        return None
    return base64.b64encode(node).decode() if isinstance(node, bytes) else node
