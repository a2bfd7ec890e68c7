"""Finding one unusual region, from inner feature maps."""

from whyood.detectors.patch.detector import Patch, Region

__all__ = ["Patch", "Region"]
