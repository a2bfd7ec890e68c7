"""Rewriting a tape to use oneDNN's fused CPU kernels, which ship inside torch and which torch.compile also calls.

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
from whyood.models.runtime.onednn.trace import Step, Tape, Value

_ONEDNN = torch.ops.mkldnn
_ACTIVATIONS = {"relu": "relu", "silu": "swish", "hardswish": "hardswish", "gelu": "gelu"}
_NO_ACTIVATION: tuple[str, list[float], str] = ("none", [], "")
_ADD_AND_RELU: tuple[str, float, str, list[float], str] = ("add", 1.0, "relu", [], "")
_MOST_SCORES = 1 << 24  # past this, attention's whole matrix costs more than torch's blockwise kernel


def available(device: torch.device) -> bool:
    return device.type == "cpu" and torch.backends.mkldnn.is_available() and bool(torch.backends.mkldnn.enabled)


def fused(tape: Tape, dtype: torch.dtype) -> Tape:
    """Play the result under autocast where `dtype` is a half precision. The caller checks its outputs."""
    rest, steps = _Rest(tape), []
    precision = _Precision(dtype, dtype if is_native(dtype, torch.device("cpu")) else torch.float32)
    while rest.steps:
        step = rest.steps.popleft()
        rewrite = _REWRITES.get(step.name)
        steps.append((rewrite and rewrite(step, rest, precision)) or step)
    return Tape(tape.start, steps, tape.end)


@dataclass(frozen=True)
class _Precision:
    kept: torch.dtype
    computed: torch.dtype

    def __call__(self, tensor: Tensor) -> Tensor:
        """As a kernel takes it."""
        return _cast(_cast(tensor, self.kept), self.computed)

    def result(self, tensor: Tensor) -> Tensor:
        return _cast(tensor, self.kept)


def _cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """Even an idle `to` hands the interpreter to another thread, and then waits for it."""
    return tensor if tensor.dtype == dtype else tensor.to(dtype)


class _Rest:
    """The steps not yet rewritten."""

    def __init__(self, tape: Tape) -> None:
        self.steps, self._end = deque(tape.steps), tape.end
        self.uses = Counter([tape.end, *(value for step in tape.steps for value in step.reads)])

    def follower(self, step: Step, *names: str, ahead: int = 0) -> Step | None:
        """The next step, if it is one of `names`, in place or not, and nothing else reads what `step` made."""
        following = self.steps[ahead] if len(self.steps) > ahead else None
        if following and following.name.strip("_") in names and self.uses[step.results[0]] == 1:
            return following if step.results[0] in following.reads else None
        return None

    def activation(self, step: Step) -> tuple[Step, tuple[str, list[float], str]]:
        """Take the activation after `step`, if there is one. Gives the last step taken, and oneDNN's words for it."""
        if following := self.follower(step, *_ACTIVATIONS):
            name = following.name.strip("_")
            algorithm = following.kwargs.get("approximate", "none") if name == "gelu" else ""
            return self.steps.popleft(), (_ACTIVATIONS[name], [], algorithm)
        return step, _NO_ACTIVATION


def _convolution(step: Step, rest: _Rest, precision: _Precision) -> Step | None:
    given = _named(step, input=None, weight=None, bias=None, stride=1, padding=0, dilation=1, groups=1)
    source, weight, bias = given["input"], given["weight"], given["bias"]
    if step.reads != [source] or len(source.shape) != 4 or isinstance(given["padding"], str):
        return None
    if following := rest.follower(step, "batch_norm"):
        keys = ("input", "running_mean", "running_var", "weight", "bias", "training", "momentum")
        norm = _named(following, **dict.fromkeys(keys), eps=1e-5)
        if len(following.reads) == 1 and not norm["training"]:
            statistics = (norm[key] for key in ("running_mean", "running_var", "eps", "weight", "bias"))
            weight, bias = fuse_conv_bn_weights(weight, bias, *statistics)
            step = rest.steps.popleft()
    geometry = (*(_pair(given[key]) for key in ("padding", "stride", "dilation")), given["groups"])
    packed = _packed(_ONEDNN._reorder_convolution_weight, precision(weight), *geometry, source.shape)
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

    if (shortcut := _shortcut(step, rest)) is not None:
        rest.steps.popleft()
        return Step(convolve_and_add, (source, shortcut), results=rest.steps.popleft().results)
    step, activation = rest.activation(step)
    return Step(convolve, (source,), results=step.results)


def _shortcut(step: Step, rest: _Rest) -> Value | None:
    """What is added to the result of `step` before a ReLU, as at the end of a ResNet's block."""
    add = rest.follower(step, "add", "iadd")
    if not add or add.kwargs or len(add.reads) != 2 or not rest.follower(add, "relu", ahead=1):
        return None
    (other,) = set(add.reads) - set(step.results)
    changed_for_others = add.name != "add" and add.args[0] is other and rest.uses[other] > 1
    return other if other.shape == step.results[0].shape and not changed_for_others else None


def _linear(step: Step, rest: _Rest, precision: _Precision) -> Step | None:
    given = _named(step, input=None, weight=None, bias=None)
    source, weight, bias = given["input"], given["weight"], given["bias"]
    if step.reads != [source] or len(source.shape) < 2:
        return None
    if following := rest.follower(step, "mul", "imul", "rmul"):
        scale = next((arg for arg in following.args if isinstance(arg, Tensor)), None)
        if scale is not None and scale.shape == (len(weight),):
            weight, bias = weight * scale[:, None], None if bias is None else bias * scale
            step = rest.steps.popleft()
    step, activation = rest.activation(step)
    packed = _packed(_ONEDNN._reorder_linear_weight, precision(weight), source.shape[:-1].numel())
    bias = None if bias is None else precision(bias)

    def multiply(inputs: Tensor) -> Tensor:
        inputs = precision(inputs).contiguous()
        return precision.result(_ONEDNN._linear_pointwise.default(inputs, packed(), bias, *activation))

    return Step(multiply, (source,), results=step.results)


def _attention(step: Step, rest: _Rest, precision: _Precision) -> Step | None:
    """Torch's own kernel computes in bfloat16 only with AMX. Without it, two oneDNN products take half the time."""
    given = _named(step, query=None, key=None, value=None, attn_mask=None, dropout_p=0, is_causal=False)
    parts = [given[name] for name in ("query", "key", "value")]
    has_amx = precision.computed == torch.bfloat16 and torch.cpu.get_capabilities().get("amx_bf16")
    if precision.kept == torch.float32 or has_amx or step.reads != parts:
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

    return Step(attend, tuple(parts), results=step.results)


def _view(step: Step, rest: _Rest, precision: _Precision) -> Step | None:
    """Channels now come last, which `view` may refuse."""
    retypes = any(isinstance(arg, torch.dtype) for arg in step.args) or step.kwargs
    return None if retypes else Step(Tensor.reshape, step.args, results=step.results)


def _packed(reorder: Callable[..., Tensor], *arguments: Any) -> Callable[[], Tensor]:
    """The best layout depends on the number of threads, and oneDNN would redo another one at every call."""
    by_threads = cache(lambda _: reorder(*arguments))
    return lambda: by_threads(torch.get_num_threads())


def _named(step: Step, **defaults: Any) -> dict[str, Any]:
    return defaults | dict(zip(defaults, step.args, strict=False)) | step.kwargs


def _pair(size: Any) -> list[int]:
    return [size, size] if isinstance(size, int) else [size[0], size[-1]]


_REWRITES = {"conv2d": _convolution, "linear": _linear, "scaled_dot_product_attention": _attention, "view": _view}
