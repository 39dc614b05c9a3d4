import shutil

import numpy as np
import pytest
from helpers import scene, write_scenes
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from shuffleformer import UserError
from shuffleformer.config.settings import TrainConfig
from shuffleformer.data.class_lists import read_class_names, read_color_table
from shuffleformer.data.joint_augmentation import PADDING, augment_pair, distort_colors
from shuffleformer.data.loading import seed_host
from shuffleformer.data.masks import IGNORE, MaskRules
from shuffleformer.tasks.segmentation.training import SegmenterTraining

TABLE = np.uint8([[0, 0, 0], [128, 0, 0], [0, 128, 0]])


def read(root, **settings):
    return SegmenterTraining.read_data(root, TrainConfig(task="segment", **settings))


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
    assert np.array_equal(MaskRules().read(tmp_path / "a.png"), mask)


@pytest.mark.parametrize(
    ("rules", "values", "classes"),
    [
        ({}, [0, 300, 255], [0, 300, IGNORE]),
        ({"ignore_index": 65535}, [255, 65535], [255, IGNORE]),
        ({"label_shift": True}, [0, 1, 150, 255], [IGNORE, 0, 149, IGNORE]),
        ({"binary": True}, [0, 255, 1], [0, 1, 1]),
        ({"binary": True, "ignore_index": 128}, [0, 128, 255], [0, IGNORE, 1]),
    ],
)
def test_values_become_classes(tmp_path, rules, values, classes):
    Image.fromarray(np.uint16([values])).save(tmp_path / "a.png")
    assert MaskRules(**rules).read(tmp_path / "a.png").tolist() == [classes]


def test_colour_masks_need_a_table(tmp_path):
    data = write_scenes(tmp_path / "data", lambda mask: Image.fromarray(TABLE[mask]))
    with pytest.raises(UserError, match=r"train/0\.png: it is a colour mask.*--color-table"):
        read(data)
    (table := tmp_path / "colors.txt").write_text("a 0 0 0\nb 128 0 0\nc 0 128 0")
    found = read(data, color_table=table)
    assert found.classes == ["a", "b", "c"]
    assert np.array_equal(found.masks.read(found.val.labels[0]), scene([3, 0])[1])
    table.write_text("a 0 0 0\nb 128 0 0")
    with pytest.raises(UserError, match=r"0\.png: its colour \(0, 128, 0\)"):
        read(data, color_table=table)


def test_only_0_and_255_is_refused_with_the_option_named(tmp_path):
    write_scenes(tmp_path, lambda mask: Image.fromarray(np.uint8(255 * (mask == 1))))
    with pytest.raises(UserError, match="--binary-masks"):
        read(tmp_path)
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
        (lambda mask: shutil.rmtree(mask.parent), "no folder of masks"),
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


@pytest.mark.parametrize(
    "text",
    [
        "sky\ntraffic light\n",
        "\ufeffsky \r\n\r\ntraffic light\r\n\r\n",
        "# classes\n0 sky\n1\ttraffic light",
        '0,"sky"\n1,"traffic light"\n,',
        "0: sky\n1: traffic light",
    ],
)
def test_class_names_as_people_type_them(tmp_path, text):
    (tmp_path / "a").write_bytes(text.encode())
    assert read_class_names(tmp_path / "a") == ["sky", "traffic light"]


@pytest.mark.parametrize(
    "text",
    [
        "sky 1 2 3\nlane 2 10 20 255",
        "name,r,g,b\r\nsky, 1, 2, 3\r\nlane 2, 10, 20, 255\r\n",
        "1 2 3\tsky\n10 20 255\tlane 2",
        "# label:color_rgb:parts:actions\nsky:1,2,3::\nlane 2:10,20,255::",
        "sky;#010203\nlane 2;#0A14FF",
        "0 sky (1, 2, 3)\n1 lane 2 (10, 20, 255)",
        "name r g b\nsky 1 2 3\nlane 2 10 20 255",
        "name,b,g,r\nsky,3,2,1\nlane 2,255,20,10",
        "sep=;\nRed;Green;Blue;A;Class;ID\n1.0;2.0;3.0;255;sky;0\n10;20;255;255;lane 2;1",
        '"sky","1","2","3"\n"lane 2","10","20","255"',
    ],
)
def test_colour_tables_as_tools_write_them(tmp_path, text):
    (tmp_path / "a").write_bytes(text.encode())
    assert read_color_table(tmp_path / "a") == {"sky": (1, 2, 3), "lane 2": (10, 20, 255)}


@pytest.mark.parametrize(
    ("reader", "content", "message"),
    [
        (read_class_names, b"1 sky\n2 road", "value 0 is due"),
        (read_class_names, b"sky\nsky", "twice"),
        (read_class_names, b"sky, road", "one per line"),
        (read_class_names, "ciel\nforêt".encode("latin-1"), "UTF-8"),
        (read_color_table, b"a 1 2 3\nb 1 2", "'b 1 2'"),
        (read_color_table, b"a 1 2 3\nb 1 2 300", "'b 1 2 300'"),
        (read_color_table, b"a 1 2 3\nb 1 2 3", "two classes"),
        (read_color_table, b"a,1,2,3,255\nb,4,5,6,255", "four numbers"),
        (read_color_table, b"name,b,g,r\na,1,2,3\nb,4,5", "does not fit its header"),
        (read_color_table, b"name,r,g,b,id\na,1,2,3,1\nb,4,5,6,0", "value 0 is due"),
    ],
)
def test_an_ambiguous_list_is_refused(tmp_path, reader, content, message):
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(UserError, match=message):
        reader(tmp_path / "a")


@given(st.integers(0, 999), st.integers(16, 90), st.integers(16, 90), st.booleans())
def test_image_and_mask_move_together(seed, height, width, crop):
    photo, mask = scene(seed)
    seed_host(seed)
    config = TrainConfig(scale_range=(0.5, 2), max_class_share=0.75, crop=crop)
    pixels, target = augment_pair(photo, mask.astype(np.int32) * 2, config, (height, width))
    assert pixels.shape[:2] == target.shape == (height, width)
    assert set(np.unique(target)) <= {0, 2, 4, PADDING}
    assert (pixels.argmax(2) * 2 == target)[target != PADDING].mean() > 0.93


def test_crops_are_drawn_again_while_one_class_dominates():
    mask = np.zeros((32, 96), np.int32)
    mask[:, 48:] = 1

    def mixed(limit):
        seed_host(0)
        config = TrainConfig(max_class_share=limit)
        return np.mean(
            [
                0.25 < augment_pair(Image.new("RGB", (96, 32)), mask, config, (32, 32))[1].mean() < 0.75
                for _ in range(300)
            ]
        )

    # 15 of the 65 positions are mixed, and there are eleven draws.
    assert (mixed(1), mixed(0.75)) == pytest.approx((15 / 65, 1 - (50 / 65) ** 11), abs=0.06)


def test_colour_distortion_stays_in_its_ranges():
    seed_host(0)
    greys = np.array([distort_colors(np.full((1, 1, 3), 100, np.uint8))[0, 0] for _ in range(2000)])
    assert (np.ptp(greys, axis=1) == 0).all()
    assert (100 - 32) * 0.5 - 1 <= greys.min() < 45 < 180 < greys.max() <= (100 + 32) * 1.5
    reds = np.concatenate([distort_colors(np.uint8([[[160, 60, 60]]])) for _ in range(500)])
    degrees = (np.asarray(Image.fromarray(reds).convert("HSV"))[..., 0] * (360 / 255) + 180) % 360 - 180
    assert -40 < degrees.min() < -30 < 30 < degrees.max() < 40
