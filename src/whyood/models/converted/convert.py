"""Converting torch code to ONNX. It takes seconds, as does importing this."""

import io
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stderr
from typing import Any

import onnx_ir as ir
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from onnxscript import opset23
from torch import Tensor, nn

from whyood.errors import first_line

OPSET = 23

Function = Callable[..., dict[str, Tensor]]
"""Takes tensors, and returns tensors by name."""


class _Wrapper(nn.Module):
    def __init__(self, function: Function, module: nn.Module | None) -> None:
        super().__init__()
        self.function, self.module = function, module

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.function(*inputs).values())


def convert_function(function: Function, examples: Mapping[str, Tensor], module: nn.Module | None = None) -> ir.Model:
    """Convert a function of tensors with the names and shapes of `examples`. `module` is any model that it calls.

    It raises whatever torch does for code that can't be converted, such as a branch on a tensor's value.
    """
    with torch.inference_mode(False), torch.no_grad(), _quiet_exporter():
        inputs = tuple(example.clone() for example in examples.values())
        names = list(function(*inputs))  # this call also fills any cache, which must not be given stand-in tensors
        program = torch.export.export(_Wrapper(function, module).eval(), inputs, strict=False)
        try:
            converted = torch.onnx.export(
                program,
                input_names=list(examples),
                output_names=names,
                opset_version=OPSET,
                custom_translation_table={torch.ops.aten.searchsorted.Tensor: _search_sorted},
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:  # its own message says only which step failed
            raise ValueError(first_line(_find_first_cause(error))) from error
    assert converted is not None
    ClearMetadataAndDocStringPass()(converted.model)  # each node has a stack trace, with this machine's paths
    return converted.model


def _find_first_cause(error: BaseException) -> BaseException:
    return _find_first_cause(error.__cause__) if error.__cause__ else error


def _search_sorted(ordered: Any, values: Any, right: bool = False) -> Any:
    """Stand for `torch.searchsorted` in one sorted row, which ONNX lacks."""
    op: Any = opset23
    before = (op.LessOrEqual if right else op.Less)(ordered, op.Unsqueeze(values, [-1]))
    return op.ReduceSum(op.Cast(before, to=ir.DataType.INT64), [-1], keepdims=0)


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """Hide the notes that the libraries write for their own developers."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)
