"""Drawn boards with parts at fixed places, and faults on them whose kind and place are known."""

import numpy as np
from PIL import Image, ImageChops, ImageDraw

FAULTS = ("missing", "extra", "misplaced", "scratch")
_PLACES = [(x, y) for y in (0.22, 0.5, 0.78) for x in (0.22, 0.5, 0.78)]
_PARTS = {0: "screw", 2: "screw", 4: "chip", 6: "button", 7: "screw"}


def draw_board(random, fault=None, size=(448, 448)):
    """A board, and the mask of what its fault changed."""
    parts, free = dict(_PARTS), [place for place in range(len(_PLACES)) if place not in _PARTS]
    taken, to = random.choice(list(parts)), random.choice(free)
    if fault in ("extra", "misplaced"):
        parts[to] = parts[taken]
    if fault in ("missing", "misplaced"):
        del parts[taken]
    shifts = random.normal(0, 0.003, (len(_PLACES), 2))
    image, sound = (_draw_parts(chosen, shifts, size) for chosen in (parts, _PARTS))
    if fault == "scratch":
        start = np.array(_PLACES[to]) * size
        ImageDraw.Draw(image).line([*start, *(start + random.choice([-1, 1], 2) * (14, 9))], (190, 200, 190), 2)
    mask = np.asarray(ImageChops.difference(image, sound)).any(2)
    grain = random.normal(0, 3, (size[1], size[0], 1)) + random.normal(0, 2)
    return Image.fromarray((np.asarray(image) + grain).clip(0, 255).astype(np.uint8)), mask


def _draw_parts(parts, shifts, size):
    image, unit = Image.new("RGB", size, (30, 95, 60)), 0.075 * min(size)
    draw = ImageDraw.Draw(image)
    for place, part in parts.items():
        x, y = (_PLACES[place] + shifts[place]) * size
        box = [x - unit, y - unit, x + unit, y + unit]
        if part == "chip":
            draw.rectangle(box, (25, 25, 28), (200, 200, 190), 3)
        else:
            draw.ellipse(box, (175, 175, 180) if part == "screw" else (200, 40, 35), (60, 60, 60), 2)
        if part == "screw":
            draw.line([x - 0.7 * unit, y, x + 0.7 * unit, y], (50, 50, 50), 5)
    return image
