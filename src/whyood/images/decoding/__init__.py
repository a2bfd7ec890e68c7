"""From a file's bytes, a PIL image or an array to an upright 8-bit RGB picture."""
