"""Checking that a model gives one answer for an image, whenever it is asked and whatever else is in the batch."""

from typing import Any

import torch
from torch import Tensor, nn

from whyood.errors import WhyoodError, first_line
from whyood.models.layers import LayerCall, find_main_tensor, watch_layers
from whyood.models.runtime.fingerprints import relative_error
from whyood.models.runtime.precision import TOLERANCE, use_precision
from whyood.models.runtime.reference import ReferenceModel

_SAME = 1e-4  # the relative error that rounding stays under, where the same sums are done again
_REPEATS = 16  # a block that is dropped at random is mostly kept


def check_repeatable(reference: ReferenceModel) -> None:
    """Raise WhyoodError, naming the cause, if an image's features change between passes or with its batch.

    A model that passes costs one pass of one image, unless it draws random numbers.
    """
    size = reference.preprocess.size
    pair, alone = reference.make_inputs([0, 1], size), reference.make_inputs([1], size)
    in_pair = reference.compute_features(size)[1]
    if not in_pair.isfinite().all():
        raise WhyoodError("the model's outputs are not finite: check its weights and preprocessing")
    with reference.forward.lock, torch.no_grad(), use_precision(reference.device, torch.float32):
        random_state = torch.get_rng_state()
        first = _run_alone(reference, alone)
        moved = relative_error(first, in_pair)
        if moved <= _SAME and torch.equal(random_state, torch.get_rng_state()):
            return
        if any(relative_error(_run_alone(reference, alone), first) > _SAME for _ in range(_REPEATS)):
            raise WhyoodError(
                f"the model gives two answers for one image{_locate_change(reference.module, alone, alone)}: turn off "
                "what stays random or changes in eval mode, such as F.dropout without training=self.training"
            )
        if moved > TOLERANCE[torch.float32]:
            raise WhyoodError(
                "the model's answer for an image depends on the others in its batch"
                f"{_locate_change(reference.module, pair, alone)}: remove what mixes images, such as a batch norm "
                "without running statistics, or a mean, softmax or attention along the first axis"
            )


def _run_alone(reference: ReferenceModel, image: Tensor) -> Tensor:
    try:
        return reference.forward(image, {}).flatten()
    except Exception as error:  # whatever the model's own code raises
        raise WhyoodError(
            f"the model's answer depends on its batch, since it fails on a single image ({first_line(error)}): look "
            "for a squeeze() without an axis, or a batch norm without running statistics"
        ) from error


def _locate_change(module: nn.Module, first: Tensor, second: Tensor) -> str:
    """Name the first layer whose output for the last image differs between two batches, as part of a sentence."""
    one, other = _record_layers(module, first), _record_layers(module, second)
    changed = (call.name for call in one if call in other and relative_error(other[call], one[call]) > _SAME)
    name = next(changed, None)
    return f", from its layer {name} ({type(module.get_submodule(name)).__name__}) on" if name else ""


def _record_layers(module: nn.Module, inputs: Tensor) -> dict[LayerCall, Tensor]:
    outputs = {}

    def see(call: LayerCall, _: nn.Module, __: Any, output: Any) -> None:
        if (found := find_main_tensor(output)) is not None and found.shape[:1] == inputs.shape[:1]:
            outputs[call] = found[-1].to(torch.float32, copy=True)

    with watch_layers(module, [name for name, _ in module.named_modules() if name], see):
        module(inputs)
    return outputs
