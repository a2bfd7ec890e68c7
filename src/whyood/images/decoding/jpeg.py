"""Telling a JPEG that lacks only its end marker from one that is cut short."""

import io
import re

from whyood.images.decoding.formats import open_image

END = b"\xff\xd9"
_SCAN = re.compile(rb"\xff\xda\x00[\x08\x0a\x0c\x0e]([\x01-\x04])")
_COEFFICIENTS = 64


def lacks_only_end(encoded: bytes) -> bool:
    """Tell whether a JPEG without an end marker has all its pixels.

    A decoder makes up what is missing. So the file is ended in two different ways: if it is whole, neither is read.
    """
    pictures = []
    for filler, first in ((b"\x00", 0), (b"\xa5", 4)):
        # The restart markers are for a file that breaks off just before one.
        ending = b"".join(filler * 16 + bytes([0xFF, 0xD0 + (first + number) % 8]) for number in range(8))
        image = open_image(io.BytesIO(encoded + ending + END))
        pictures.append(image.tobytes())
    return pictures[0] == pictures[1] and _has_every_scan(encoded, len(image.getbands()))


def _has_every_scan(encoded: bytes, components: int) -> bool:
    """Tell whether the scans give the last bit of every coefficient. A file may break off between two of them."""
    done: set[tuple[int, int]] = set()
    for scan in _SCAN.finditer(encoded, max(0, encoded.rfind(END))):  # past any thumbnail
        end = scan.end() + 2 * scan[1][0]
        first, last, bits = encoded[end : end + 3]
        if bits & 0x0F == 0:
            done |= {(name, number) for name in encoded[scan.end() : end : 2] for number in range(first, last + 1)}
    return len(done) >= components * _COEFFICIENTS
