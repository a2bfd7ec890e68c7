"""DICOM files, and TIFFs with a page or a band for each channel."""

import io
import sys

import numpy as np
import pytest
import tifffile

from tests.images.decoding.test_decode import GREY, PIXELS, pixels, tiff
from whyood import ImageError
from whyood.images import Sample, decode, open_source
from whyood.images.decoding.rendering import Rendering
from whyood.images.decoding.survey import settle_rendering

PLANES = PIXELS.transpose(2, 0, 1)
HOUNSFIELD = np.array([[-1000, -160, 40, 239, 3000]])


@pytest.mark.parametrize(
    ("array", "options"),
    [
        (PLANES, {"imagej": True, "metadata": {"axes": "CYX"}}),
        (PLANES, {"ome": True, "metadata": {"axes": "CYX"}, "photometric": "minisblack", "compression": "lzw"}),
        (np.stack([PLANES, 255 - PLANES]), {"imagej": True, "metadata": {"axes": "ZCYX"}}),
        (PIXELS, {"photometric": "minisblack", "planarconfig": "contig"}),
        (PLANES * np.uint16(257), {"photometric": "minisblack", "planarconfig": "separate", "compression": "zlib"}),
        (np.float32(PIXELS / 255), {"photometric": "rgb"}),
    ],
    ids=["ImageJ", "OME", "stack", "bands", "planes", "float colour"],
)
def test_three_channels_are_red_green_and_blue(array, options):
    if options.get("compression") == "lzw":
        pytest.importorskip("imagecodecs")
    assert (pixels(tiff(array, **options)) == PIXELS).all()


def test_every_one_of_many_channels_shows():
    def show(channel, count):
        planes = np.zeros((count, 4, 6), np.uint8)
        planes[channel] = 240
        return pixels(tiff(planes, imagej=True, metadata={"axes": "CYX"}))[0, 0].tolist()

    assert [show(channel, 2) for channel in range(2)] == [[240, 0, 0], [0, 240, 0]]
    hues = [[80, 0, 0], [80, 80, 0], [0, 80, 0], [0, 80, 80], [0, 0, 80], [80, 0, 80]]
    assert [show(channel, 6) for channel in range(6)] == hues


def test_a_faint_channel_has_a_scale_of_its_own():
    def write(second):
        return tiff(np.uint16([GREY * 250.0, GREY * second]), imagej=True, metadata={"axes": "CYX"})

    rendering = settle_rendering([Sample("", write(4.0))])
    assert rendering.windows == {"integer channel 1 of 2": (0, 65535), "integer channel 2 of 2": (0, 1023)}
    assert [decode(write(gain), None, rendering).image.getpixel((47, 31))[1] for gain in (4.0, 1.0)] == [254, 64]


def test_a_monitor_that_was_fitted_on_first_pages_keeps_to_them():
    file = tiff(PLANES, imagej=True, metadata={"axes": "CYX"})
    assert (np.asarray(decode(file, None, Rendering(all_channels=False)).image) == PIXELS[..., :1]).all()


def test_channels_that_are_cut_short_or_too_large_are_refused():
    with pytest.raises(ImageError, match="damaged TIFF"):
        decode(tiff(PIXELS, photometric="minisblack", planarconfig="contig")[:-900])
    file = io.BytesIO(tiff(PIXELS, photometric="minisblack", planarconfig="contig", metadata=None))
    with tifffile.TiffFile(file) as opened:
        opened.pages.first.tags["ImageWidth"].overwrite(10**7)
    with pytest.raises(ImageError, match="outside the limits"):
        decode(file.getvalue())


def dicom(values, colour="MONOCHROME2", compress=None, **fields):
    pydicom = pytest.importorskip("pydicom")
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(values, colour, 8 * values.itemsize)
    dataset.update(fields)
    if compress:
        dataset.compress(getattr(pydicom.uid, compress))
    dataset.save_as(file := io.BytesIO(), enforce_file_format=True)
    return file.getvalue()


def scan(**fields):
    return dicom((HOUNSFIELD + 1024).astype(np.uint16), RescaleSlope=1, RescaleIntercept=-1024, **fields)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, [0, 0, 128, 255, 255]),
        ({"compress": "RLELossless"}, [0, 0, 128, 255, 255]),
        ({"colour": "MONOCHROME1"}, [255, 255, 127, 0, 0]),
        ({"VOILUTFunction": "LINEAR_EXACT"}, [0, 0, 127, 254, 255]),
        ({"VOILUTFunction": "SIGMOID"}, [0, 30, 128, 224, 255]),
    ],
)
def test_a_scan_is_shown_in_its_first_window(fields, expected):
    assert pixels(scan(WindowCenter=[40, -600], WindowWidth=[400, 1500], **fields))[0, :, 0].tolist() == expected


def test_a_look_up_table_and_an_enhanced_files_window():
    pydicom = pytest.importorskip("pydicom")
    table, window, group = pydicom.Dataset(), pydicom.Dataset(), pydicom.Dataset()
    table.add_new("LUTDescriptor", "US", [3, 1, 16])
    table.add_new("LUTData", "US", [0, 2570, 65535])
    values = np.uint16([[0, 1, 2, 3, 9]])
    assert pixels(dicom(values, VOILUTSequence=[table]))[0, :, 0].tolist() == [0, 0, 10, 255, 255]
    window.WindowCenter, window.WindowWidth, group.FrameVOILUTSequence = 2, 4, [window]
    assert pixels(dicom(values, SharedFunctionalGroupsSequence=[group]))[0, :, 0].tolist() == [0, 85, 170, 255, 255]


def test_scans_without_a_window_share_the_normal_ones_scale():
    rendering = settle_rendering([Sample("", scan())])
    assert rendering.windows == {"float": (-1000, 3000)}
    assert np.asarray(decode(scan(), None, rendering).image)[0, :, 0].tolist() == [0, 54, 66, 79, 255]


def test_a_colour_dicom():
    assert (pixels(dicom(PIXELS, "RGB")) == PIXELS).all()


def test_dicom_files_are_found_whatever_their_names(tmp_path):
    for name in ("a.dcm", "IM0001", "1.2.840.113619", "DICOMDIR"):
        (tmp_path / name).write_bytes(dicom(GREY))
    source = open_source(tmp_path)
    assert [(pixels(sample.data)[..., 0] == GREY).all() for sample in source] == [True] * 3


def test_a_dicom_that_cant_be_read_says_why(monkeypatch):
    whole = dicom(GREY)
    for file, cause in ((dicom(np.stack([GREY] * 5)), "of 5 frames"), (whole[:-100], "less than expected")):
        with pytest.raises(ImageError, match=cause):
            decode(file)
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(ImageError, match=r"DICOM file: pip install 'whyood\[dicom\]'"):
        decode(whole)
