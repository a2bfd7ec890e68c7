"""Finding the objects in an image: with a transformers model, or in a file of another detector's results."""

from collections.abc import Sequence
from typing import Any

from whyood.errors import UsageError
from whyood.io.atomic import StrPath, expand_home
from whyood.models.objects.coco_file import FileFinder
from whyood.models.objects.finder import ObjectFinder
from whyood.models.objects.vocabulary import Vocabulary, read_vocabulary
from whyood.models.options import ModelOptions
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
        precision: "float32", "bfloat16", "float16", "int8", or "auto" for the fastest that keeps the accuracy.

    Returns:
        A finder. Pass each image through its `prepare`, and call it with a list of those to get their `Detections`.

    Raises:
        WhyoodError: The model, the vocabulary or the file can't be read.
    """
    return load_finder(
        ModelOptions(
            object_model=model, vocabulary=vocabulary, detections=detections, device=device, precision=precision
        )
    )


def load_finder(options: ModelOptions, *, allow_int8: bool = True) -> ObjectFinder:
    """Open the finder that `options` describe. With `allow_int8`, the precision "auto" may be int8."""
    words = None if options.vocabulary is None else read_vocabulary(options.vocabulary)
    if options.detections is not None:
        if options.object_model is not None:
            raise UsageError("give an object model or a detections file, not both")
        return FileFinder.open(expand_home(options.detections), words)
    from whyood.models.objects.loading import open_model  # transformers takes seconds to import

    return open_model(
        str(options.object_model or DEFAULT_MODEL), words, options.device, options.precision, allow_int8=allow_int8
    )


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
