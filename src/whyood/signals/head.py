"""A linear head: logits = W·h + b."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from whyood.errors import WhyoodError


@dataclass(frozen=True, eq=False)
class Head:
    """A linear layer, whose `weight` (K, D) and `bias` (K,) are float32 on the CPU."""

    weight: Tensor
    bias: Tensor

    @classmethod
    def of(cls, head: Any) -> Head:
        """Copy an `nn.Linear`, a 1x1 convolution or a `(weight, bias)` pair. The bias may be None."""
        if isinstance(head, Head):
            return head
        pair = (head.weight, head.bias) if isinstance(head, nn.Linear | nn.Conv2d) else head
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise WhyoodError(f"a head is an nn.Linear or a (weight, bias) pair, not a {type(head).__name__}")
        weight, bias = (
            None if part is None else torch.as_tensor(part).detach().to("cpu", torch.float32, copy=True)
            for part in pair
        )
        if weight is None or weight.ndim < 2 or (bias is not None and bias.shape != weight.shape[:1]):
            raise WhyoodError("a head's weight must be (classes, features), and its bias (classes,)")
        return cls(weight.flatten(1).contiguous(), torch.zeros(len(weight)) if bias is None else bias)

    def __call__(self, features: Tensor) -> Tensor:
        """Logits, on the device that `features` are on."""
        if features.shape[1] != self.weight.shape[1]:
            raise WhyoodError(f"the head takes {self.weight.shape[1]} features, not {features.shape[1]}")
        return nn.functional.linear(features, self.weight.to(features), self.bias.to(features))

    def __len__(self) -> int:
        return len(self.bias)

    def expand_single_logit(self) -> Head:
        """Turn one sigmoid logit z into the two logits −z/2 and z/2, whose softmax is the same."""
        if len(self) > 1:
            return self
        return Head(torch.cat([-self.weight, self.weight]) / 2, torch.cat([-self.bias, self.bias]) / 2)

    def state(self) -> dict[str, Tensor]:
        """What `Head(**state)` takes."""
        return {"weight": self.weight, "bias": self.bias}
