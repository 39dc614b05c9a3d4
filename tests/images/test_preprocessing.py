import numpy as np
import pytest
import timm
from helpers import noisy, picture
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps
from timm.data import create_transform

from shuffleformer.images.decoding import read_image
from shuffleformer.images.fitting import read_for
from shuffleformer.images.preprocessing import Preprocessing, decode_for

SIDES = st.integers(12, 90)


@given(
    st.tuples(SIDES, SIDES),
    st.sampled_from([(32, 32), (33, 33), (24, 41), (40, 17)]),
    st.sampled_from(["center", "squash", "border"]),
    st.sampled_from([0.5, 0.875, 0.95, 1, 1.15]),
    st.sampled_from(["nearest", "bilinear", "bicubic", "box", "hamming", "lanczos"]),
)
@settings(max_examples=300)
def test_the_view_is_timms_to_the_pixel(photo_size, size, mode, share, interpolation):
    # That release resizes for an oblong centre crop bilinearly, whatever it is told.
    assume(timm.__version__ != "1.0.29" or mode != "center" or size[0] == size[1] or interpolation == "bilinear")
    view = Preprocessing(input_size=(3, *size), crop_mode=mode, crop_pct=share, interpolation=interpolation)
    photo = noisy((120, 90, 160), 0, photo_size)
    theirs = create_transform(**view.model_dump(), normalize=False)(photo).permute(1, 2, 0)
    assert np.array_equal(view.resize_and_crop(photo), theirs)


def large_jpeg(path, size, orientation=1):
    exif = Image.Exif()
    exif[0x0112] = orientation
    picture(0, size).save(path, quality=92, exif=exif)
    return path


@pytest.mark.parametrize(("size", "orientation"), [((1600, 1200), 1), ((1403, 1051), 6), ((1031, 1290), 3)])
@pytest.mark.parametrize("mode", ["center", "squash", "border"])
def test_a_large_jpeg_gives_nearly_timms_view_in_every_form(tmp_path, size, orientation, mode):
    path, view = (
        large_jpeg(tmp_path / "a.jpg", size, orientation),
        Preprocessing(input_size=(3, 96, 96), crop_mode=mode),
    )
    upright = ImageOps.exif_transpose(Image.open(path))
    theirs = create_transform(**view.model_dump(), normalize=False)(upright).permute(1, 2, 0).numpy().astype(int)
    assert np.array_equal(view.read(path), view.read(path.read_bytes()))
    assert np.array_equal(view.read(Image.open(path)), view.resize_and_crop(upright))
    assert np.array_equal(view.read(np.asarray(upright)), view.resize_and_crop(upright))
    for ours in (view.read(path), view.resize_and_crop(upright)):
        assert np.abs(ours - theirs).mean() < 0.7


def test_no_more_is_decoded_than_twice_the_largest_view_needs(tmp_path):
    path = large_jpeg(tmp_path / "a.jpg", (1600, 1200), 6)
    small, large = (Preprocessing(input_size=(3, side, side), crop_pct=1) for side in (128, 256))
    assert decode_for(path, [small])[0].size == (300, 400)
    image, size = decode_for(path, [small, large])
    assert (image.size, size) == ((600, 800), (1200, 1600))
    assert np.array_equal(large.resize_and_crop(image, size), large.read(path))
    assert np.abs(small.resize_and_crop(image, size) - small.read(path).astype(int)).mean() < 0.7
    for source in (path, read_image(path)):
        assert [read_for(source, lambda _: (width, 100))[0].width for width in (300, 301)] == [600, 1200]  # noqa: B023
