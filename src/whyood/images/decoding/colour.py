"""Any of Pillow's modes, and arrays, as 8-bit RGB."""

import io
import re
import sys
from contextlib import suppress

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageFile

from whyood.errors import ImageError
from whyood.images.decoding.rendering import BY_IMAGE, Rendering

_DEEP_COLOUR = re.compile(r"(RGB[AX]?|LA|[RGBA]);16[BLN]")
_OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def to_rgb(image: Image.Image, rendering: Rendering) -> Image.Image:
    """Convert to RGB, with transparent parts white. An RGB image's colour profile is ignored, as it is in training."""
    if is_deep_grey(image):
        return _from_deep_grey(image, rendering).convert("RGB")
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        with suppress(ImageCms.PyCMSError):  # a damaged profile counts as none
            image = (
                ImageCms.profileToProfile(image, io.BytesIO(profile), _make_srgb_profile(), outputMode="RGB") or image
            )
    if image.has_transparency_data:
        image = image.convert("LA" if image.mode == "La" else "RGBA").convert("RGBA")
        if image.getchannel("A").getbbox():  # some programs leave the channel empty
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return image if image.mode == "RGB" else image.convert("RGB")


def _make_srgb_profile() -> ImageCms.ImageCmsProfile:
    return ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))


def is_deep_grey(image: Image.Image) -> bool:
    """Tell whether an image is grey, with more than 8 bits."""
    return image.mode == "F" or image.mode.startswith("I")


def _from_deep_grey(image: Image.Image, rendering: Rendering) -> Image.Image:
    values = np.asarray(image)
    levels = rendering.to_8_bits(values)
    if _read_tag(image, ExifTags.Base.PhotometricInterpretation) == 0:
        levels = 255 - levels  # "white is zero", which Pillow obeys only up to 8 bits
    if isinstance(clear := image.info.get("transparency"), int):
        levels[values == clear] = 255
    return Image.fromarray(levels)


def is_deep_colour(image: ImageFile.ImageFile) -> bool:
    """Whether an image that isn't loaded yet has 16 bits a channel, of which Pillow would keep the high 8."""
    return (
        image.mode in ("RGB", "RGBA")
        and bool(image.tile)
        and bool(_DEEP_COLOUR.fullmatch(_get_raw_mode(image.tile[0])))
    )


def from_deep_colour(image: ImageFile.ImageFile, twin: ImageFile.ImageFile, rendering: Rendering) -> Image.Image:
    """Read all 16 bits, since a 12-bit camera leaves the high 8 nearly black. `twin` is the same file, opened again."""
    grey = _get_raw_mode(image.tile[0]).startswith("LA")  # whose four bytes are read as they lie
    planes = image.tile[0].codec_name == "libtiff" and _read_tag(image, ExifTags.Base.PlanarConfiguration) == 2
    for index, tile in enumerate(twin.tile):
        layout = "RGBA" if grey else _get_raw_mode(tile)[:-1] + _OTHER_BYTE[_get_raw_mode(tile)[-1]]
        twin.tile[index] = tile._replace(args=(layout, *tile.args[1:]) if isinstance(tile.args, tuple) else layout)
    high = np.asarray(image)
    if planes and 0 < high[..., :3].max() < 64:  # Pillow gives the high bytes whatever is asked
        raise ImageError("a compressed TIFF of separate 16-bit planes, too dark to read: save its channels interleaved")
    values = high[..., :3].astype(np.uint16) << 8 | np.asarray(twin)[..., [1] if grey else [0, 1, 2]]
    levels = rendering.to_8_bits(values)
    if isinstance(clear := image.info.get("transparency"), tuple):
        levels[(values == clear).all(-1)] = 255
    return Image.fromarray(np.concatenate([levels, high[..., 3:]], -1))


def _read_tag(image: Image.Image, tag: int) -> object:
    return getattr(image, "tag_v2", {}).get(tag)


def _get_raw_mode(tile: ImageFile._Tile) -> str:
    return str(tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args)


def move_channels_last(array: np.ndarray) -> np.ndarray:
    """An array as (height, width), or (height, width, 3 or 4)."""
    if array.ndim == 3 and array.shape[-1] not in (1, 3, 4) and array.shape[0] in (1, 3, 4):
        array = array.transpose(1, 2, 0)
    if array.ndim == 3 and array.shape[-1] == 1:
        array = array[..., 0]
    if array.dtype.kind not in "biuf" or not (array.ndim == 2 or array.shape[2:] in ((3,), (4,))):
        raise ImageError(f"an array of shape {array.shape} and type {array.dtype} is not an image")
    return array


def from_array(array: np.ndarray, rendering: Rendering) -> Image.Image:
    """Convert an array that has its channels last. Alpha has a scale of its own."""
    if array.shape[2:] == (4,):
        return Image.fromarray(np.dstack([rendering.to_8_bits(array[..., :3]), BY_IMAGE.to_8_bits(array[..., 3])]))
    return Image.fromarray(np.ascontiguousarray(rendering.to_8_bits(array)))
