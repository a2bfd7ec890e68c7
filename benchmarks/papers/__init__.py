"""Both papers' tables on the images in WHYOOD_DATA, written to docs/results.md."""
