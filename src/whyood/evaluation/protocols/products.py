"""Finding the products of an inspection data set, laid out as MVTec AD or as VisA is."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from whyood.errors import ImageError, WhyoodError
from whyood.images import decode, open_source
from whyood.images.cropping import resize_mask
from whyood.images.readers.layout import NORMAL_NAMES
from whyood.io.atomic import StrPath, expand_home
from whyood.io.read_tables import read_records, read_rows

_MASK_FOLDERS = ("ground_truth", "masks")
_VISA_SPLIT, _VISA_COLUMNS = Path("split_csv", "1cls.csv"), ("object", "split", "label", "image", "mask")


@dataclass(frozen=True)
class Case:
    """A test image. Its `kind` is None if it is good, and its `masks` are empty if it has none."""

    file: Path
    kind: str | None
    masks: tuple[Path, ...] = ()

    def read_mask(self, size: tuple[int, int]) -> np.ndarray:
        """Tell which pixels are defective, at the image's `size` (width, height)."""
        mask = np.zeros(size[::-1], bool)
        for file in self.masks:
            try:
                image = decode(file).image.convert("L")
            except ImageError as error:
                raise WhyoodError(f"can't read the mask {file}: {error}") from error
            mask |= resize_mask(_find_marked(image, is_lossy=file.suffix.lower() in (".jpg", ".jpeg")), *size)
        return mask


@dataclass(frozen=True)
class Product:
    """The good images to fit on, and the test images, of one product."""

    name: str
    train: list[Path]
    cases: list[Case]


def find_products(folders: Sequence[StrPath]) -> list[Product]:
    """List the products in folders that are each one product, or a data set of them."""
    products = []
    for name in folders:
        folder = expand_home(name)
        if not folder.is_dir():
            raise WhyoodError(f"{name} is not a folder")
        if not (found := list(_read_folder(folder))):
            raise WhyoodError(
                f"{name} has neither MVTec's layout (train/good beside test/good and test/KIND) nor VisA's "
                f"({_VISA_SPLIT.as_posix()})"
            )
        products += found
    for product in products:
        if len({case.kind is None for case in product.cases}) < 2:
            raise WhyoodError(f"{product.name} needs both good and defective test images")
    return products


def _read_folder(folder: Path) -> Iterator[Product]:
    real = folder.resolve()
    if _find_child(folder, "train") and _find_child(folder, "test"):
        yield _read_mvtec(folder)
    elif (folder / _VISA_SPLIT).is_file():
        yield from _read_visa(folder)
    elif (real.parent / _VISA_SPLIT).is_file():
        yield from (product for product in _read_visa(real.parent) if product.name == real.name)
    else:
        inner = (child for child in sorted(folder.iterdir()) if child.is_dir())
        yield from (_read_mvtec(child) for child in inner if _find_child(child, "train") and _find_child(child, "test"))


def _find_child(folder: Path | None, *names: str) -> Path | None:
    """Return the subfolder that has one of some names, in any letter case."""
    children = sorted(folder.iterdir()) if folder else ()
    return next((child for child in children if child.name.lower() in names and child.is_dir()), None)


def _read_mvtec(folder: Path) -> Product:
    train, test = _find_child(folder, "train"), _find_child(folder, "test")
    assert train and test
    cases = []
    for kind in sorted(child for child in test.iterdir() if child.is_dir() and not child.name.startswith(".")):
        is_good, masks = (
            kind.name.lower() in NORMAL_NAMES,
            _find_child(_find_child(folder, *_MASK_FOLDERS), kind.name.lower()),
        )
        by_stem: dict[str, list[Path]] = {}
        for file in _list_images(masks) if masks and not is_good else ():
            # MVTec LOCO has a folder of masks for each image.
            by_stem.setdefault(
                file.stem.removesuffix("_mask") if file.parent == masks else file.parent.name, []
            ).append(file)
        cases += [
            Case(file, None if is_good else kind.name, tuple(by_stem.get(file.stem, ()))) for file in _list_images(kind)
        ]
    return Product(folder.resolve().name, _list_images(_find_child(train, *NORMAL_NAMES) or train), cases)


def _read_visa(root: Path) -> Iterator[Product]:
    file, products = root / _VISA_SPLIT, dict[str, Product]()
    records = read_records(read_rows(file), _VISA_COLUMNS, file)
    if not records or not set(_VISA_COLUMNS) <= set(records[0][1]):
        raise WhyoodError(f"{file} needs the columns {', '.join(_VISA_COLUMNS)}")
    for _, row in records:
        product = products.setdefault(row["object"], Product(row["object"], [], []))
        is_good = row["label"].lower() in NORMAL_NAMES
        if row["split"].lower() == "test":
            masks = (root / row["mask"],) if row["mask"] and not is_good else ()
            product.cases.append(Case(root / row["image"], None if is_good else row["label"], masks))
        elif is_good:
            product.train.append(root / row["image"])
    yield from products.values()


def _list_images(folder: Path) -> list[Path]:
    return [sample.data for sample in open_source(folder) if isinstance(sample.data, Path)]


def _find_marked(image: Image.Image, *, is_lossy: bool) -> np.ndarray:
    """Tell which pixels of a mask are set. VisA numbers its kinds of defect from 1, and JPEG leaves noise."""
    values = np.asarray(image)
    return values > (values.max() / 2 if is_lossy else 0)
