"""Rounding a converted model's weights and activations to 8 bits.

Saved monitors depend on this arithmetic, as they do on the weights. It uses no image of the user's.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir
import torch
from onnx_ir.passes.common import NameFixPass, RemoveUnusedNodesPass
from onnxscript import GraphBuilder
from onnxscript.optimizer import fold_constants
from scipy.linalg import hadamard
from torch import Tensor

from whyood.models.converted.session import Session

# AVX2 adds two products of a byte and a weight in 16 bits, so larger weights would give other results there.
_LARGEST_WEIGHT = 64
_MIXED_CHANNELS = 32
_LEAST_STRIDE = 8
_LEAST_RANGE = 1e-6
# Deep layers answer to real objects far more strongly than to the examples. So a range is widened by this factor for
# each halving of the map, lest it cut off the activations that tell the class.
_HEADROOM = 1.6
_LARGEST_BIAS = 2**30  # it is added to sums of 32 bits


class _Range(NamedTuple):
    """How a map's values become bytes, and the mean of each of its channels."""

    scale: float
    zero: int
    means: np.ndarray


def round_to_int8(model: ir.Model, examples: Tensor) -> onnx.ModelProto:
    """Round a transformer's weight products, or else a CNN's convolutions. `model` is used up.

    It has one input, of one image. `examples` are such inputs, which set the ranges of a CNN's activations.
    """
    # The exporter leaves the transposing of a weight to run time where the weight is used twice.
    fold_constants(model, should_fold=lambda node: node.op_type == "Transpose")
    products = [node for node in model.graph if node.op_type == "MatMul" and _has_weights(node, 2)]
    products = [node for node in products if _count_rows(node) > 1]  # a single row gains nothing
    if products:
        _round_products(model, products)
    else:
        _round_convolutions(model, examples)
    model.graph.sort()
    RemoveUnusedNodesPass()(model)
    NameFixPass()(model)
    return ir.to_proto(model)


def round_weights(weights: np.ndarray, least_scales: np.ndarray | float = 0) -> tuple[np.ndarray, np.ndarray]:
    """Return the whole numbers that stand for weights (outputs, ...), and each output's scale."""
    rows = weights.reshape(len(weights), -1)
    scales = np.maximum(np.abs(rows).max(1).clip(1e-20) / _LARGEST_WEIGHT, least_scales)
    return np.round(rows / scales[:, None]).astype(np.int8).reshape(weights.shape), scales.astype(np.float32)


def _round_products(model: ir.Model, products: list[ir.Node]) -> None:
    """Round each product's input on a scale that it sets for each image.

    A few large channels would take up the whole scale. So the channels are first mixed by a Hadamard matrix, which
    the weights undo. Ashkboos et al., "QuaRot: Outlier-Free 4-Bit Inference in Rotated LLMs", 2024.
    """
    op, rounded_inputs = GraphBuilder(model.graph).op, {}
    for node in products:
        inputs, weights = node.inputs[0], _read_constant(node, 1).T
        block = math.gcd(weights.shape[1], _MIXED_CHANNELS)
        mixing = hadamard(block, float)
        if inputs not in rounded_inputs:  # a query, key and value share theirs
            matrix = _add_constant(op, mixing.astype(np.float32))
            mixed = op.Reshape(op.MatMul(op.Reshape(inputs, [-1, block]), matrix), op.Shape(inputs))
            rounded_inputs[inputs] = op.DynamicQuantizeLinear(mixed, _outputs=3)
        values, scale, zero = rounded_inputs[inputs]
        whole, scales = round_weights((weights.reshape(-1, block) @ mixing / block).reshape(weights.shape))
        sums = op.MatMulInteger(values, _add_constant(op, whole.T), zero)
        factors = op.Mul(scale, _add_constant(op, scales))
        product = op.Mul(op.Cast(sums, to=ir.DataType.FLOAT), factors)
        ir.convenience.replace_nodes_and_values(model.graph, node, [node], [], node.outputs, [product])


def _round_convolutions(model: ir.Model, examples: Tensor) -> None:
    """Round the stages after the first few, whose wide maps would cause most of the error. The scales are fixed.

    Each rounded value is turned back at once. ONNX Runtime joins that to the operations on either side.
    """
    widest = math.ceil(examples.shape[3] / _LEAST_STRIDE)
    nodes = [node for node in model.graph if 1 < _get_width(node) <= widest and _can_round(node, model.graph)]
    if not any(node.op_type == "Conv" for node in nodes):
        raise ValueError("it has no layer that int8 speeds up")
    outputs = [_skip_relu(node.outputs[0]) for node in nodes]
    inputs = [value for node in nodes for value in node.inputs if value is not None and value.const_value is None]
    ranges = _measure_ranges(model, list(dict.fromkeys([*inputs, *outputs])), examples)
    for value, found in ranges.items():
        halvings = math.log2(widest / max(1, _get_width(value.producer())))
        ranges[value] = found._replace(scale=found.scale * _HEADROOM ** max(0, halvings))

    op = GraphBuilder(model.graph).op
    for node in nodes:
        if node.op_type == "Conv":
            _round_kernel(op, node, ranges[node.inputs[0]])
    for value, found in ranges.items():
        # The float32 stages, which come first, go on reading their own outputs as they are.
        uses = [use for use in value.uses() if value in outputs or use.node in nodes]
        scale, zero = _add_constant(op, np.float32(found.scale)), _add_constant(op, np.uint8(found.zero))
        restored = op.DequantizeLinear(op.QuantizeLinear(value, scale, zero), scale, zero)
        for user, position in uses:
            user.replace_input_with(position, restored)
        if value in outputs and value.is_graph_output():
            value.name, restored.name = restored.name, value.name
            restored.type, restored.shape = value.type, value.shape
            model.graph.outputs[model.graph.outputs.index(value)] = restored


def _measure_ranges(model: ir.Model, values: list[ir.Value], examples: Tensor) -> dict[Any, _Range]:
    names, watched = [str(value.name) for value in values], ir.to_proto(model)
    watched.graph.ClearField("output")
    watched.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    session, rows = Session(watched.SerializeToString()), []
    for example in examples.split(1):
        maps = session({watched.graph.input[0].name: example}).values()
        rows.append([(one.min(), one.max(), one.mean((0, 2, 3))) for one in maps])
    ranges = {}
    for value, column in zip(values, zip(*rows, strict=True), strict=True):
        lows, highs, means = map(torch.stack, zip(*column, strict=True))
        low, high = min(0.0, float(lows.min())), max(_LEAST_RANGE, float(highs.max()))
        ranges[value] = _Range((high - low) / 255, round(-255 * low / (high - low)), means.mean(0).numpy())
    return ranges


def _round_kernel(op: Any, node: ir.Node, inputs: _Range) -> None:
    """Round a convolution's weights, and take out of its bias what that adds to an average input's output.

    Nagel et al., "Data-Free Quantization Through Weight Equalization and Bias Correction", 2019.
    """
    weights = _read_constant(node, 1)
    bias = _read_constant(node, 2) if len(node.inputs) > 2 and node.inputs[2] else np.zeros(len(weights))
    whole, scales = round_weights(weights, least_scales=np.abs(bias) / inputs.scale / _LARGEST_BIAS)
    errors = (whole * scales[:, None, None, None] - weights).sum((2, 3))
    means = inputs.means.reshape(node.attributes.get_int("group", 1), 1, -1)
    bias = bias - (errors.reshape(len(means), -1, means.shape[2]) * means).sum(2).ravel()
    bias_scales = scales * np.float32(inputs.scale)
    node.resize_inputs(3)
    for position, parts in (
        (1, (whole, scales, np.zeros(len(whole), np.int8))),
        (2, (np.round(bias / bias_scales).astype(np.int32), bias_scales)),
    ):
        node.replace_input_with(position, op.DequantizeLinear(*(_add_constant(op, part) for part in parts), axis=0))


def _can_round(node: ir.Node, graph: ir.Graph) -> bool:
    """Tell whether a node is a convolution of an inner map, or adds two maps."""
    if node.op_type == "Add":
        return all(value and value.producer() and value.shape == node.outputs[0].shape for value in node.inputs)
    return node.op_type == "Conv" and _has_weights(node, 4) and node.inputs[0] not in graph.inputs


def _skip_relu(value: ir.Value) -> ir.Value:
    """Return the output of the ReLU that alone reads `value`, or else `value`."""
    users = value.consumers()
    return (
        users[0].outputs[0] if [user.op_type for user in users] == ["Relu"] and not value.is_graph_output() else value
    )


def _has_weights(node: ir.Node, axes: int) -> bool:
    weights = node.inputs[1]
    return weights is not None and weights.const_value is not None and len(weights.const_value.shape) == axes


def _count_rows(node: ir.Node) -> int:
    shape = node.outputs[0].shape
    return 0 if shape is None else math.prod(shape.numpy()[:-1])


def _get_width(node: ir.Node) -> int:
    """Return the width of the map that a node makes, or 0 if it makes none."""
    shape = node.outputs[0].shape
    return shape.numpy()[3] if shape is not None and len(shape) == 4 else 0


def _read_constant(node: ir.Node, position: int) -> np.ndarray:
    return node.inputs[position].const_value.numpy()  # type: ignore[union-attr]


def _add_constant(op: Any, values: Any) -> ir.Value:
    return op.initializer(ir.tensor(np.array(values, order="C")), f"rounded_{len(op.builder.graph.initializers)}")
