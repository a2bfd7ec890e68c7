"""How well the detectors find unusual images, and whether their reasons hold."""
