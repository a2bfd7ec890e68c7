"""Cutting a heat map into separate regions."""

import numpy as np

_EDGE, _OF_PEAK = 0.75, 0.5
_OF_HIGHEST = 0.3  # a very strong defect warms the whole frame, and lower peaks are then no more than that
_MOST_REGIONS = 50


def separate_peaks(heat: np.ndarray) -> list[tuple[np.ndarray, float]]:
    """List the cells and the peak of each region, the highest first. A strong one is cut to half its height.

    There is one for the highest peak, and for each other that is above 1 and not far below the highest.
    """
    from scipy import ndimage  # imported here, so that a run without alarms never waits for it

    least = min(1.0, float(heat.max()))
    if not least > 0:
        return []
    areas, count = ndimage.label(heat >= _EDGE * least)
    peaks = np.array([np.inf, *ndimage.maximum(heat, areas, range(1, count + 1))])
    pieces, count = ndimage.label(heat >= _OF_PEAK * peaks[areas])
    found = [(float(peak), piece) for piece, peak in enumerate(ndimage.maximum(heat, pieces, range(1, count + 1)), 1)]
    found = [(peak, piece) for peak, piece in found if peak >= max(least, _OF_HIGHEST * heat.max())]
    return [(pieces == piece, peak) for peak, piece in sorted(found, reverse=True)[:_MOST_REGIONS]]
