"""One module for each kind of evidence, with `draw(evidence, picture) -> list[Section]`."""
