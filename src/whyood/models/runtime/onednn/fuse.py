"""Rewriting a trace to use oneDNN's fused CPU kernels, which ship inside torch and which torch.compile also calls.

Weights are laid out once. A convolution takes in the batch norm, shortcut and activation that follow it, and a
linear layer its scale and activation. Only calls that follow each other directly are joined, so nothing is reordered.

A processor without a half precision rounds the same weights and activations to it, and multiplies them in float32.
That is what the hardware does too, so a monitor scores alike on either.
"""

from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.fusion import fuse_conv_bn_weights

from whyood.models.runtime.devices import is_native
from whyood.models.runtime.onednn.trace import Op, TensorRef, Trace

_ONEDNN = torch.ops.mkldnn
_ACTIVATIONS = {"relu": "relu", "silu": "swish", "hardswish": "hardswish", "gelu": "gelu"}
_NO_ACTIVATION: tuple[str, list[float], str] = ("none", [], "")
_ADD_AND_RELU: tuple[str, float, str, list[float], str] = ("add", 1.0, "relu", [], "")
_MOST_SCORES = 1 << 24  # past this, attention's whole matrix costs more than torch's blockwise kernel


def is_available(device: torch.device) -> bool:
    """Tell whether oneDNN's fused operators can run on a device."""
    return device.type == "cpu" and torch.backends.mkldnn.is_available() and bool(torch.backends.mkldnn.enabled)


def fuse_trace(trace: Trace, dtype: torch.dtype) -> Trace:
    """Rewrite a trace with oneDNN's fused operators.

    Play the result under autocast where `dtype` is a half precision. The caller checks its outputs.
    """
    rest, ops = _PendingOps(trace), []
    precision = _Precision(dtype, dtype if is_native(dtype, torch.device("cpu")) else torch.float32)
    while rest.ops:
        op = rest.ops.popleft()
        rewrite = _REWRITES.get(op.name)
        ops.append((rewrite and rewrite(op, rest, precision)) or op)
    return Trace(trace.start, ops, trace.end)


@dataclass(frozen=True)
class _Precision:
    kept: torch.dtype
    computed: torch.dtype

    def __call__(self, tensor: Tensor) -> Tensor:
        """Convert a tensor to the precision that a kernel takes."""
        return _cast(_cast(tensor, self.kept), self.computed)

    def result(self, tensor: Tensor) -> Tensor:
        return _cast(tensor, self.kept)


def _cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """Convert a tensor only if it needs it: even an idle `to` hands the interpreter to another thread."""
    return tensor if tensor.dtype == dtype else tensor.to(dtype)


class _PendingOps:
    """The ops not yet rewritten."""

    def __init__(self, trace: Trace) -> None:
        self.ops, self._end = deque(trace.ops), trace.end
        self.uses = Counter([trace.end, *(value for op in trace.ops for value in op.reads)])

    def find_follower(self, op: Op, *names: str, ahead: int = 0) -> Op | None:
        """The next op, if it is one of `names`, in place or not, and nothing else reads what `op` made."""
        following = self.ops[ahead] if len(self.ops) > ahead else None
        if following and following.name.strip("_") in names and self.uses[op.results[0]] == 1:
            return following if op.results[0] in following.reads else None
        return None

    def take_activation(self, op: Op) -> tuple[Op, tuple[str, list[float], str]]:
        """Take the activation after `op`, if there is one. Gives the last op taken, and oneDNN's words for it."""
        if following := self.find_follower(op, *_ACTIVATIONS):
            name = following.name.strip("_")
            algorithm = following.kwargs.get("approximate", "none") if name == "gelu" else ""
            return self.ops.popleft(), (_ACTIVATIONS[name], [], algorithm)
        return op, _NO_ACTIVATION


def _fuse_convolution(op: Op, rest: _PendingOps, precision: _Precision) -> Op | None:
    given = _name_arguments(op, input=None, weight=None, bias=None, stride=1, padding=0, dilation=1, groups=1)
    source, weight, bias = given["input"], given["weight"], given["bias"]
    if op.reads != [source] or len(source.shape) != 4 or isinstance(given["padding"], str):
        return None
    if following := rest.find_follower(op, "batch_norm"):
        keys = ("input", "running_mean", "running_var", "weight", "bias", "training", "momentum")
        norm = _name_arguments(following, **dict.fromkeys(keys), eps=1e-5)
        if len(following.reads) == 1 and not norm["training"]:
            statistics = (norm[key] for key in ("running_mean", "running_var", "eps", "weight", "bias"))
            weight, bias = fuse_conv_bn_weights(weight, bias, *statistics)
            op = rest.ops.popleft()
    geometry = (*(_as_pair(given[key]) for key in ("padding", "stride", "dilation")), given["groups"])
    packed = _pack_weights(_ONEDNN._reorder_convolution_weight, precision(weight), *geometry, source.shape)
    layer = (None if bias is None else precision(bias), *geometry)

    def laid_out(tensor: Tensor) -> Tensor:
        return precision(tensor).contiguous(memory_format=torch.channels_last)

    def convolve(inputs: Tensor) -> Tensor:
        return _ONEDNN._convolution_pointwise.default(laid_out(inputs), packed(), *layer, *activation).to(
            precision.kept
        )

    def convolve_and_add(inputs: Tensor, shortcut: Tensor) -> Tensor:
        tensors = laid_out(inputs), laid_out(shortcut), packed()
        return precision.result(_ONEDNN._convolution_pointwise.binary(*tensors, *layer, *_ADD_AND_RELU))

    if (shortcut := _find_shortcut(op, rest)) is not None:
        rest.ops.popleft()
        return Op(convolve_and_add, (source, shortcut), results=rest.ops.popleft().results)
    op, activation = rest.take_activation(op)
    return Op(convolve, (source,), results=op.results)


def _find_shortcut(op: Op, rest: _PendingOps) -> TensorRef | None:
    """What is added to the result of `op` before a ReLU, as at the end of a ResNet's block."""
    add = rest.find_follower(op, "add", "iadd")
    if not add or add.kwargs or len(add.reads) != 2 or not rest.find_follower(add, "relu", ahead=1):
        return None
    (other,) = set(add.reads) - set(op.results)
    changed_for_others = add.name != "add" and add.args[0] is other and rest.uses[other] > 1
    return other if other.shape == op.results[0].shape and not changed_for_others else None


def _fuse_linear(op: Op, rest: _PendingOps, precision: _Precision) -> Op | None:
    given = _name_arguments(op, input=None, weight=None, bias=None)
    source, weight, bias = given["input"], given["weight"], given["bias"]
    if op.reads != [source] or len(source.shape) < 2:
        return None
    if following := rest.find_follower(op, "mul", "imul", "rmul"):
        scale = next((arg for arg in following.args if isinstance(arg, Tensor)), None)
        if scale is not None and scale.shape == (len(weight),):
            weight, bias = weight * scale[:, None], None if bias is None else bias * scale
            op = rest.ops.popleft()
    op, activation = rest.take_activation(op)
    packed = _pack_weights(_ONEDNN._reorder_linear_weight, precision(weight), source.shape[:-1].numel())
    bias = None if bias is None else precision(bias)

    def multiply(inputs: Tensor) -> Tensor:
        inputs = precision(inputs).contiguous()
        return precision.result(_ONEDNN._linear_pointwise.default(inputs, packed(), bias, *activation))

    return Op(multiply, (source,), results=op.results)


def _rewrite_attention(op: Op, rest: _PendingOps, precision: _Precision) -> Op | None:
    """Compute attention as two oneDNN products. Torch's own kernel takes twice as long in bfloat16 without AMX."""
    given = _name_arguments(op, query=None, key=None, value=None, attn_mask=None, dropout_p=0, is_causal=False)
    parts = [given[name] for name in ("query", "key", "value")]
    has_amx = precision.computed == torch.bfloat16 and torch.cpu.get_capabilities().get("amx_bf16")
    if precision.kept == torch.float32 or has_amx or op.reads != parts:
        return None
    plain = given["attn_mask"] is None and not any(given.get(key) for key in ("dropout_p", "is_causal", "enable_gqa"))
    if not plain or parts[0].shape[:-1].numel() * parts[1].shape[-2] > _MOST_SCORES:
        return None
    scale = given.get("scale") or parts[0].shape[-1] ** -0.5

    def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        # Centring the keys leaves the softmax as it is, and keeps the scores small, where bfloat16 is finest.
        with torch.autocast("cpu", enabled=False):
            key = key.contiguous()
            scores = precision(query.contiguous() * scale) @ precision(key - key.mean(-2, keepdim=True)).mT
            return precision.result(precision(precision(scores).softmax(-1)) @ precision(value))

    return Op(attend, tuple(parts), results=op.results)


def _rewrite_view(op: Op, rest: _PendingOps, precision: _Precision) -> Op | None:
    """Replace `view` by `reshape`, since channels now come last, which `view` may refuse."""
    retypes = any(isinstance(arg, torch.dtype) for arg in op.args) or op.kwargs
    return None if retypes else Op(Tensor.reshape, op.args, results=op.results)


def _pack_weights(reorder: Callable[..., Tensor], *arguments: Any) -> Callable[[], Tensor]:
    """Lay weights out once for each number of threads. oneDNN would redo any other layout at every call."""
    by_threads = cache(lambda _: reorder(*arguments))
    return lambda: by_threads(torch.get_num_threads())


def _name_arguments(op: Op, **defaults: Any) -> dict[str, Any]:
    return defaults | dict(zip(defaults, op.args, strict=False)) | op.kwargs


def _as_pair(size: Any) -> list[int]:
    return [size, size] if isinstance(size, int) else [size[0], size[-1]]


_REWRITES = {
    "conv2d": _fuse_convolution,
    "linear": _fuse_linear,
    "scaled_dot_product_attention": _rewrite_attention,
    "view": _rewrite_view,
}
