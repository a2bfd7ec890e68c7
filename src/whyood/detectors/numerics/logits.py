"""What the methods compute from logits (N, K), in forms that neither overflow nor saturate."""

from torch import Tensor


def predict_classes(logits: Tensor, among: Tensor | None = None) -> Tensor:
    """Return the top class; or, given the sorted classes that were fitted, the index among them of the top one."""
    if among is not None and len(among) < logits.shape[1]:
        logits = logits.index_select(1, among)
    return logits.argmax(1)


def log_sum_exp(logits: Tensor, temperature: float = 1) -> Tensor:
    """Return T·log Σ_c exp(z_c/T). The top logit is added in float64, so that a large one hides nothing."""
    top = logits.amax(1)
    return top.double() + temperature * ((logits - top[:, None]) / temperature).exp().sum(1).log().double()


def compute_top_probability(logits: Tensor, temperature: float = 1) -> Tensor:
    """Return max softmax(z/T), in float64. The other classes are summed alone, as the top one's 1 would hide them."""
    top, classes = logits.max(1, keepdim=True)
    others = ((logits - top) / temperature).exp().scatter(1, classes, 0).sum(1)
    return 1 / (1 + others.double())
