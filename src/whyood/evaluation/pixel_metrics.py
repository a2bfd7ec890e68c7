"""How well heat maps find the pixels of defects. Counts are kept by level of heat, so memory doesn't grow."""

import math

import numpy as np
from scipy import ndimage

_LEVELS = 1 << 14
_MOST_FALSE = 0.3


class PixelCounts:
    """Pixel AUROC, and AUPRO (Bergmann et al., "The MVTec Anomaly Detection Dataset", 2021), over many images."""

    def __init__(self) -> None:
        self._normal, self._defective, self._region_shares = np.zeros((3, _LEVELS))

    def add(self, heat: np.ndarray, mask: np.ndarray) -> None:
        """Count one image: its heat from 0 up, and which of its pixels are defective."""
        levels = (heat / (1 + heat) * (_LEVELS - 1)).astype(np.intp)
        regions = ndimage.label(mask, np.ones((3, 3)))[0][mask]
        self._normal += np.bincount(levels[~mask], minlength=_LEVELS)
        self._defective += np.bincount(levels[mask], minlength=_LEVELS)
        self._region_shares += np.bincount(levels[mask], 1 / np.bincount(regions)[regions], _LEVELS)

    def compute_auroc(self) -> float:
        """Return the chance that a defective pixel is hotter than a normal one, or NaN without both."""
        return self._integrate(self._defective, 1.0)

    def compute_aupro(self) -> float:
        """Return the share of each defect that is found, averaged over defects and false-positive rates up to 30%."""
        return self._integrate(self._region_shares, _MOST_FALSE)

    def _integrate(self, found: np.ndarray, limit: float) -> float:
        if not (found.any() and self._normal.any()):
            return math.nan
        false, true = (np.append(0, counts[::-1].cumsum()) / counts.sum() for counts in (self._normal, found))
        within = false < limit
        last = slice(within.sum() - 1, within.sum() + 1)
        end = np.interp(limit, false[last], true[last])
        return float(np.trapezoid(np.append(true[within], end), np.append(false[within], limit)) / limit)
