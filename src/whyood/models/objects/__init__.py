"""Finding the objects in an image: with a transformers model, or in a file of another detector's results."""

from collections.abc import Sequence
from typing import Any

from whyood.errors import UsageError
from whyood.io.atomic import StrPath, expand_home
from whyood.models.objects.coco_file import FileFinder
from whyood.models.objects.finder import ObjectFinder
from whyood.models.objects.vocabulary import Vocabulary, read_vocabulary
from whyood.specs import suggest_keywords

DEFAULT_MODEL = "google/owlvit-base-patch32"


@suggest_keywords
def open_finder(
    model: str | None = None,
    vocabulary: StrPath | Sequence[str] | None = None,
    detections: StrPath | None = None,
    *,
    device: str = "auto",
    precision: str = "auto",
) -> ObjectFinder:
    """Open an object detector, or a file of another detector's results.

    Args:
        model: A hub id or folder, with any settings, as in "ID:side=768,threshold=0.2". By default, OWL-ViT.
        vocabulary: The concepts to look for: "coco", a list of words, or a file of them.
        detections: A COCO-format file of objects already found, in place of an object detector.
        device: Where the models run: "auto", "cpu", "cuda", "cuda:1" or "mps".
        precision: "float32", "bfloat16" or "float16"; or "auto" for the fastest that suits the model and device.

    Returns:
        A finder. Pass each image through its `prepare`, and call it with a list of those to get their `Detections`.

    Raises:
        WhyoodError: The model, the vocabulary or the file can't be read.
    """
    words = None if vocabulary is None else read_vocabulary(vocabulary)
    if detections is not None:
        if model is not None:
            raise UsageError("give an object model or a detections file, not both")
        return FileFinder.open(expand_home(detections), words)
    from whyood.models.objects.loading import open_model  # transformers takes seconds to import

    return open_model(str(model or DEFAULT_MODEL), words, device, precision)


def restore_finder(
    state: dict[str, Any], *, detections: StrPath | None = None, device: str = "auto", precision: str | None = None
) -> ObjectFinder:
    """The finder whose `state()` this is. One that read a file needs `detections` for the new images."""
    if state["kind"] == "file":
        return FileFinder.restore(state, None if detections is None else expand_home(detections))
    if detections is not None:
        raise UsageError(
            f"this monitor finds objects with {state['model']}, and its threshold doesn't hold for another "
            "detector's: leave the detections file out, or fit again with one"
        )
    from whyood.models.objects.loading import restore_model

    return restore_model(state, device, precision)


__all__ = ["DEFAULT_MODEL", "Vocabulary", "open_finder", "read_vocabulary", "restore_finder"]
