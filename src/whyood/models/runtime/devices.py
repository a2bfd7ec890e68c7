"""Where a model runs, in which precision, and how to tell that it is still the same model."""

import hashlib

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from whyood.errors import UsageError, first_line

PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
# The relative error in features that a precision may have. Other weights give errors near 1.
TOLERANCE = {torch.float32: 5e-3, torch.float16: 0.05, torch.bfloat16: 0.1}
_DISCS = 300


def pick_device(name: str | torch.device = "auto") -> torch.device:
    """Choose a device by name. "auto" is CUDA or MPS where there is one, and else the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UsageError(f"can't use the device {str(name)!r}: {first_line(error)}") from error


def pick_dtype(precision: str, device: torch.device) -> torch.dtype:
    """Choose a precision by name. "auto" is a half precision where the hardware computes in one, and else float32."""
    if precision in PRECISIONS:
        return PRECISIONS[precision]
    if precision != "auto":
        raise UsageError(f"precision must be auto, {', '.join(PRECISIONS)}, not {precision!r}")
    return next((dtype for dtype in (torch.bfloat16, torch.float16) if is_native(dtype, device)), torch.float32)


def is_native(dtype: torch.dtype, device: torch.device) -> bool:
    """Whether the device's matrix products take `dtype` at full speed."""
    if dtype == torch.float32:
        return True
    if device.type == "cuda":
        generation, _ = torch.cuda.get_device_capability(device)  # tensor cores came with 7, and bfloat16 with 8
        return generation >= (8 if dtype == torch.bfloat16 else 7)
    if device.type != "cpu" or dtype != torch.bfloat16 or not torch.cpu.get_capabilities().get("avx512_bf16"):
        return False
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def format_dtype(dtype: torch.dtype) -> str:
    """Return a precision's name, as a user types it."""
    return str(dtype).removeprefix("torch.")


def hash_weights(module: nn.Module) -> str:
    """SHA-256 of a module's parameters and running statistics as float32, whatever their names and order.

    Libraries rename parameters between releases, and that must not look like other weights.
    """
    tensors = [*module.parameters(), *(b for name, b in module.named_buffers() if ".running_" in f".{name}")]
    parts = (hashlib.sha256(tensor.detach().cpu().float().contiguous().numpy().data) for tensor in tensors)
    return hashlib.sha256(b"".join(sorted(part.digest() for part in parts))).hexdigest()


def make_synthetic_images(count: int = 2, side: int = 224) -> list[Image.Image]:
    """Fixed pictures of grainy, overlapping discs, made with integers alone so that they never change.

    Discs of all sizes have the statistics of photographs. On smooth patterns, rounding moves a model's features
    several times more than it does on real images.
    """
    y, x = np.ogrid[:side, :side]
    images = []
    for number in range(count):
        drawn = np.frombuffer(hashlib.shake_128(bytes([number])).digest(6 * _DISCS + side * side), np.uint8).astype(int)
        pixels = np.zeros((side, side, 3), int)
        for disc, (left, top, grey, *tint) in enumerate(drawn[: 6 * _DISCS].reshape(-1, 6)):
            radius = 2 * side // (disc // 2 + 1) + 3
            inside = (x - left * side // 256) ** 2 + (y - top * side // 256) ** 2 < radius**2
            pixels[inside] = grey * 3 // 4 + np.array(tint) // 4
        pixels += (drawn[6 * _DISCS :].reshape(side, side, 1) - 128) * 10 // 128
        images.append(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)))
    return images


def use_precision(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    """Return a context that autocasts to `dtype`. With float32 it turns off any autocast that the caller has on."""
    lower = dtype != torch.float32
    return torch.autocast(device.type, dtype if lower else None, enabled=lower)


def relative_error(found: Tensor, expected: Tensor) -> float:
    """Return ‖found − expected‖ / ‖expected‖, which is infinite where the shapes differ or a value is NaN."""
    if found.shape != expected.shape:
        return float("inf")
    return float(((found - expected).norm() / expected.norm().clamp_min(1e-12)).nan_to_num(float("inf")))
