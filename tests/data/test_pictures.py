import io
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image
from PIL.TiffImagePlugin import AppendingTiffWriter

from rtdefect import InputError
from rtdefect.data.frames import to_grey
from rtdefect.data.pictures import SUFFIXES, find_files, read_picture

GREY = np.random.default_rng(0).integers(0, 256, (30, 40), np.uint8)


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "P", "LA"])
@pytest.mark.parametrize("name", ["裂纹 é.png", "UPPER.PNG", "really_png.jpg"])
def test_grey_however_it_was_saved(tmp_path, mode, name):
    Image.fromarray(GREY).convert(mode).save(tmp_path / name, "PNG")
    np.testing.assert_array_equal(to_grey(tmp_path / name, None), GREY)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".pgm"])
@pytest.mark.parametrize(("factor", "bit_depth"), [(257, None), (256, None), (16, 12), (4, 10)])
def test_a_16_bit_file_equals_its_8_bit_twin(tmp_path, suffix, factor, bit_depth):
    cv2.imwrite(str(path := tmp_path / f"deep{suffix}"), GREY.astype(np.uint16) * factor)
    np.testing.assert_array_equal(to_grey(path, bit_depth), GREY)


def test_exif_rotation_applies_on_every_path(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(GREY).save(path := tmp_path / "turned.jpg", exif=exif)
    upright = np.rot90(np.array(Image.open(path)), -1)
    for frame in (path, str(path), path.read_bytes()):
        np.testing.assert_allclose(to_grey(frame, None), upright, atol=1)


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".bmp", ".tif", ".webp"])
@pytest.mark.parametrize("share", [0.02, 0.5, 0.9])
def test_a_truncated_picture_is_refused_by_name(tmp_path, suffix, share):
    content = cv2.imencode(suffix, GREY)[1].tobytes()
    (path := tmp_path / f"cut{suffix}").write_bytes(content[: int(len(content) * share)])
    with pytest.raises(InputError, match=rf"cut\{suffix} is truncated"):
        read_picture(path)


@pytest.mark.parametrize(
    ("content", "message"), [(b"", "is empty"), (b"hello", "not a picture"), (None, "No such file")]
)
def test_files_that_are_no_picture(tmp_path, content, message):
    if content is not None:
        (tmp_path / "x.png").write_bytes(content)
    with pytest.raises(InputError, match=rf"x\.png.*{message}"):
        read_picture(tmp_path / "x.png")


@pytest.mark.parametrize("side", [10_000, 60_000])
def test_a_png_that_claims_a_huge_size_is_refused_from_its_header(tmp_path, side):
    buffer = io.BytesIO()
    Image.fromarray(GREY).save(buffer, "PNG")
    content = bytearray(buffer.getvalue())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "bomb.png").write_bytes(content)
    with pytest.raises(InputError, match=r"bomb\.png is over the limit"):
        read_picture(tmp_path / "bomb.png")


@pytest.mark.parametrize("suffix", sorted(SUFFIXES - {".ppm"}))
def test_every_format_is_measured_before_it_is_decoded(tmp_path, suffix, monkeypatch):
    cv2.imwrite(str(path := tmp_path / f"x{suffix}"), GREY)
    monkeypatch.setattr("rtdefect.data.pictures.MAX_PIXELS", GREY.size)
    assert read_picture(path).shape[:2] == GREY.shape
    monkeypatch.setattr("rtdefect.data.pictures.MAX_PIXELS", GREY.size - 1)
    with pytest.raises(InputError, match="over the limit"):
        read_picture(path)


@pytest.mark.parametrize(("dtype", "big"), [("u1", False), (">u2", False), ("u1", True)])
def test_no_page_of_a_tiff_is_skipped_silently(tmp_path, dtype, big):
    def save(second_kind):
        with AppendingTiffWriter(tmp_path / "x.tif", True) as file:
            for kind in (0, second_kind):
                Image.fromarray(GREY.astype(dtype)).save(file, "TIFF", big_tiff=big, tiffinfo={254: kind})
                file.newFrame()
        return tmp_path / "x.tif"

    np.testing.assert_array_equal(read_picture(save(1)), GREY)  # a thumbnail is no page
    with pytest.raises(InputError, match=r"x\.tif is a TIFF of several pages"):
        read_picture(save(0))


def test_a_deep_tiff_is_not_read_as_its_negative(tmp_path):
    Image.fromarray(GREY.astype(np.uint16) * 257).save(tmp_path / "x.tif", tiffinfo={262: 0})
    with pytest.raises(InputError, match="stores white as 0"):
        read_picture(tmp_path / "x.tif")


def test_other_formats_are_not_decoded_under_any_name(tmp_path):
    Image.fromarray(GREY).save(tmp_path / "x.png", "GIF")
    with pytest.raises(InputError, match="not a picture"):
        read_picture(tmp_path / "x.png")


def test_listing_skips_clutter_sorts_naturally_and_survives_a_link_loop(tmp_path):
    for name in ("f_10.BMP", "f_2.png", "._f_2.png", "Thumbs.db", ".DS_Store", "__MACOSX/f_1.png", "sub/a.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "sub/loop").symlink_to(tmp_path)
    assert [path.name for path in find_files(tmp_path)] == ["f_2.png", "f_10.BMP", "a.jpg"]
