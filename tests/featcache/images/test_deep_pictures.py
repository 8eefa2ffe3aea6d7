import sys

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from featcache import InputError, load_image
from featcache.images.decoding import deep_extent
from featcache.images.decoding_options import Decoding, parse_bands, parse_range
from featcache.images.pixel_ranges import extent_of, range_for, to_bytes

RGB = np.random.default_rng(0).integers(256, size=(40, 48, 3), dtype=np.uint8)
GREY = RGB[..., 0]


def at_depth(picture, bits):
    return (picture * ((2**bits - 1) / 255)).round().astype(np.uint16)


def assert_shows(file, picture, **decoding):
    shown = np.asarray(load_image(file, decoding=Decoding(**decoding)))
    np.testing.assert_array_equal(shown, np.broadcast_to(np.atleast_3d(picture), shown.shape))


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("picture", [GREY, RGB], ids=["grey", "colour"])
@pytest.mark.parametrize("write", [imagecodecs.png_encode, imagecodecs.tiff_encode])
def test_sensor_data_in_16_bits(tmp_path, bits, picture, write):
    (tmp_path / "a").write_bytes(write(at_depth(picture, bits)))
    assert_shows(tmp_path / "a", picture)


@pytest.mark.parametrize(
    ("values", "options", "picture"),
    [
        (GREY.astype(np.int16) * 16 - 1024, {}, GREY),
        (GREY.astype(np.int16) - 128, {}, GREY),
        ((GREY.astype(int) - 128).astype(np.int8), {}, GREY),
        (GREY.astype(np.uint16) * 8 + 29000, {}, GREY),
        (GREY / np.float32(8) + 273, {}, GREY),
        (GREY * 7e-6, {}, GREY),
        (RGB / np.float32(255), {"photometric": "rgb"}, RGB),
        (RGB.astype(np.float16), {"photometric": "rgb"}, RGB),
        (RGB.astype(np.int32) * 100_000, {"photometric": "rgb"}, RGB),
        (65535 - at_depth(GREY, 16), {"photometric": "miniswhite"}, GREY),
        (at_depth(GREY, 12), {"bitspersample": 12}, GREY),
        (at_depth(GREY, 12), {"byteorder": ">", "compression": "lzw", "tile": (16, 16)}, GREY),
        (at_depth(RGB, 16).transpose(2, 0, 1), {"photometric": "rgb", "planarconfig": "separate"}, RGB),
        (RGB.transpose(2, 0, 1), {"photometric": "rgb", "planarconfig": "separate"}, RGB),
        (RGB, {"photometric": "minisblack", "planarconfig": "contig"}, RGB),
        (GREY, {"compression": "lerc"}, GREY),
        (np.dstack([at_depth(RGB, 12), np.full(GREY.shape, 65535, np.uint16)]), {"photometric": "rgb"}, RGB),
        (np.stack([at_depth(GREY, 12)] + [at_depth(RGB[..., 1], 12)] * 4), {"metadata": {"axes": "ZYX"}}, GREY),
        (at_depth(np.rot90(GREY), 12), {"extratags": [(274, "H", 1, 6)]}, GREY),
    ],
)
def test_tiffs_give_the_8_bit_picture(tmp_path, values, options, picture):
    tifffile.imwrite(tmp_path / "a.tif", values, **options)
    assert_shows(tmp_path / "a.tif", picture)


@pytest.mark.parametrize("marker", [-9999, np.nan, -np.inf, np.finfo("f4").min, 0, 272])
def test_no_data_is_black_and_leaves_the_range_alone(tmp_path, marker):
    kelvin, picture = GREY / np.float32(8) + 273, GREY.copy()
    kelvin[:10], picture[:10] = marker, 0
    tifffile.imwrite(tmp_path / "a.tif", kelvin, extratags=[(42113, "s", 0, "272")])
    assert_shows(tmp_path / "a.tif", picture)


def test_hot_pixels_leave_the_range_alone():
    values = at_depth(np.tile(GREY, (3, 3)), 12)
    values[0, :3] = 50_000, 60_000, 65_535
    assert range_for([extent_of(values[..., None])]) == (0, 4095)


@pytest.mark.parametrize("count", [2, 4, 13])
@pytest.mark.parametrize("layout", ["contig", "separate", "imagej", "bare", "bare, bands first"])
def test_many_bands_need_a_choice(tmp_path, count, layout):
    stack = np.random.default_rng(0).integers(256, size=(40, 48, count), dtype=np.uint8)
    values = at_depth(stack if layout in ("contig", "bare") else stack.transpose(2, 0, 1), 12)
    options = {"photometric": "minisblack", "planarconfig": layout} if layout in ("contig", "separate") else {}
    if layout.startswith("bare") and count == 4:
        options = {"photometric": "rgb", "planarconfig": "contig" if layout == "bare" else "separate"}
    tifffile.imwrite(file := tmp_path / "a.tif", values, imagej=layout == "imagej", **options)
    with pytest.raises(InputError, match=f"{count} bands.*--bands"):
        load_image(file)
    assert_shows(file, stack[..., [count - 1, 0, 1]], bands=(count, 1, 2))
    assert_shows(file, stack[..., 1], bands=(2,))
    with pytest.raises(InputError, match="names band 14"):
        load_image(file, decoding=Decoding(bands=(14,)))


def test_each_file_of_a_microscopes_data_set_is_its_own_picture(tmp_path):
    planes = "".join(
        f'<TiffData FirstZ="{z}" IFD="0" PlaneCount="1"><UUID FileName="{z}.ome.tif">urn:uuid:{z}</UUID></TiffData>'
        for z in range(2)
    )
    sizes = 'DimensionOrder="XYZCT" Type="uint16" SizeX="48" SizeY="40" SizeZ="2" SizeC="1" SizeT="1"'
    for z in range(2):
        xml = f'<?xml version="1.0"?><OME UUID="urn:uuid:{z}"><Image><Pixels {sizes}>{planes}</Pixels></Image></OME>'
        tifffile.imwrite(tmp_path / f"{z}.ome.tif", at_depth(RGB[..., z], 12), description=xml, metadata=None)
    for z in range(2):
        assert_shows(tmp_path / f"{z}.ome.tif", RGB[..., z])


def test_bands_leave_ordinary_pictures_alone(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.tif")
    assert_shows(tmp_path / "a.tif", RGB, bands=(4, 3, 2), pixel_range=(0, 4095))
    assert deep_extent(tmp_path / "a.tif") is None


@pytest.mark.parametrize("write", [imagecodecs.png_encode, imagecodecs.tiff_encode])
def test_a_truncated_deep_file_is_unreadable(tmp_path, write):
    (tmp_path / "a").write_bytes(write(at_depth(RGB, 12))[:4000])
    with pytest.raises(InputError, match="cannot be read"):
        load_image(tmp_path / "a")


def test_the_first_decoder_still_scales_by_the_type(tmp_path):
    Image.fromarray(at_depth(GREY, 12)).save(tmp_path / "a.png")
    assert_shows(tmp_path / "a.png", (at_depth(GREY, 12) / 257).round(), version=1)


@pytest.mark.parametrize("kind", ["MONOCHROME1", "MONOCHROME2"])
def test_dicom_is_read_in_its_own_units(tmp_path, kind, monkeypatch):
    pydicom = pytest.importorskip("pydicom")
    scan = pydicom.Dataset()
    scan.set_pixel_data(GREY.astype(np.uint16) * 4, kind, 12)
    scan.SOPClassUID, scan.RescaleSlope, scan.RescaleIntercept = pydicom.uid.CTImageStorage, 2, -1000
    scan.save_as(tmp_path / "1.2.840", enforce_file_format=True)
    assert deep_extent(tmp_path / "1.2.840")[::3] == (-1000, 1040)
    assert_shows(tmp_path / "1.2.840", GREY if kind == "MONOCHROME2" else 255 - GREY)
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(InputError, match="pip install pydicom"):
        load_image(tmp_path / "1.2.840")


@pytest.mark.filterwarnings("error")
@given(st.sampled_from(["u2", "i2", "i4", "u4", "f2", "f4", "f8"]).flatmap(lambda kind: arrays(kind, (3, 4, 1))))
def test_any_values_get_a_range_and_keep_their_order(values):
    if extent := extent_of(values):
        low, high = range_for([extent])
        assert low < high
        inside = (values >= np.float64(extent.low)) & (values <= np.float64(extent.high)) & (values > -9999.0)
        levels = to_bytes(values, (low, high))[inside][np.argsort(values[inside])]
        assert (np.diff(levels.astype(int)) >= 0).all()


@pytest.mark.parametrize("text", ["", "1,2,3,4", "4,2", "a,b", "0,inf", "1.5", "0"])
def test_bad_options(text):
    for parse in (parse_range, parse_bands):
        with pytest.raises(InputError, match="cannot be"):
            parse(text)
