"""DICOM files, shown as a viewer would show them."""

import io
from typing import Any

import numpy as np
from PIL import Image

from whyood.errors import ImageError, first_line
from whyood.images.decoding import colour, depth
from whyood.images.decoding.formats import check_pixels
from whyood.images.decoding.rendering import Rendering


def read_dicom(encoded: bytes, rendering: Rendering) -> Image.Image:
    """Decode the one image of a DICOM file, in the file's first window if it has any."""
    try:
        import pydicom
        from pydicom import pixels
    except ImportError as error:
        raise ImageError("a DICOM file: pip install 'whyood[dicom]' to read it") from error

    dataset = pydicom.dcmread(io.BytesIO(encoded))
    if not any(name in dataset for name in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
        raise ImageError("a DICOM file that holds no image, such as a report, or that is cut short")
    if (frames := int(dataset.get("NumberOfFrames") or 1)) > 1:
        raise ImageError(f"a DICOM file of {frames:,} frames: save each as an image of its own")
    check_pixels(dataset.Columns, dataset.Rows)
    try:
        values = dataset.pixel_array
    except RuntimeError as error:
        syntax = dataset.file_meta.TransferSyntaxUID.name
        if "missing dependencies" in str(error):
            raise ImageError(f"DICOM in {syntax} needs a decoder that pydicom can use, such as python-gdcm") from error
        raise ImageError(f"DICOM in {syntax} that can't be decoded: {first_line(error)}") from error

    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        values = pixels.apply_color_lut(values, dataset)
        return Image.fromarray(depth.apply_window(values[..., :3], (0, np.iinfo(values.dtype).max)))
    if values.ndim == 3:  # pydicom has converted it to RGB
        return colour.from_array(values, rendering)
    levels = _render_grey(values, dataset, rendering)
    return Image.fromarray(255 - levels if dataset.PhotometricInterpretation == "MONOCHROME1" else levels)


def _render_grey(stored: np.ndarray, dataset: Any, rendering: Rendering) -> np.ndarray:
    """Apply the modality's scale, and then the window or look-up table (DICOM PS3.3, C.11)."""
    from pydicom import pixels

    values = pixels.apply_modality_lut(stored, _find_settings(dataset, "PixelValueTransformationSequence"))
    settings = _find_settings(dataset, "FrameVOILUTSequence")
    if settings.get("VOILUTSequence"):
        bits = settings.VOILUTSequence[0].LUTDescriptor[2]
        return depth.apply_window(pixels.apply_voi(np.rint(values).astype(np.int64), settings), (0, 2**bits - 1))
    if settings.get("WindowCenter") is None or settings.get("WindowWidth") is None:
        return rendering.to_8_bits(stored if np.array_equal(values, stored) else values)
    centre, width = (float(np.ravel(value)[0]) for value in (settings.WindowCenter, settings.WindowWidth))
    if not width > 0:
        raise ImageError(f"its DICOM window has the width {width:g}")
    match settings.get("VOILUTFunction") or "LINEAR":
        case "SIGMOID":
            return depth.apply_window(np.tanh(2 * (values - centre) / width), (-1, 1))
        case "LINEAR_EXACT":
            return depth.apply_window(values, (centre - width / 2, centre + width / 2))
        case _:
            return depth.apply_window(values, (centre - width / 2, centre + width / 2 - 1))


def _find_settings(dataset: Any, sequence: str) -> Any:
    """Return the part of an enhanced file that holds some settings; or the file itself, which holds them otherwise."""
    for name in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        for group in dataset.get(name) or ():
            if group.get(sequence):
                return group.get(sequence)[0]
    return dataset
