import io
import os
import struct
import warnings
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from helpers import noisy
from PIL import Image, ImageCms, ImageOps, PngImagePlugin

from shuffleformer.images import decoding
from shuffleformer.images.bands import PixelRules
from shuffleformer.images.decoding import UnreadableImage, read_image, upright_size
from shuffleformer.images.listing import find_images
from shuffleformer.images.preprocessing import Preprocessing
from shuffleformer.images.sources import View, seen_with
from shuffleformer.store.migrations import upgrade_spec

PHOTO = noisy((120, 90, 160), 0)
GREY = PHOTO.convert("L")


def reread(image, path, **options):
    image.save(path, **options)
    return np.asarray(read_image(path), dtype=int)


@pytest.mark.parametrize(
    ("image", "name"),
    [
        (GREY, "grey.PNG"),
        (PHOTO.quantize(), "palette.gif"),
        (PHOTO.convert("RGBA"), "猫 é.Png"),
        (PHOTO.convert("CMYK"), "print.tif"),
        (GREY.convert("1"), "bits.bmp"),
    ],
)
def test_modes_read_as_their_rgb(tmp_path, image, name):
    assert (reread(image, tmp_path / name) == np.asarray(image.convert("RGB"))).all()
    assert list(find_images(tmp_path)) == [str(tmp_path / name)]


def test_transparency_is_blended_onto_white(tmp_path):
    rgba = Image.fromarray(np.uint8([[[255, 0, 0, 0], [0, 0, 0, 128], [0, 0, 255, 255]]]))
    assert reread(rgba, tmp_path / "a.png").tolist() == [[[255, 255, 255], [127, 127, 127], [0, 0, 255]]]
    assert reread(Image.new("LA", (1, 1), (0, 0)), tmp_path / "b.png").tolist() == [[[255] * 3]]
    for mode in ("P", "L", "I;16"):
        assert reread(Image.new(mode, (1, 1), 0), tmp_path / "c.png", transparency=0).tolist() == [[[255] * 3]]


@pytest.mark.parametrize(("name", "dtype"), [("a.png", "<u2"), ("a.tif", "<u2"), ("a.tif", ">u2"), ("a.pgm", "<u2")])
def test_sixteen_bits_are_scaled_not_clipped(tmp_path, name, dtype):
    deep = Image.fromarray((np.asarray(GREY, dtype=int) * 257).astype(dtype))
    assert (reread(deep, tmp_path / name) == np.asarray(GREY.convert("RGB"))).all()


def test_floats_outside_zero_to_one_are_refused(tmp_path):
    assert reread(Image.new("F", (1, 1), 0.2), tmp_path / "a.tif").tolist() == [[[51] * 3]]
    with pytest.raises(UnreadableImage, match=r"b.tif: its values run from 900"):
        reread(Image.new("F", (1, 1), 900), tmp_path / "b.tif")


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.webp"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, -1)])
def test_exif_orientation(tmp_path, name, orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = Image.fromarray(np.rot90(np.asarray(PHOTO), turns))
    assert np.array_equal(reread(stored, tmp_path / name, exif=exif, lossless=True), PHOTO)
    assert upright_size(tmp_path / name) == PHOTO.size
    with Image.open(tmp_path / name) as opened:
        assert np.array_equal(read_image(opened), PHOTO)


def test_heic_is_read_or_names_its_extra(tmp_path, monkeypatch):
    assert abs(reread(Image.new("RGB", (64, 64), (200, 40, 40)), tmp_path / "a.HEIC") - (200, 40, 40)).max() < 4
    monkeypatch.setattr(decoding, "_FORMATS", ["JPEG"])
    with pytest.raises(UnreadableImage, match="pip install pillow-heif"):
        read_image(tmp_path / "a.HEIC")


def test_clutter_is_ignored_and_every_picture_is_found(tmp_path):
    for name in (".hidden.png", ".ipynb_checkpoints/a.png", "__MACOSX/a.png", "deep/er/b.png", "raw.NEF", "bare"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        PHOTO.save(tmp_path / name, "PNG")
    for name in ("notes.txt", "README", "Thumbs.db", "b.xml", "drawing.svg"):
        (tmp_path / name).write_text("words")
    (tmp_path / "deep" / "circle").symlink_to(tmp_path)
    assert list(find_images(tmp_path)) == [
        str(tmp_path / name) for name in ("bare", "deep/er/b.png", "drawing.svg", "raw.NEF")
    ]
    for name in ("drawing.svg", "raw.NEF"):
        with pytest.raises(UnreadableImage, match=name):
            read_image(tmp_path / name)


@pytest.mark.parametrize("kept", [0, 0.1, 0.8])
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
def test_a_cut_file_is_named(tmp_path, name, kept):
    PHOTO.save(path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(UnreadableImage, match=name):
        read_image(path)


def test_the_pixel_limit_is_above_cameras_and_applies_before_decoding(tmp_path):
    def header_claiming(width, height):
        PHOTO.save(path := tmp_path / "big.png")
        png = path.read_bytes()
        chunk = b"IHDR" + struct.pack(">II", width, height) + png[24:29]
        path.write_bytes(png[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + png[33:])
        return path

    assert upright_size(header_claiming(16320, 12240)) == (16320, 12240)
    for side in (17_000, 100_000):
        with pytest.raises(UnreadableImage, match="more than 256 megapixels"):
            read_image(header_claiming(side, side))


def test_a_thin_strip_is_cropped_before_it_is_enlarged():
    strip = Image.new("RGB", (3_000_000, 1), "black")
    strip.paste("white", (1_499_000, 0, 1_501_000, 1))
    assert np.unique(Preprocessing().resize_and_crop(strip)).tolist() == [255]


def encoded(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def chunk(kind, content):
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def test_bytes_files_and_arrays_read_as_the_path_does(tmp_path):
    PHOTO.save(path := tmp_path / "a.png")
    values, filters = np.asarray(PHOTO), list(warnings.filters)
    with path.open("rb") as file:
        for source in (
            path.read_bytes(),
            file,
            file,
            values,
            values / 255,
            values.astype(int),
            values * np.uint16(257),
        ):
            assert np.array_equal(read_image(source), PHOTO)
        assert not file.closed
    assert np.array_equal(read_image(np.asarray(GREY)), GREY.convert("RGB"))
    assert warnings.filters == filters


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (b"words", "the 5 bytes: it is damaged"),
        (b"II*\0" + bytes(20), "the 24 bytes: it is damaged"),
        (io.BytesIO(encoded(PHOTO, "PNG")[:200]), "truncated"),
        (Image.open(io.BytesIO(encoded(PHOTO, "PNG")[:200])), "truncated"),
        (io.StringIO("words"), "opened with 'rb'"),
        (np.zeros((3, 40, 40), np.uint8), "bands seem to come first"),
        (np.zeros((0, 4)), "no pixels"),
        (np.full((4, 4), np.nan), "its values run from nan"),
    ],
)
def test_a_damaged_source_of_any_kind_is_named(source, message):
    with pytest.raises(UnreadableImage, match=message):
        read_image(source)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_not_opened(tmp_path):
    os.mkfifo(tmp_path / "a.jpg")
    with pytest.raises(UnreadableImage, match=r"a\.jpg: it is a pipe"):
        read_image(tmp_path / "a.jpg")


def test_lack_of_memory_is_said(monkeypatch):
    monkeypatch.setattr(decoding, "_to_rgb", lambda *_: bytearray(2**62))
    with pytest.raises(UnreadableImage, match="not enough memory"):
        read_image(encoded(PHOTO, "PNG"))


def test_strips_give_what_the_whole_does(monkeypatch):
    rgba = Image.fromarray(np.random.default_rng(0).integers(0, 256, (37, 20, 4), np.uint8))
    monkeypatch.setattr(decoding, "STRIP_PIXELS", 100)
    whole = Image.alpha_composite(Image.new("RGBA", rgba.size, "white"), rgba).convert("RGB")
    assert np.array_equal(read_image(encoded(rgba, "PNG")), whole)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_way_of_storing_an_orientation_agrees_with_pillow(tmp_path, orientation):
    exif, tagged = Image.Exif(), GREY.copy()
    exif[0x0112] = tagged.getexif()[0x0112] = orientation
    upright = ImageOps.exif_transpose(tagged).convert("RGB")
    xmp, png = f'<x tiff:Orientation="{orientation}"/>'.encode(), encoded(GREY, "PNG")
    many = np.dstack([GREY] * 5)
    tifffile.imwrite(tmp_path / "many.tif", many, planarconfig="contig", extratags=[(274, "H", 1, orientation)])
    sources = [View(tmp_path / "many.tif", pixels=PixelRules(bands=(5, 1, 2)))]
    for number, content in enumerate(
        [
            encoded(GREY, "TIFF", exif=exif),
            encoded(GREY, "TIFF", tiffinfo={700: xmp}),
            encoded(GREY, "WEBP", xmp=xmp, lossless=True),
            png[:-12] + chunk(b"eXIf", exif.tobytes()[6:]) + png[-12:],
            png[:-12] + chunk(b"iTXt", b"XML:com.adobe.xmp" + bytes(5) + xmp) + png[-12:],
        ]
    ):
        (tmp_path / str(number)).write_bytes(content)
        sources.append(tmp_path / str(number))
    for source in sources:
        assert np.array_equal(read_image(source), upright), source
        assert np.array_equal(read_image(read_image(source)), upright), source
        assert upright_size(source) == upright.size, source


def test_odd_metadata_does_not_stop_a_picture():
    entries = struct.pack("<HHIHH", 0x0112, 3, 1, 6, 0) + struct.pack("<HHI4s", 0x011A, 2, 3, b"72\0\0")
    mistyped = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + entries + bytes(4)
    assert read_image(encoded(PHOTO, "JPEG", exif=mistyped)).size == PHOTO.size[::-1]
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    assert np.array_equal(read_image(encoded(PHOTO.convert("CMYK"), "TIFF", icc_profile=profile)), PHOTO)
    text = PngImagePlugin.PngInfo()
    text.add_text("history", "x" * 3_000_000, zip=True)
    assert np.array_equal(read_image(encoded(PHOTO, "PNG", pnginfo=text)), PHOTO)


@pytest.mark.parametrize("planes", ["contig", "separate"])
@pytest.mark.parametrize("count", [3, 4, 13])
def test_bands_and_levels_are_the_stored_ones(tmp_path, planes, count):
    values = np.random.default_rng(0).integers(0, 256, (9, 7, count)).astype(np.uint16)
    stored = 4 * (values if planes == "contig" else values.transpose(2, 0, 1))
    kind = "rgb" if count == 3 else "minisblack"
    tifffile.imwrite(path := tmp_path / "a.tif", stored, planarconfig=planes, photometric=kind, compression="lzw")
    rules = PixelRules(bands=(count, 1, 2), levels=(0, 1020))
    assert np.array_equal(read_image(View(path, pixels=rules)), values[..., [count - 1, 0, 1]])
    with pytest.raises(UnreadableImage, match=f"it has {count} bands, and band 14"):
        read_image(View(path, pixels=PixelRules(bands=(14, 1, 2))))


def test_a_deep_colour_png_keeps_its_lower_bits():
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in np.asarray(PHOTO))
    parts = {b"IHDR": struct.pack(">IIBBBBB", *PHOTO.size, 16, 2, 0, 0, 0), b"IDAT": zlib.compress(rows), b"IEND": b""}
    png = b"\x89PNG\r\n\x1a\n" + b"".join(chunk(*part) for part in parts.items())
    assert np.array_equal(read_image(View(png, pixels=PixelRules(levels=(0, 255)))), PHOTO)


def in_16_bits(values, tmp_path):
    """As an array, and in each kind of file and opened image."""
    tifffile.imwrite(tiff := tmp_path / "deep.tif", values, photometric="rgb" if values.ndim == 3 else None)
    png = imagecodecs.png_encode(values)
    return [values, values.astype(np.int32), tiff, png, *[Image.open(io.BytesIO(png))] * (values.ndim == 2)]


@pytest.mark.parametrize("image", [PHOTO, GREY])
def test_deep_values_are_never_seen_as_black_by_a_model_of_8_bits(tmp_path, image):
    values, want = np.asarray(image, np.uint16), np.asarray(image.convert("RGB"))
    for source in in_16_bits(values, tmp_path):
        assert np.array_equal(read_image(source), want)
        assert np.asarray(read_image(View(source, pixels=PixelRules(levels=(0, 65535))))).max() <= 1
    released = PixelRules(**upgrade_spec({}, 2)["pixels"])
    for source in in_16_bits(values * 16, tmp_path):
        with pytest.raises(UnreadableImage, match="nearly black"):
            read_image(source)
        assert np.abs(read_image(seen_with(released, source)) - want * (16 / 257)).max() <= 1
    assert np.array_equal(read_image(View(values / 255, pixels=PixelRules(levels=(0, 65535)))), want)
