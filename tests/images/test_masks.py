import numpy as np
import pytest
from helpers import scene
from PIL import Image

from shuffleformer.images.masks import IGNORE, MaskRules

TABLE = np.uint8([[0, 0, 0], [128, 0, 0], [0, 128, 0]])


def paletted(mask):
    image = Image.fromarray(mask)
    image.putpalette(TABLE.tobytes())
    return image


@pytest.mark.parametrize(
    "encode",
    [
        Image.fromarray,
        paletted,
        lambda mask: Image.fromarray(mask.astype(np.uint16)),
        lambda mask: Image.fromarray(mask).convert("RGB"),
        lambda mask: Image.fromarray(mask).convert("RGBA"),
        lambda mask: Image.fromarray(mask).convert("LA"),
    ],
)
def test_index_masks_give_their_indices(tmp_path, encode):
    encode(mask := scene(0)[1]).save(tmp_path / "a.png")
    assert np.array_equal(MaskRules().read_values(tmp_path / "a.png"), mask)


@pytest.mark.parametrize(
    ("rules", "values", "classes"),
    [
        ({}, [0, 300, 255], [0, 300, IGNORE]),
        ({"ignore_index": 65535}, [255, 65535], [255, IGNORE]),
        ({"label_shift": True}, [0, 1, 150, 255], [IGNORE, 0, 149, IGNORE]),
        ({"binary": True}, [0, 255, 1, 7], [0, 1, 1, 1]),
        ({"binary": True, "ignore_index": 128}, [0, 128, 255], [0, IGNORE, 1]),
    ],
)
def test_values_become_classes(tmp_path, rules, values, classes):
    Image.fromarray(np.uint16([values])).save(tmp_path / "a.png")
    assert MaskRules(**rules).to_classes(MaskRules(**rules).read_values(tmp_path / "a.png")).tolist() == [classes]
