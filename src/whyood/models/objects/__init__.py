"""Finding the objects in an image: with a transformers model, or in a file of another detector's results."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from whyood.errors import UsageError
from whyood.models.objects.coco_file import FileFinder
from whyood.models.objects.vocabulary import Vocabulary, read_vocabulary
from whyood.signals.detections import ObjectFinder

DEFAULT_MODEL = "google/owlvit-base-patch32"


def open_finder(
    model: str | None = None,
    vocabulary: str | Path | Sequence[str] | None = None,
    detections: str | Path | None = None,
    *,
    device: str = "auto",
    precision: str = "auto",
) -> ObjectFinder:
    """A finder for a hub id or folder (with settings, as in `ID:side=768,threshold=0.2`), or for a COCO file."""
    words = None if vocabulary is None else read_vocabulary(vocabulary)
    if detections is not None:
        if model is not None:
            raise UsageError("give an object model or a detections file, not both")
        return FileFinder.open(Path(detections), words)
    from whyood.models.objects.loading import open_model  # transformers takes seconds to import

    return open_model(str(model or DEFAULT_MODEL), words, device, precision)


def restore_finder(
    state: dict[str, Any], *, detections: str | Path | None = None, device: str = "auto", precision: str | None = None
) -> ObjectFinder:
    """The finder whose `state()` this is. One that read a file needs `detections` for the new images."""
    if state["kind"] == "file":
        return FileFinder.restore(state, None if detections is None else Path(detections))
    if detections is not None:
        raise UsageError(
            f"this monitor finds objects with {state['model']}, and its threshold doesn't hold for another "
            "detector's: leave the detections file out, or fit again with one"
        )
    from whyood.models.objects.loading import restore_model

    return restore_model(state, device, precision)


__all__ = ["DEFAULT_MODEL", "Vocabulary", "open_finder", "read_vocabulary", "restore_finder"]
