"""The precisions that a model can run in, and which of them a device computes at full speed."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch

from whyood.errors import UsageError
from whyood.models.runtime.devices import CPU, pick_device
from whyood.process_settings import TemporarySetting

log = logging.getLogger(__name__)

PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16, "int8": torch.int8}
# The relative error in features that a precision may have. Other weights give errors near 1.
TOLERANCE = {torch.float32: 5e-3, torch.float16: 0.05, torch.bfloat16: 0.1, torch.int8: 0.25}
HALVES = (torch.bfloat16, torch.float16)

# By default, cuDNN rounds float32 to 10 bits, which moves features by several times the tolerance.
_without_tf32 = TemporarySetting(torch.backends.cudnn.conv, "fp32_precision", lambda _: "ieee")  # type: ignore[attr-defined]


def pick_dtype(precision: str, device: torch.device) -> torch.dtype:
    """Choose a precision by name. "auto" is a half precision where the hardware computes in one, and else float32."""
    if precision in PRECISIONS:
        return PRECISIONS[precision]
    if precision != "auto":
        raise UsageError(f"precision must be auto, {', '.join(PRECISIONS)}, not {precision!r}")
    return next((dtype for dtype in (torch.bfloat16, torch.float16) if is_native(dtype, device)), torch.float32)


def pick_hardware(device: str, precision: str, saved: torch.dtype | None = None) -> tuple[torch.device, torch.dtype]:
    """Choose the device and the precision by name. For a monitor that was fitted in `saved`, "auto" keeps its rate.

    Float32 stands in for a half precision that the device lacks. Nothing stands in for int8, which needs the CPU.
    """
    picked = pick_device(device)
    dtype = pick_dtype(precision, picked)
    if precision == "auto" and saved is not None:
        dtype = saved if saved == torch.int8 or is_native(saved, picked) else torch.float32
    if dtype == torch.int8 and picked.type != "cpu":
        log.warning("The model runs on the CPU, since it is in int8. For the GPU, fit here without --precision.")
        picked = CPU
    return picked, dtype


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


@contextmanager
def use_precision(device: torch.device, dtype: torch.dtype) -> Iterator[None]:
    """Autocast to a half precision inside the block. With any other, turn off the caller's autocast, and TF32."""
    half = dtype in HALVES
    exact = _without_tf32 if device.type == "cuda" else nullcontext()
    with torch.autocast(device.type, dtype if half else None, enabled=half), exact:
        yield
