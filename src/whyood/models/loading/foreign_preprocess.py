"""Reading other libraries' preprocessing as a `Preprocess`."""

from collections.abc import Mapping
from typing import Any

from PIL import Image

from whyood.errors import UsageError, WhyoodError
from whyood.models.preprocess import Preprocess

# Steps that change only the container or the number type.
_CONVERSIONS = {
    *("ToTensor", "MaybeToTensor", "PILToTensor", "ToImage", "ToPILImage", "ToPureTensor"),
    *("ToDtype", "ConvertImageDtype", "RGB", "MaybeConvertMode"),
}
_CONVNEXT_WARPS_FROM = 384


def choose_preprocess(given: Any, own: Preprocess | None) -> Preprocess:
    """What the user asked for, on top of the model's `own` where it has one."""
    if isinstance(given, Preprocess):
        return given
    if isinstance(given, str):
        return Preprocess.parse(given, own)
    if given is not None:
        return from_torchvision(given)
    if own is None:
        raise UsageError(
            "say how this model's inputs are made, as in --preprocess imagenet or --preprocess "
            "size=32,mean=0.5,std=0.5 (preprocess= in Python)"
        )
    return own


def from_timm(config: Mapping[str, Any]) -> Preprocess:
    """The evaluation transform of a timm `pretrained_cfg`."""
    channels, height, width = config["input_size"]
    share = config.get("crop_pct") or 0.875
    scaled = int(height / share), int(width / share)
    resize = scaled[0] if height == width and config.get("crop_mode") != "squash" else scaled
    mean, std = config["mean"][:channels], config["std"][:channels]
    return Preprocess((height, width), resize, config["interpolation"], mean, std, channels)


def from_transformers(config: Mapping[str, Any]) -> Preprocess:
    """What the image processor that a preprocessor_config.json describes would do."""
    resize = _read_size(config.get("size", 224))
    kind = config.get("image_processor_type") or config.get("feature_extractor_type") or ""
    if config.get("do_center_crop", "crop_size" in config and "crop_pct" not in config):
        size = _read_size(config.get("crop_size", 224))
        if isinstance(config.get("size"), int) and kind.startswith(("Beit", "DeiT")):
            resize = (config["size"], config["size"])
    elif kind.startswith("ConvNext") and isinstance(resize, int) and resize < _CONVNEXT_WARPS_FROM:
        size, resize = resize, int(resize / (config.get("crop_pct") or 0.875))
    else:
        size, resize = resize, None
    if not config.get("do_rescale", True) or abs(config.get("rescale_factor", 1 / 255) * 255 - 1) > 1e-6:
        raise WhyoodError("this model scales its pixels in an unusual way: describe it with --preprocess")
    normalised = config.get("do_normalize", True)
    return Preprocess(
        size,
        resize,
        Image.Resampling(config.get("resample", Image.Resampling.BILINEAR)).name.lower(),
        config.get("image_mean", 0.5) if normalised else (0.0,),
        config.get("image_std", 0.5) if normalised else (1.0,),
    )


def _read_size(size: Any) -> Any:
    if isinstance(size, Mapping):
        return size.get("shortest_edge") or (size["height"], size["width"])
    return tuple(size) if isinstance(size, list) else size


def from_torchvision(transform: Any) -> Preprocess:
    """A `Compose` of Resize, CenterCrop, Grayscale and Normalize, or the `transforms()` of some weights."""
    if type(transform).__name__ == "ImageClassification":
        crop, resize = _as_size(transform.crop_size), _as_size(transform.resize_size)
        return Preprocess(crop, resize, _read_interpolation(transform), transform.mean, transform.std)
    values: dict[str, Any] = {}
    for step in getattr(transform, "transforms", [transform]):
        name = type(step).__name__
        if name == "Resize" and not {"resize", "size"} & set(values):
            values |= {"resize": _as_size(step.size), "interpolation": _read_interpolation(step)}
        elif name == "CenterCrop":
            values["size"] = _as_size(step.size)
        elif name == "Normalize" and "mean" not in values:
            values |= {"mean": step.mean, "std": step.std}
        elif name == "Grayscale" and step.num_output_channels == 1:
            values["channels"] = 1
        elif name not in _CONVERSIONS:
            raise UsageError(
                f"preprocess: a monitor can't save the step {name}; use Resize, CenterCrop, Grayscale and "
                "Normalize, or a whyood.Preprocess"
            )
    if "resize" not in values:
        raise UsageError("preprocess: add a Resize, so that the model's input size is known")
    if "size" not in values:
        values["size"] = values.pop("resize")
    return Preprocess(**values)


def _as_size(size: Any) -> Any:
    return size if isinstance(size, int) else size[0] if len(size) == 1 else tuple(size)


def _read_interpolation(step: Any) -> str:
    return str(getattr(step.interpolation, "value", step.interpolation))
