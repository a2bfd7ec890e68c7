"""Finding unusual regions, from inner feature maps."""

from whyood.detectors.patch.detector import Patch
from whyood.detectors.patch.region import Region

__all__ = ["Patch", "Region"]
