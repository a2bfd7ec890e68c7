"""What a monitor says of some images."""

from dataclasses import dataclass

import numpy as np

_KNOWN_NOTE = "also in the normal set"


@dataclass(frozen=True)
class Verdicts:
    """Arrays with a row for each of N images."""

    scores: np.ndarray
    p_values: np.ndarray
    """NaN where the score is not finite."""
    columns: np.ndarray
    """(N, detectors): each detector's own score."""
    leaders: np.ndarray
    """The column that adds most to each score, or -1 where likeness to known examples does."""
    classes: np.ndarray
    """The predicted class's name, or None."""
    confidences: np.ndarray
    """The predicted class's softmax probability, or NaN."""
    reasons: np.ndarray
    """Why the image is flagged, or None."""
    known: np.ndarray
    """Whether the image is also in the normal set."""
    regions: np.ndarray
    """The `Region` of a flagged image in which one stands out, or None."""

    @classmethod
    def join(cls, parts: list[Verdicts], order: np.ndarray) -> Verdicts:
        """Lay the parts end to end, and take their rows in `order`."""
        return cls(**{name: np.concatenate([vars(part)[name] for part in parts])[order] for name in vars(parts[0])})


def add_known_note(reason: str | None, known: bool) -> str | None:
    """Add to an image's reason that it is in the normal set, if it is `known`."""
    if not known:
        return reason
    return f"{reason} ({_KNOWN_NOTE})" if reason else _KNOWN_NOTE


def has_known_note(reason: str | None) -> bool:
    """Tell whether a reason says that its image is in the normal set."""
    return (reason or "").removesuffix(")").endswith(_KNOWN_NOTE)
