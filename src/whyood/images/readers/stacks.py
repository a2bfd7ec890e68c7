"""Telling an array that is one image from one that is a stack of images."""

from whyood.errors import UsageError


def is_image_shape(shape: tuple[int, ...]) -> bool:
    """Tell whether an array of this shape can only be one image: grey, or with its channels last."""
    return len(shape) == 2 or (len(shape) == 3 and shape[-1] in (1, 3, 4))


def make_shape_error(name: object, shape: tuple[int, ...]) -> UsageError:
    """Make the error for an array whose first axis may count channels or images."""
    return UsageError(
        f"{name} has the shape {shape}, which may be one colour image or {shape[0]} grey ones: give array[None] for "
        "one image, or array[:, None] for grey ones"
    )
