import shutil

import numpy as np
import pytest
from helpers import scene, write_scenes
from PIL import Image

from shuffleformer import UserError
from shuffleformer.config.settings import TrainConfig
from shuffleformer.training.data import open_dataset

TABLE = np.uint8([[0, 0, 0], [128, 0, 0], [0, 128, 0]])


def read(root, **settings):
    return open_dataset(TrainConfig.of(dict(data=root, task="segment", **settings)))


def test_colour_masks_need_a_table(tmp_path):
    data = write_scenes(tmp_path / "data", lambda mask: Image.fromarray(TABLE[mask]))
    with pytest.raises(UserError, match=r"train/0\.png: it is a colour mask.*--color-table"):
        read(data)
    (table := tmp_path / "colors.txt").write_text("a 0 0 0\nb 128 0 0\nc 0 128 0")
    found = read(data, color_table=table)
    assert found.classes == ["a", "b", "c"]
    assert np.array_equal(found.val.targets.mask(0, found.masks), scene([3, 0])[1])
    table.write_text("a 0 0 0\nb 128 0 0")
    with pytest.raises(UserError, match=r"0\.png: its colour \(0, 128, 0\)"):
        read(data, color_table=table)


def test_only_0_and_255_is_two_classes(tmp_path):
    write_scenes(tmp_path, lambda mask: Image.fromarray(np.uint8(255 * (mask == 1))))
    assert read(tmp_path).classes == ["background", "foreground"]
    assert read(tmp_path, binary_masks=True).classes == ["0", "1"]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda mask: Image.new("L", (64, 48), 7).save(mask),
            r"val/1\.png has the value 7, but the classes are 0 to 2",
        ),
        (lambda mask: Image.new("L", (48, 64)).save(mask), r"val/1\.png is 48×64, but .*1\.png is 64×48"),
        (lambda mask: mask.unlink(), r"no mask in .* for .*images/val/1\.png"),
        (lambda mask: shutil.copy(mask, mask.with_name("x.png")), r"no image in .* for .*masks/val/x\.png"),
        (lambda mask: shutil.copy(mask, mask.with_suffix(".tif")), "the same name"),
        (lambda mask: mask.write_bytes(b""), r"mask .*val/1\.png: it is damaged"),
        (lambda mask: Image.new("L", (64, 48)).save(mask, "JPEG"), "Save masks as PNG"),
        (lambda mask: shutil.rmtree(mask.parent), r"no mask for .*images/val/0\.png"),
        (lambda mask: shutil.rmtree(mask.parents[1]), "Expected DATA/images/SPLIT"),
    ],
)
def test_a_wrong_pair_is_named_before_training(tmp_path, spoil, message):
    spoil(write_scenes(tmp_path) / "masks" / "val" / "1.png")
    with pytest.raises(UserError, match=message):
        read(tmp_path, num_classes=3)


@pytest.mark.parametrize("layout", ["{half}/{split}", "{split}/{half}", "archive/{half}/{split}"])
def test_layouts_and_the_class_count_are_found(tmp_path, layout):
    found = read(write_scenes(tmp_path, counts=(("training", 3), ("Valid", 2)), layout=layout))
    assert (len(found.train), len(found.val), found.classes) == (3, 2, ["0", "1", "2"])
    assert found.class_counts.sum() == 3 * 64 * 48


def test_a_last_name_for_the_ignored_value_is_no_class(tmp_path):
    (write_scenes(tmp_path) / "classes.txt").write_text("sky\nroad\nvoid\n")
    assert read(tmp_path).classes == ["sky", "road", "void"]
    assert read(tmp_path, ignore_index=2).classes == ["sky", "road"]
