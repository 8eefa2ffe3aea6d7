import base64
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, PngImagePlugin

from featcache import InputError, Recipe, load_image
from featcache.images.decoding import load_views, view_boxes

ORANGE = (230, 120, 20)
# A square of that colour.
HEIC = """
AAAAHGZ0eXBoZWljAAAAAG1pZjFoZWljbWlhZgAAAVZtZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAAAAAAAAAAACJpbG9jAAAAAERA
AAEAAQAAAAABegABAAAAAAAAAB4AAAAjaWluZgAAAAAAAQAAABVpbmZlAgAAAAABAABodmMxAAAAAA5waXRtAAAAAAABAAAA1mlwcnAAAAC3aXBjbwAA
AHhodmNDAQNwAAAAkAAAAAAAHvAA/P34+AAADwNgAAEAGEABDAH//wNwAAADAJAAAAMAAAMAHroCQGEAAQArQgEBA3AAAAMAkAAAAwAAAwAeoCCBBZbq
SSmubgIaDAgAAAMAyAAAAwAIQGIAAQAHRAHBcrAiQAAAABNjb2xybmNseAABAA0ABoAAAAAUaXNwZQAAAAAAAABAAAAAQAAAABBwaXhpAAAAAAMICAgA
AAAXaXBtYQAAAAAAAAABAAEEgQIDBAAAACZtZGF0AAAAGigBrwY4Wvz7V+Zk///9zRvof3mxKrxCY/X4
"""


def recipe(**settings):
    return Recipe("resnet50", "0", **settings)


def centre(path):
    image = load_image(path)
    assert image.mode == "RGB"
    return pytest.approx(image.getpixel((image.width // 2, image.height // 2)), abs=4)


@pytest.mark.parametrize("name", ["a.JPG", "a.jpeg", "a.png", "a.webp", "a.bmp", "a.gif", "a.tif", "a.avif", "a.jp2"])
def test_formats(tmp_path, name):
    Image.new("RGB", (40, 30), ORANGE).save(tmp_path / name)
    assert centre(tmp_path / name) == ORANGE


def test_heic(tmp_path):
    (tmp_path / "a.heic").write_bytes(base64.b64decode(HEIC))
    assert centre(tmp_path / "a.heic") == ORANGE


def test_heic_without_its_library_names_the_remedy(tmp_path):
    (tmp_path / "a.heic").write_bytes(base64.b64decode(HEIC))
    script = "import sys; sys.modules['pillow_heif'] = None; import featcache; featcache.load_image(sys.argv[1])"
    done = subprocess.run([sys.executable, "-c", script, tmp_path / "a.heic"], capture_output=True, text=True)
    assert "pip install pillow-heif" in done.stderr.splitlines()[-1]


def test_a_stereo_pair_gives_its_first_picture(tmp_path):
    Image.new("RGB", (8, 8), ORANGE).save(tmp_path / "a.mpo", save_all=True, append_images=[Image.new("RGB", (8, 8))])
    assert centre(tmp_path / "a.mpo") == ORANGE


def exif_directory(*tags):
    return struct.pack("<H", len(tags)) + b"".join(struct.pack("<HHII", *tag) for tag in tags) + bytes(4)


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
@pytest.mark.parametrize("options", [{}, {"dpi": (72, 72)}])
@pytest.mark.parametrize(
    ("exif", "size"),
    [
        (b"junk" * 9, (32, 16)),
        (b"II*\0\x08\0\0\0" + exif_directory((274, 2, 2, 0x78)), (32, 16)),
        (b"II*\0\x08\0\0\0" + exif_directory((274, 3, 1, 6), (282, 2, 3, 0x3237)), (16, 32)),
        (b"II*\0\x08\0\0\0" + exif_directory((274, 3, 1, 6), (282, 2, 1, 0), (296, 3, 1, 2)), (16, 32)),
        (b"II*\0\x08\0\0\0" + exif_directory((274, 3, 1, 6), (282, 1, 1, 72), (296, 3, 1, 2)), (16, 32)),
    ],
    ids=["junk", "orientation as text", "resolution as text", "resolution empty", "resolution as a byte"],
)
def test_faulty_exif_costs_no_picture(tmp_path, name, options, exif, size):
    Image.new("RGB", (32, 16)).save(tmp_path / name, exif=b"Exif\0\0" + exif, **options)
    assert load_image(tmp_path / name).size == size


def test_large_png_chunks_cost_no_picture(tmp_path):
    text = PngImagePlugin.PngInfo()
    text.add_text("XML:com.adobe.xmp", "x" * 2_000_000, zip=True)
    Image.new("RGB", (8, 8), ORANGE).save(tmp_path / "a.png", pnginfo=text, icc_profile=bytes(2_000_000))
    assert centre(tmp_path / "a.png") == ORANGE


def test_content_decides_the_format(tmp_path):
    Image.new("RGB", (8, 8), ORANGE).save(tmp_path / "a.jpg", "PNG")
    assert centre(tmp_path / "a.jpg") == ORANGE


@pytest.mark.parametrize(
    ("mode", "colour", "name", "options", "shown"),
    [
        ("L", 90, "a.jpg", {}, (90, 90, 90)),
        ("1", 1, "a.png", {}, (255, 255, 255)),
        ("P", ORANGE, "a.png", {}, ORANGE),
        ("CMYK", (25, 135, 235, 0), "a.jpg", {}, ORANGE),
        ("CMYK", (0, 0, 0, 255), "a.tif", {}, (0, 0, 0)),
        ("RGBA", (0, 0, 0, 0), "a.png", {}, (255, 255, 255)),
        ("RGBA", (0, 0, 0, 128), "a.png", {}, (127, 127, 127)),
        ("LA", (0, 0), "a.png", {}, (255, 255, 255)),
        ("P", (0, 0, 0), "a.gif", {"transparency": 0}, (255, 255, 255)),
        ("RGB", (0, 0, 0), "a.png", {"transparency": (0, 0, 0)}, (255, 255, 255)),
        ("I;16", 90 * 257, "a.png", {}, (90, 90, 90)),
        ("I;16", 300, "a.png", {"transparency": 300}, (255, 255, 255)),
        ("I;16", 90 * 257, "a.tif", {}, (90, 90, 90)),
        ("I;16B", 90 * 256, "a.tif", {}, (90, 90, 90)),
        ("F", 0.5, "a.tif", {}, (128, 128, 128)),
    ],
)
def test_modes_give_what_a_viewer_shows(tmp_path, mode, colour, name, options, shown):
    Image.new(mode, (16, 16), colour).save(tmp_path / name, **options)
    assert centre(tmp_path / name) == shown


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
def test_exif_rotation(tmp_path, name):
    stored = Image.new("RGB", (64, 32))
    stored.paste("white", (0, 0, 32, 32))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # The left edge belongs at the top.
    stored.save(tmp_path / name, exif=exif)
    shown = load_image(tmp_path / name)
    assert shown.size == (32, 64)
    assert shown.getpixel((16, 8))[0] > 240 and shown.getpixel((16, 56))[0] < 15


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.bmp", "a.gif", "a.tif"])
def test_a_truncated_file_is_unreadable(tmp_path, name):
    Image.fromarray(np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)).save(tmp_path / name)
    (tmp_path / name).write_bytes((whole := (tmp_path / name).read_bytes())[: len(whole) // 2])
    with pytest.raises(InputError, match=name):
        load_image(tmp_path / name)


def test_reasons(tmp_path):
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "page.jpg").write_text("<html>404</html>")
    (tmp_path / "script.jpg").write_text("%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 8 8\n")
    assert load_views(tmp_path / "empty.jpg", recipe()) == "the file is empty"
    assert load_views(tmp_path / "page.jpg", recipe()) == "not an image in a known format"
    assert load_views(tmp_path / "script.jpg", recipe()) == "not an image in a known format"
    assert "No such file" in load_views(tmp_path / "gone.jpg", recipe())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("side", [18_000, 100_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    Image.new("L", (1, 1)).save(tmp_path / "a.png")
    data = bytearray((tmp_path / "a.png").read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "a.png").write_bytes(data)
    assert load_views(tmp_path / "a.png", recipe()) == "larger than the limit of 300 megapixels"


def test_a_200_megapixel_photograph_is_read(tmp_path):
    Image.new("L", (16320, 12240), 90).save(tmp_path / "a.jpg")
    assert (load_views(tmp_path / "a.jpg", recipe(precision="int8")) == 90).all()


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_shrinking_keeps_the_size_asked_for(tmp_path, name):
    Image.new("RGB", (900, 500)).save(tmp_path / name)
    assert 100 <= load_image(tmp_path / name, 100).height < 200


def test_centre_crop_is_the_papers(tmp_path):
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(300, 400, 3), dtype=np.uint8))
    image.save(tmp_path / "a.png")
    expected = np.asarray(image.resize((256, 256), Image.Resampling.BILINEAR))[16:240, 16:240]
    plain, mirrored = load_views(tmp_path / "a.png", recipe(crop="center", views=2))
    assert np.abs(plain.astype(int) - expected).max() <= 1
    assert (mirrored == plain[:, ::-1]).all()


@given(st.integers(1, 31), st.sampled_from(["none", "center"]))
def test_views_are_distinct_inside_the_frame_and_nested(views, crop):
    boxes = view_boxes(recipe(views=views, crop=crop))
    assert len(set(boxes)) == views
    assert all(0 <= edge <= 1 for box, _ in boxes for edge in box)
    assert view_boxes(recipe(views=views + 1, crop=crop))[:-1] == boxes
