"""Cutting and joining ONNX models."""

from collections.abc import Sequence

import onnx
from onnx.compose import add_prefix
from onnx.utils import Extractor


def keep_outputs(content: bytes, names: Sequence[str]) -> bytes:
    """Return a model with only the outputs `names`, and none of the work that they don't need."""
    model = onnx.load_from_string(content)
    return Extractor(model).extract_model([value.name for value in model.graph.input], list(names)).SerializeToString()


def repeat_model(content: bytes, prefix: str) -> onnx.ModelProto:
    """Make a model that runs another for each row of its one input, and stacks the outputs. Names get `prefix`."""
    model = onnx.load_from_string(content)
    inputs, outputs = (
        [onnx.helper.make_tensor_value_info(prefix + v.name, v.type.tensor_type.elem_type, None) for v in values]
        for values in (model.graph.input, model.graph.output)
    )
    body = add_prefix(model, f"each {prefix}").graph
    scan = onnx.helper.make_node("Scan", [inputs[0].name], [v.name for v in outputs], body=body, num_scan_inputs=1)
    graph = onnx.helper.make_graph([scan], "repeated", inputs, outputs)
    return onnx.helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)


def join_models(models: Sequence[onnx.ModelProto], name: str) -> onnx.ModelProto:
    """Make a model with the first one's inputs and the last one's outputs. Outputs feed later inputs of their name."""
    graph = onnx.GraphProto(name=name, input=models[0].graph.input, output=models[-1].graph.output)
    for number, model in enumerate(models):
        prefix = f"{number}/"
        part = add_prefix(model, prefix).graph
        graph.node.extend(onnx.helper.make_node("Identity", [v.name], [prefix + v.name]) for v in model.graph.input)
        graph.node.extend(part.node)
        graph.node.extend(onnx.helper.make_node("Identity", [prefix + v.name], [v.name]) for v in model.graph.output)
        graph.initializer.extend(part.initializer)
    opsets = {opset.domain: opset for model in models for opset in model.opset_import}
    version = max(model.ir_version for model in models)
    return onnx.helper.make_model(graph, opset_imports=opsets.values(), ir_version=version, producer_name=name)
