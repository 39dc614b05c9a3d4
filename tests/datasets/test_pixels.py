import numpy as np
import pytest
import tifffile
from cases import CASES, photo, put, read, shape
from PIL import Image

from shuffleformer import UserError
from shuffleformer.datasets.source import open_images
from shuffleformer.images.decoding import read_image


def write(root, encode):
    for i in range(4):
        (root / shape(i)).mkdir(exist_ok=True)
        values = encode(photo(i))
        tifffile.imwrite(root / shape(i) / f"{i}.tif", values, photometric="rgb" if values.ndim == 3 else None)
    return root


@pytest.mark.parametrize(
    ("encode", "levels"),
    [
        (lambda pixels: pixels[..., 0].astype(np.int32), (0, 255)),
        (lambda pixels: pixels.astype(np.uint16) * 16, (0, 4095)),
        (lambda pixels: pixels.astype(np.float32), (40, 244)),
        (lambda pixels: pixels[..., 0].astype(np.int16) - 1000, (-960, -761)),
        (lambda pixels: pixels.astype(np.uint16) * 257, (0, 65535)),
        (lambda pixels: pixels[..., 0] / np.float32(255), None),
    ],
)
def test_one_range_serves_the_whole_data_set(tmp_path, encode, levels):
    found = read(write(tmp_path, encode))
    assert found.pixels.levels == levels
    assert all(np.ptp(np.asarray(read_image(source))) > 50 for source in found.train.images)


def test_many_bands_need_a_choice(tmp_path):
    CASES["tiff_thirteen_bands"](tmp_path)
    with pytest.raises(UserError, match=r"(?s)has 13 bands.*--bands 4,3,2"):
        read(tmp_path)
    with pytest.raises(UserError, match=r"band 14, but .* has 13"):
        read(tmp_path, bands="14,1,2")
    seen = read_image(read(tmp_path, bands="12,2,4").train.images[0])
    assert abs(seen - photo(0)[..., ::-1] * (40 * 255 / 16383)).max() <= 0.5


def test_real_transparency_stays_so_and_is_said(tmp_path, capsys):
    assert not read(write(tmp_path, lambda pixels: np.dstack([pixels, np.uint8(255) * (pixels[..., 0] > 99)]))).pixels
    assert "taken as transparency" in capsys.readouterr().err


def test_a_preview_is_no_page_and_each_page_needs_a_mask(tmp_path):
    CASES["tiff_stacks"](tmp_path)
    for half in ("images", "masks"):
        with tifffile.TiffWriter(tmp_path / half / "val/12.tif", append=True) as file:
            file.write(np.zeros((8, 8), np.uint8), subfiletype=1)
    val = read(tmp_path).val
    assert len({val.images.digest(i) for i in range(len(val))}) == len(val) == 4
    put(tmp_path / "masks/val/12.tif", Image.new("L", (48, 48)))
    with pytest.raises(UserError, match=r"has 4 pages, but its mask .* has 1"):
        read(tmp_path)


@pytest.mark.parametrize("form", ["imagej", "ome", "rows"])
def test_channels_in_pages_are_bands(tmp_path, form):
    for i in range(4):
        values = np.dstack([photo(i), photo(i + 9)])[:40]
        options = {"photometric": "minisblack"} if form == "rows" else {form: True, "metadata": {"axes": "CYX"}}
        (tmp_path / shape(i)).mkdir(exist_ok=True)
        tifffile.imwrite(
            tmp_path / shape(i) / f"{i}.tif", values if form == "rows" else values.transpose(2, 0, 1), **options
        )
    with pytest.raises(UserError, match="has 6 bands"):
        read(tmp_path)
    found = read(tmp_path, bands="4,5,6")
    assert len(found.train) + len(found.val) == 4
    assert np.array_equal(read_image(found.val.images[0]), photo(int(found.val.images.name(0)[-5]) + 9)[:40])


def test_a_stack_of_channels_has_a_page_for_each_slice(tmp_path):
    stack = np.stack([photo(i).transpose(2, 0, 1) for i in range(4)])
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, metadata={"axes": "ZCYX"})
    assert np.array_equal([read_image(page) for page in open_images(tmp_path)], [photo(i) for i in range(4)])
