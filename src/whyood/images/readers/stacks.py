"""Telling an array that is one image from one that is a stack of images."""

import numpy as np

from whyood.errors import UsageError

# The edges of a photograph's channels correlate by more than the second figure, and of different pictures by less
# than the first, in about 99% of samples from CIFAR-10, flowers, textures and MNIST.
_UNRELATED, _RELATED = 0.4, 0.6
_SIDE = 256


def is_image_shape(shape: tuple[int, ...]) -> bool:
    """Tell whether an array of this shape can only be one image: grey, or with its channels last."""
    return len(shape) == 2 or (len(shape) == 3 and shape[-1] in (1, 3, 4))


def are_channels(planes: np.ndarray, name: object, *, default: bool) -> bool:
    """Tell whether the three or four `planes` of an array are the channels of one image, and not grey images.

    Channels have their edges in the same places. `default` is for blank planes and noise, which have none. Raise
    UsageError if they may be either, as frames of one scene may.
    """
    small = planes[:3, :: 1 + planes.shape[1] // _SIDE, :: 1 + planes.shape[2] // _SIDE].astype(np.float64)
    edges = np.concatenate([np.diff(small, axis=axis).reshape(3, -1) for axis in (1, 2)], axis=1)
    if not edges.size or not np.all((edges.var(axis=1) > 0) & (edges.var(axis=1) < 1.5 * small.var(axis=(1, 2)))):
        return default
    likeness = np.asarray(np.corrcoef(edges))[np.triu_indices(3, 1)].max()
    if likeness < _UNRELATED:
        return False
    is_tinted = np.ptp(small.mean(axis=(1, 2))) > 0.002 * np.ptp(small)
    if likeness > _RELATED and len(planes) == 3 and (is_tinted or (small == small[0]).all()):
        return True
    raise UsageError(
        f"{name} has the shape {planes.shape}, which may be one colour image or {len(planes)} grey ones: give "
        "array[None] for one image, or array[:, None] for grey ones"
    )
