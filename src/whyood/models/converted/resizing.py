"""A `Preprocess` as an ONNX model, for an image of any size.

ONNX's own Resize is off by a level in some pixels, which changes how int8 rounds every later layer. So this does
Pillow's sums, in doubles, which hold them exactly. Only "nearest" and "box" can differ, where a pixel's centre lies
on the very border between two.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnxscript import GraphBuilder

from whyood.images.cropping import Box
from whyood.images.roi import OUTSIDE_GREY, SHAPE_TOLERANCE, Roi
from whyood.models.converted.convert import OPSET
from whyood.models.preprocess import Preprocess
from whyood.models.zoom import Zoom

IMAGE, PIXELS, ZOOMED_PIXELS = "image", "pixels", "zoomed pixels"
_DOUBLE, _INT = ir.DataType.DOUBLE, ir.DataType.INT64
_WEIGHT_UNIT = 2.0**22
_GREY = np.array([[19595.0], [38470.0], [7471.0]])  # of red, green and blue, in 65,536ths


def convert_resizing(
    preprocess: Preprocess, side: int, roi: Roi | None = None, zoom: Zoom | None = None
) -> onnx.ModelProto:
    """Make the model that turns `IMAGE` (height, width, 3) into the uint8 `PIXELS` (1, channels, height, width).

    A large image is first reduced as `decode` does for `side`, and any `roi` is cut out. With a `zoom`, the model
    also gives `ZOOMED_PIXELS`.
    """
    builder = GraphBuilder(ir.Graph([], [], nodes=[], opset_imports={"": OPSET}, name="resizing"))
    op = builder.op
    image = builder.input(IMAGE, ir.DataType.UINT8, ["height", "width", 3])
    image = (
        _cut_roi(op, _reduce(op, _require_shape(op, image, roi.size), side), roi) if roi else _reduce(op, image, side)
    )
    builder.add_output(_resize(op, image, preprocess), PIXELS)
    if zoom:
        builder.add_output(_resize(op, _crop(op, image, zoom.box), zoom.adapt(preprocess)), ZOOMED_PIXELS)
    return ir.to_proto(ir.Model(builder.graph, ir_version=10))


def _require_shape(op: Any, image: Any, size: tuple[int, int]) -> Any:
    """Return the image, or fail unless it is shaped like a frame of `size`."""
    height, width = op.Split(op.Cast(op.Shape(image, end=2), to=_DOUBLE), num_outputs=2, _outputs=2)
    ratio = op.Div(op.Mul(width, float(size[1])), op.Mul(height, float(size[0])))
    is_other = op.Cast(op.Greater(op.Abs(op.Sub(ratio, 1.0)), SHAPE_TOLERANCE), to=_INT)
    return op.Reshape(image, op.Add(op.Shape(image), is_other))


def _crop(op: Any, image: Any, box: Box) -> Any:
    """Do as `crop_box` does."""
    size = op.Shape(image, end=2)
    starts, ends = (
        op.Cast(
            _round(op, op.Mul(op.Cast(size, to=_DOUBLE), op.Constant(value=ir.tensor(np.array([y, x], float))))),
            to=_INT,
        )
        for x, y in (box[:2], box[2:])
    )
    starts = op.Min(starts, op.Sub(size, 1))
    return op.Slice(image, starts, op.Max(ends, op.Add(starts, 1)), [0, 1])


def _cut_roi(op: Any, image: Any, roi: Roi) -> Any:
    """Do as `Roi.cut` does."""
    image = _crop(op, image, roi.box)
    if roi.inside is None:
        return image
    inside = op.Constant(value=ir.tensor(np.ascontiguousarray(roi.inside[..., None] > 0)))
    for axis, cells in enumerate(roi.inside.shape):
        count = op.Gather(op.Shape(image), axis)
        places = op.Div(op.Mul(op.Add(op.Mul(op.Range(0, count, 1), 2), 1), cells), op.Mul(count, 2))
        inside = op.Gather(inside, places, axis=axis)
    return op.Where(inside, image, float(OUTSIDE_GREY))


def _resize(op: Any, image: Any, preprocess: Preprocess) -> Any:
    """Turn doubles (height, width, 3) into the pixels of a model's input."""
    if preprocess.aspect == "square":  # this fails for any other shape
        image = op.Reshape(image, op.Gather(op.Shape(image), [0, 0, 2]))
    if preprocess.channels == 1 or preprocess.colour == "grey":
        image = _round(op, op.Div(op.MatMul(image, op.Constant(value=ir.tensor(_GREY))), 65536.0))

    before = op.Cast(op.Shape(image, end=2), to=_DOUBLE)
    if isinstance(preprocess.resize, int):
        after = op.Floor(op.Div(op.Mul(before, float(preprocess.resize)), op.ReduceMin(before)))
    else:
        after = op.Cast(list(preprocess.resize or preprocess.size), to=_DOUBLE)
    margins = op.Div(op.Sub(after, op.Cast(list(preprocess.size), to=_DOUBLE)), 2.0)
    margins = op.Round(margins) if preprocess.rounding == "even" else op.Cast(op.Cast(margins, to=_INT), to=_DOUBLE)

    down, across = (
        _compute_weights(op, [op.Gather(v, axis) for v in (before, after, margins)], count, preprocess.interpolation)
        for axis, count in enumerate(preprocess.size)
    )
    image, across = op.Transpose(image, perm=[2, 0, 1]), op.Transpose(across)
    # Each pass is rounded. The rows go first where the height shrinks by over twice as much as the width.
    less_high, less_wide = op.Split(op.Sub(before, after), num_outputs=2, _outputs=2)
    image = op.Where(
        op.Greater(less_high, op.Max(op.Mul(less_wide, 2.0), 0.0)),
        _multiply(op, _multiply(op, down, image), across),
        _multiply(op, down, _multiply(op, image, across)),
    )
    shape = [1, preprocess.channels, *preprocess.size]
    return op.Expand(op.Cast(image, to=ir.DataType.UINT8), shape)


def _reduce(op: Any, image: Any, side: int) -> Any:
    """Average the largest square blocks that leave twice `side`, as `Image.reduce` does, giving doubles."""
    size = op.Shape(image, end=2)
    factor = op.Max(op.Div(op.ReduceMin(size), 2 * side), [1])
    padding = op.Mod(op.Neg(size), factor)
    blocks = op.Div(op.Add(size, padding), factor)
    rows, columns = op.Gather(blocks, [0]), op.Gather(blocks, [1])
    padded = op.Pad(image, op.Concat([0, 0, 0], padding, [0], axis=0))
    # A product sums the rows without a wider copy of the whole image.
    ones = op.Cast(op.Expand([1], op.Concat([1], factor, axis=0)), to=ir.DataType.UINT8)
    sums = op.MatMulInteger(ones, op.Reshape(padded, op.Concat(rows, factor, [-1], axis=0)))
    sums = op.ReduceSum(op.Reshape(sums, op.Concat(rows, columns, factor, [3], axis=0)), [2], keepdims=0)

    down, across = (op.Min(op.Range(op.Gather(size, axis), 0, op.Neg(op.Squeeze(factor))), factor) for axis in (0, 1))
    counts = op.Mul(op.Unsqueeze(down, [1, 2]), op.Unsqueeze(across, [1]))  # the last blocks may be smaller
    # Whole blocks of up to 5 x 5 are multiplied by a reciprocal that is rounded down to 24 bits.
    is_small = op.And(op.Equal(counts, op.Mul(factor, factor)), op.LessOrEqual(factor, 5))
    multipliers = op.Where(is_small, op.Div(2**24, counts), op.Cast([1], to=_INT))
    divisors = op.Where(is_small, op.Cast([2**24], to=_INT), counts)
    sums = op.Add(op.Cast(sums, to=_INT), op.Div(counts, 2))
    return op.Cast(op.Div(op.Mul(sums, multipliers), divisors), to=_DOUBLE)


def _compute_weights(op: Any, lengths: list[Any], count: int, kind: str) -> Any:
    """Return whole-number weights for the `count` pixels that a crop keeps along one axis, from all of the image's.

    `lengths` are those of the axis before and after resizing, and of the crop's margin.
    """
    before, after, margin = lengths
    kept = op.Add(op.Unsqueeze(op.Cast(list(range(count)), to=_DOUBLE), [1]), margin)
    scale = op.Div(before, after)
    centres, places = op.Mul(op.Add(kept, 0.5), scale), op.Range(0.0, before, 1.0)
    if kind == "nearest":
        weights = _select(op, op.Equal(op.Floor(centres), places))
    else:
        weights = _FILTERS[kind](op, op.Mul(op.Add(op.Sub(places, centres), 0.5), op.Div(1.0, op.Max(scale, 1.0))))
    inside = op.And(op.GreaterOrEqual(kept, 0.0), op.Less(kept, after))  # a crop past the edge is black
    shares = op.Where(inside, op.Div(weights, op.ReduceSum(weights, [1])), op.Sub(scale, scale))
    return op.Mul(op.Sign(shares), _round(op, op.Mul(op.Abs(shares), _WEIGHT_UNIT)))


def _multiply(op: Any, left: Any, right: Any) -> Any:
    """Multiply pixels and weights, in either order, giving pixels."""
    return op.Clip(_round(op, op.Div(op.MatMul(left, right), _WEIGHT_UNIT)), 0.0, 255.0)


def _round(op: Any, values: Any) -> Any:
    return op.Floor(op.Add(values, 0.5))


def _select(op: Any, condition: Any) -> Any:
    return op.Cast(condition, to=_DOUBLE)


def _box(op: Any, x: Any) -> Any:
    return _select(op, op.And(op.Greater(x, -0.5), op.LessOrEqual(x, 0.5)))


def _bilinear(op: Any, x: Any) -> Any:
    return op.Max(op.Sub(1.0, op.Abs(x)), 0.0)


def _bicubic(op: Any, x: Any) -> Any:
    x = op.Min(op.Abs(x), 2.0)
    near = op.Add(op.Mul(op.Mul(op.Sub(op.Mul(x, 1.5), 2.5), x), x), 1.0)
    far = op.Mul(op.Sub(op.Mul(op.Add(op.Mul(op.Sub(x, 5.0), x), 8.0), x), 4.0), -0.5)
    return op.Where(op.Less(x, 1.0), near, far)


def _sinc(op: Any, x: Any) -> Any:
    angle = op.Max(op.Mul(op.Abs(x), math.pi), 1e-30)
    return op.Div(op.Sin(angle), angle)


def _hamming(op: Any, x: Any) -> Any:
    cosine = op.Sin(op.Mul(op.Add(x, 0.5), math.pi))
    window = op.Add(op.Mul(cosine, float(np.float32(0.46))), float(np.float32(0.54)))
    return op.Mul(op.Mul(_sinc(op, x), window), _select(op, op.Less(op.Abs(x), 1.0)))


def _lanczos(op: Any, x: Any) -> Any:
    return op.Mul(op.Mul(_sinc(op, x), _sinc(op, op.Div(x, 3.0))), _select(op, op.Less(op.Abs(x), 3.0)))


_FILTERS: dict[str, Callable[[Any, Any], Any]] = {
    "box": _box,
    "bilinear": _bilinear,
    "bicubic": _bicubic,
    "hamming": _hamming,
    "lanczos": _lanczos,
}
