"""How a file's values become an 8-bit picture. A monitor settles this when it is fitted, and keeps it."""

from dataclasses import dataclass

import numpy as np

from whyood.errors import ImageError
from whyood.images.decoding import depth


@dataclass(frozen=True)
class Rendering:
    """The rules for pixels that are not 8-bit grey or RGB."""

    windows: dict[str, depth.Window] | None = None
    """The window for each kind of value in the normal images. With None, each image gets a window of its own."""
    all_channels: bool = True
    """Whether a TIFF with a page or a band for each channel is read whole, and not by its first page."""

    def to_8_bits(self, values: np.ndarray, channel: str = "") -> np.ndarray:
        """Scale grey or colour values to 8 bits. `channel` names a microscope's or a satellite's, which has its own."""
        if values.dtype == np.uint8:
            return values
        if values.dtype == bool:
            return values.astype(np.uint8) * 255
        if not np.isfinite(float(values.max()) - float(values.min())):
            raise ImageError("some pixels are not finite numbers")
        kind = f"{'float' if values.dtype.kind == 'f' else 'integer'} {channel}".strip()
        return depth.apply_window(values, self._choose_window(values, kind))

    def _choose_window(self, values: np.ndarray, kind: str) -> depth.Window:
        if self.windows is None:
            return depth.choose_image_window(depth.measure_spread(values))
        return self.windows.get(kind) or depth.choose_type_window(values)


BY_IMAGE = Rendering()
