"""Making a transformers model without a classifier give one row of features for each image."""

from typing import Any

import torch
from torch import Tensor, nn

_CLASS_TOKENS = ("cls_token", "class_embedding", "class_token")


class Pooled(nn.Module):
    """Gives a backbone's pooled output; without one its class token, or else the mean of its patches.

    Attributes:
        pooling: What is taken where there is no pooled output: the "first" token, or the "mean" of all.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        has_token = any(token in name for name, _ in model.named_parameters() for token in _CLASS_TOKENS)
        # CvT leaves its class token out of its hidden state.
        self.pooling = "first" if has_token and model.config.model_type != "cvt" else "mean"

    def forward(self, inputs: Tensor) -> Tensor:
        """Compute the features (images, width) of normalised inputs."""
        output = self._run_model(inputs)
        if (pooled := output.get("pooler_output")) is not None:
            return pooled
        hidden = output.last_hidden_state
        if self.pooling == "first":
            return hidden[:, 0]
        return hidden.mean((2, 3) if hidden.ndim == 4 else 1)

    def _run_model(self, inputs: Tensor) -> Any:
        return self.model(inputs)


class Unmasked(Pooled):
    """Gives the class token of a ViT-MAE that sees every patch. Left alone, it drops most and shuffles the rest."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        model.config.mask_ratio = 0.0

    def _run_model(self, inputs: Tensor) -> Any:
        order = torch.arange(self.model.embeddings.patch_embeddings.num_patches, device=inputs.device)
        return self.model(inputs, noise=order.expand(len(inputs), -1))


class ImageEmbedding(Pooled):
    """Gives the image embedding of a model of images and text, such as CLIP or SigLIP."""

    def _run_model(self, inputs: Tensor) -> Any:
        return self.model.get_image_features(pixel_values=inputs)


def get_pooling(module: nn.Module) -> str | None:
    """Return how a module pools its tokens, or None if that is not a setting of it."""
    return module.pooling if isinstance(module, Pooled) else None


def set_pooling(module: nn.Module, pooling: str | None) -> None:
    """Make a module pool as a monitor says. One that doesn't say takes the first token."""
    if isinstance(module, Pooled):
        module.pooling = pooling or "first"
