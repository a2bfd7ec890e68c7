"""Opening one image by the name that a row of results gives it, such as `day4.npz[95]` or `shard.tar/17.jpg`."""

import os
import re
from pathlib import Path

from whyood.errors import UsageError, WhyoodError
from whyood.images.sample import Source
from whyood.images.sources import Images, open_source
from whyood.io.atomic import expand_home


def open_image_or_member(image: Images, *, preprocessed: bool | None) -> Source:
    """Open an image as `open_source` does; or, given a name inside a local file, that one image of the file."""
    if not isinstance(image, str | os.PathLike) or os.path.lexists(path := expand_home(image)):
        return open_source(image, preprocessed=preprocessed)
    if re.fullmatch(r"\[\d+\]", name := str(path)):
        raise UsageError(f"{name} stands for an image in memory: give the image itself, as in images{name}")
    rows = Path(re.sub(r"\[\d+\]$", "", name))
    is_named_array = rows.parent.suffix.lower() == ".npz" and rows.parent.is_file()  # as in set.npz/x_train[3]
    container = rows if is_named_array else next(filter(os.path.isfile, (rows, *path.parents)), None)
    if container is None:
        return open_source(image, preprocessed=preprocessed)
    for sample in open_source(container, preprocessed=preprocessed):
        if sample.path == name:
            return Source.of(name, [sample])
    raise WhyoodError(f"{container} has no image {name}")
