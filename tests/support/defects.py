"""Local changes to normal images, each with the mask of what it touched."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

DEFECTS = ("spot", "crack", "chip", "smear")


def with_defect(image, kind, random):
    """A dark spot, a thin crack, a chip off the edge or a smooth smear."""
    size = np.array(image.size)
    unit = np.sqrt(size.prod()) / 224
    mask = Image.new("L", tuple(3 * size))
    draw = ImageDraw.Draw(mask)
    centre = random.uniform(0.12, 0.88, 2) * size
    if kind == "crack":
        angles = random.uniform(0, 2 * np.pi) + random.normal(0, 0.25, 12).cumsum()
        steps = np.stack([np.cos(angles), np.sin(angles)], 1) * random.uniform(2.5, 7) * unit
        draw.line([tuple(point) for point in 3 * (centre + steps.cumsum(0))], 255, round(3 * random.uniform(1, 2)))
    else:
        radius = unit * random.uniform(*{"spot": (2.5, 6), "chip": (7, 20), "smear": (22, 45)}[kind])
        if kind == "chip":
            axis = random.integers(2)
            centre[axis] = size[axis] * random.choice([0.02, 0.98])
        angles = np.linspace(0, 2 * np.pi, 11)[1:]
        outline = np.stack([np.cos(angles), np.sin(angles)], 1) * radius * random.uniform(0.7, 1.3, (10, 1))
        draw.polygon([tuple(point) for point in 3 * (centre + outline * random.uniform(0.7, 1.3, 2))], 255)
    mask = mask.reduce(3)
    soft = np.asarray(mask.filter(ImageFilter.GaussianBlur(3 if kind == "smear" else 0.6)))[..., None] / 255
    if kind == "smear":
        other = np.asarray(image.filter(ImageFilter.GaussianBlur(4))) * random.choice([0.75, 1.25])
    else:
        other = np.asarray(image) * random.uniform(0.3, 0.6)
    other = other + random.normal(0, 2, (*soft.shape[:2], 1))
    changed = np.asarray(image) * (1 - soft) + other * soft
    return Image.fromarray(changed.clip(0, 255).astype(np.uint8)), np.asarray(mask) > 64


def with_object(image, thing, random):
    """An oval cut from `thing`, a quarter to two fifths of the frame across, at a random place."""
    size = np.array(image.size)
    extent = (size * random.uniform(0.25, 0.4)).astype(int)
    corner = random.integers(size - extent)
    mask = Image.new("L", image.size)
    ImageDraw.Draw(mask).ellipse([*corner, *(corner + extent - 1)], 255)
    changed = image.copy()
    changed.paste(thing.resize(tuple(extent), Image.Resampling.BICUBIC), tuple(corner))
    return Image.composite(changed, image, mask.filter(ImageFilter.GaussianBlur(1))), np.asarray(mask) > 0
