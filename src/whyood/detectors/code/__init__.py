"""CODE: each class's recurring patterns, and whether an image shows them."""

from whyood.detectors.code.detector import CODE

__all__ = ["CODE"]
