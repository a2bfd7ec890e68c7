import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from PIL import Image, ImageSequence
from torch.utils.data import DataLoader, Subset, TensorDataset

from tests.images.files import encoded, groups, plain, read, write
from whyood import WhyoodError
from whyood.images import open_source

STACK = torch.arange(4, dtype=torch.uint8).view(4, 1, 1, 1).expand(4, 3, 5, 6)
LABELS = torch.tensor([1, 0, 1, 0])
PAIRS = TensorDataset(STACK, LABELS)
BARE = [(level, None) for level in range(4)]
LABELLED = [(0, "1"), (1, "0"), (2, "1"), (3, "0")]
CLASSED = [(0, "cat"), (1, "cat"), (2, "dog"), ("empty file", "dog")]


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path, {"cat/0.png": plain(0), "cat/1.png": plain(1), "dog/2.png": plain(2), "dog/3.png": b""})


@pytest.mark.parametrize(
    ("images", "rows"),
    [
        (STACK, BARE),
        (STACK.permute(0, 2, 3, 1).numpy(), BARE),
        (STACK[:, 0], BARE),
        (STACK[2], [(2, None)]),
        (plain(2), [(2, None)]),
        ([plain(0), Image.new("L", (2, 2), 1), STACK[2], STACK[3].numpy()], BARE),
        (PAIRS, LABELLED),
        (DataLoader(PAIRS, 3), LABELLED),
        (DataLoader(PAIRS, None), LABELLED),
        (DataLoader(PAIRS, 2, collate_fn=list), LABELLED),
        (DataLoader(PAIRS, 2, collate_fn=lambda items: tuple(zip(*items, strict=True))), LABELLED),
        (DataLoader(PAIRS, 2, collate_fn=lambda items: list(zip(*items, strict=True))), LABELLED),
        (DataLoader(list(STACK), 3), BARE),
        (DataLoader(list(STACK), 2, collate_fn=list), BARE),
        (DataLoader(TensorDataset(STACK), 3), BARE),
        (DataLoader([(image, {"boxes": torch.zeros(4), "id": 1}) for image in STACK], 2), BARE),
        (DataLoader([{"id": 5, "image": x, "labels": y, "more": {"a": 1}} for x, y in PAIRS], 3), LABELLED),
        (DataLoader([(plain(level), label) for level, label in LABELLED], 2), LABELLED),
        (pa.table({"image": [plain(level) for level in range(4)], "label": LABELS.tolist()}), LABELLED),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_callers_hold(images, rows):
    assert read(images) == rows


def scenes(count):
    """Smooth grey pictures that have nothing in common."""
    cells = np.random.default_rng(0).integers(20, 200, (count, 12, 12), np.uint8)
    return np.stack([Image.fromarray(cell).resize((48, 40), Image.Resampling.BILINEAR) for cell in cells])


@pytest.fixture(params=["array", "tensor", "file"])
def hold(request, tmp_path):
    def convert(array):
        np.save(tmp_path / "a.npy", array)
        return {"array": array, "tensor": torch.tensor(array), "file": tmp_path / "a.npy"}[request.param]

    return convert


def test_three_pictures_are_told_from_three_channels(hold):
    assert read(hold(scenes(3))) == [(scene[0, 0], None) for scene in scenes(3)]
    assert len(read(hold(scenes(4)))) == 4
    for tint in ([0, 30, 10], [0, 0, 0]):
        assert read(hold(scenes(1) + np.uint8(tint)[:, None, None])) == [(scenes(1)[0, 0, 0], None)]


def test_frames_of_one_scene_are_not_taken_for_channels(hold):
    frames = scenes(1) + np.random.default_rng(0).integers(0, 3, (3, 40, 48), np.uint8)
    with pytest.raises(WhyoodError, match="one colour image or 3 grey ones"):
        read(hold(frames))
    assert (len(read(hold(frames[None]))), len(read(hold(frames[:, None])))) == (1, 3)


def test_noise_has_its_channels_first_and_four_like_planes_are_refused():
    assert len(read(np.random.default_rng(0).integers(0, 256, (3, 32, 32), np.uint8))) == 1
    with pytest.raises(WhyoodError, match="one colour image or 4 grey ones"):
        read(torch.tensor(scenes(1).repeat(4, axis=0)))


def test_paths_in_a_generator_a_loader_or_a_data_frame(folder):
    paths = sorted(folder.glob("*/*"))
    frame = pd.DataFrame(
        {"id": range(4), "Path": paths, "label": [p.parent.name for p in paths], "video": [7, 7, 8, None]}
    )
    assert read(frame) == read(DataLoader([(str(p), p.parent.name) for p in paths], 2)) == CLASSED
    assert read(iter(paths)) == read(frame["Path"]) == [(level, None) for level, _ in CLASSED]
    assert groups(frame, "video") == ["7", "7", "8", None]
    assert groups(iter(paths), "folder") == [str(path.parent) for path in paths]


def test_an_image_folder_keeps_its_paths_and_survives_a_bad_file(folder):
    from torchvision.datasets import ImageFolder

    assert read(ImageFolder(folder)) == CLASSED
    brightened = Subset(ImageFolder(folder, lambda image: image.point(lambda level: level + 10)), [2, 3])
    assert read(brightened)[0] == (12, "dog")
    assert "cannot identify" in read(brightened)[1][0]
    assert [sample.path for sample in open_source(brightened)] == [str(folder / f"dog/{n}.png") for n in (2, 3)]


def test_a_generator_may_close_or_reuse_what_it_yielded(folder):
    def opened():
        for level in range(4):
            (folder / "shot.png").write_bytes(plain(level))
            with Image.open(folder / "shot.png") as image:
                yield image

    def refilled(buffer):
        for level in range(4):
            yield buffer.fill_(level)

    first, *others = (Image.new("L", (4, 4), level) for level in range(4))
    film = Image.open(io.BytesIO(encoded(first, "TIFF", save_all=True, append_images=others)))
    assert read(opened()) == read(refilled(STACK[0].clone())) == read(ImageSequence.Iterator(film)) == BARE


def test_floats_need_the_callers_word():
    with pytest.raises(WhyoodError, match="float images are ambiguous"):
        read(STACK / 255)
    with pytest.raises(WhyoodError, match="one runs from 2 to 2"):
        read(STACK.float(), preprocessed=False)
    assert read((STACK / 255).bfloat16(), preprocessed=False) == BARE
    assert next(iter(open_source(STACK - 5.0, preprocessed=True))).data.tensor.max() == -5


def test_labels_and_groups_as_lists():
    assert read(STACK, labels=LABELS) == read(STACK, labels=np.array([1.0, 0, 1, 0])) == LABELLED
    assert groups(STACK, ["a", "a", None, "b"]) == ["a", "a", None, "b"]
    with pytest.raises(WhyoodError, match="there are 3 labels"):
        read(iter(STACK), labels=[1, 2, 3])


def test_mistakes_are_named():
    source = open_source(iter(STACK))
    assert read(source) == BARE
    for images, message in ((source, "read already"), (3, "from a int"), ([{"photo": 1}], "it has photo")):
        with pytest.raises(WhyoodError, match=message):
            read(images)
    with pytest.raises(WhyoodError, match="give groups as a list"):
        groups(STACK, "folder")


def test_hugging_face_datasets(tmp_path):
    datasets = pytest.importorskip("datasets")
    kinds = {
        "photo": datasets.Image(),
        "label": datasets.ClassLabel(names=["cat", "dog"]),
        "video": datasets.Value("int8"),
    }
    photos = [{"bytes": content, "path": None} for content in (plain(0), plain(1), plain(2), b"")]
    columns = {"photo": photos, "label": [0, 0, 1, 1], "video": [5, 5, 6, 6]}
    data = datasets.Dataset.from_dict(columns, datasets.Features(kinds))
    data.to_parquet(tmp_path / "a.parquet")
    data.save_to_disk(tmp_path / "saved")
    for form in (data, data.with_format("torch"), data.to_iterable_dataset(), *sorted(tmp_path.iterdir())):
        assert read(form) == CLASSED
        assert groups(form, "video") == ["5", "5", "6", "6"]
    assert isinstance(data[0]["photo"], Image.Image)

    inverted = data.take(2).with_transform(lambda rows: {"image": [255 - np.array(image) for image in rows["photo"]]})
    assert read(inverted) == [(255, None), (254, None)]
    with pytest.raises(WhyoodError, match=r"one of the splits train, as in data\['train'\]"):
        read(datasets.DatasetDict(train=data))
