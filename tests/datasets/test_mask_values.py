import shutil
import struct
import zlib

import numpy as np
import pytest
from cases import CASES, COLORS, NAMES, SIDE, binary, mask, pairs, paletted, photo, put, read, summary
from PIL import Image

from shuffleformer import UserError
from shuffleformer.images.masks import IGNORE, MaskRules


def assert_masks(found, classes_of=(0, 1, 2)):
    for i, path in enumerate(found.train.images):
        number = int(path.rsplit("/", 1)[1].split(".")[0])
        assert np.array_equal(found.train.targets.mask(i, found.masks), np.array(classes_of)[mask(number)])


def raw_png(rows, bits, colour_type):
    header = struct.pack(">IIBBBBB", SIDE, SIDE, bits, colour_type, 0, 0, 0)
    parts = (b"IHDR" + header, b"IDAT" + zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows)), b"IEND")
    chunks = (struct.pack(">I", len(part) - 4) + part + struct.pack(">I", zlib.crc32(part)) for part in parts)
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)


def few_bits(values, bits):
    return raw_png(
        np.packbits(np.unpackbits(values[..., None], axis=2)[..., -bits:].reshape(SIDE, -1), axis=1), bits, 0
    )


@pytest.mark.parametrize(
    ("suffix", "encode"),
    [
        (".png", lambda values: few_bits(values, 2)),
        (".png", lambda values: few_bits(values, 4)),
        (".png", lambda values: raw_png(np.dstack([values] * 3).astype(">u2"), 16, 2)),
        (".pgm", lambda values: b"P5 48 48 2\n" + values.tobytes()),
        (".pgm", lambda values: b"P5 48 48 1000\n" + values.astype(">u2").tobytes()),
    ],
)
def test_the_stored_indices_are_read_at_any_depth(tmp_path, suffix, encode):
    pairs(tmp_path, lambda i: encode(mask(i)), suffix)
    found = read(tmp_path)
    assert found.classes == ["0", "1", "2"]
    assert_masks(found)


def test_black_and_white_in_any_mix_of_modes(tmp_path):
    def inverted_palette(values):
        image = Image.fromarray(np.uint8(values == 0))
        image.putpalette([255] * 3 + [0] * 3)
        return image

    ways = [
        lambda values: values,
        lambda values: values // 255,
        lambda values: values.astype(np.uint16) * 257,
        lambda values: np.dstack([values] * 3),
        lambda values: np.dstack([values * 0] * 3 + [values]),
        lambda values: values > 0,
        inverted_palette,
        lambda values: few_bits(values // 85, 2),
    ]
    pairs(tmp_path, lambda i: ways[i % len(ways)](binary(i)))
    assert_masks(read(tmp_path), (0, 1, 1))


@pytest.mark.parametrize(
    ("values", "settings", "classes", "classes_of"),
    [
        ((1, 2, 3), {}, ["1", "2", "3"], (0, 1, 2)),
        ((1, 2, 255), {}, ["1", "2"], (0, 1, IGNORE)),
        ((0, 1, 3), {}, ["0", "1", "2", "3"], (0, 1, 3)),
        ((0, 7, 14), {}, ["0", "7", "14"], (0, 1, 2)),
        ((0, 38, 75), {}, ["0", "38", "75"], (0, 1, 2)),
        ((0, 100, 255), {"ignore_index": 255}, ["0", "100"], (0, 1, IGNORE)),
        ((0, 100, 255), {"num_classes": 2}, ["0", "100"], (0, 1, IGNORE)),
        ((0, 128, 255), {"ignore_index": 128}, ["0", "255"], (0, IGNORE, 1)),
        ((0, 38, 75), {"num_classes": 80}, list(map(str, range(80))), (0, 38, 75)),
    ],
)
def test_values_become_as_many_classes(tmp_path, values, settings, classes, classes_of):
    pairs(tmp_path, lambda i: mask(i, values))
    found = read(tmp_path, **settings)
    assert found.classes == classes
    assert_masks(found, classes_of)
    assert not MaskRules(**found.masks.model_dump()).unscored(len(classes)).any()


def test_255_beside_0_and_1_is_ignored(tmp_path):
    pairs(tmp_path, lambda i: np.pad(binary(i)[1:] // 255, ((1, 0), (0, 0)), constant_values=255))
    found = read(tmp_path)
    assert (found.classes, found.val.targets.mask(0, found.masks)[0, 0]) == (["0", "1"], IGNORE)


@pytest.mark.parametrize(
    ("suffix", "draw", "message"),
    [
        (".jpg", lambda i: mask(i, (0, 128, 255)), "areas between black and white"),
        (".jpg", mask, "all dark or all light"),
        (".png", lambda i: Image.fromarray(mask(i, (0, 128, 255))).resize((67, 67)).resize((48, 48)), "anti-aliasing"),
    ],
)
def test_blurred_classes_are_refused(tmp_path, suffix, draw, message):
    pairs(tmp_path, draw, suffix)
    with pytest.raises(UserError, match=message):
        read(tmp_path)


TABLE = ["name,r,g,b", *(f"{name},{r},{g},{b}" for name, (r, g, b) in zip(NAMES, COLORS, strict=True))]


@pytest.mark.parametrize(
    ("name", "content", "draw"),
    [
        ("classes.txt", ["Class", *NAMES], mask),
        ("labels.csv", ["name;id", "disc;2", "box;1", "background;0"], mask),
        ("id2label.json", dict(enumerate(NAMES)), mask),
        ("masks/label_map.txt", ["background=0", "disc=200", "box=100"], lambda i: mask(i, (0, 100, 200))),
        ("class_names.txt", NAMES, lambda i: mask(i, (1, 2, 3))),
        ("class_dict.csv", TABLE, lambda i: mask(i, COLORS)),
        ("class_dict.csv", TABLE, lambda i: paletted(mask(i))),
        ("class_dict.csv", TABLE, mask),
        ("colours.txt", ["background 0 0 0", "box 255 255 255", "disc 90 90 90"], lambda i: mask(i, (0, 255, 90))),
    ],
)
def test_a_list_beside_the_data_is_found(tmp_path, name, content, draw):
    pairs(tmp_path, draw)
    put(tmp_path / name, content)
    found = read(tmp_path)
    assert found.classes == NAMES
    assert_masks(found)


@pytest.mark.parametrize(
    ("photos", "masks"),
    [
        ("train/{}.png", "trainannot/{}.png"),
        ("images/{}.jpg", "annotations/trimaps/{}.png"),
        ("training/images/{}_training.tif", "training/1st_manual/{}_manual1.png"),
        ("ISIC_Training_Input/ISIC_{}.jpg", "ISIC_Training_GroundTruth/ISIC_{}_segmentation.png"),
        ("train/{}_sat.jpg", "train/{}_mask.png"),
        ("case_{0}/scan_{0}.tif", "case_{0}/scan_{0}_mask.tif"),
        ("x/image_{}.jpg", "y/label_{}.png"),
    ],
)
def test_pairs_under_other_names(tmp_path, photos, masks):
    for i in range(10):
        put(tmp_path / photos.format(i + 5), photo(i))
        put(tmp_path / masks.format(i + 5), mask(i))
    assert summary(read(tmp_path)) == ("segment", ["0", "1", "2"], 10, 0)


def test_a_doubt_is_settled_by_a_flag(tmp_path):
    CASES["masks_in_class_folders"](tmp_path / "a")
    put(tmp_path / "a/box/box (0)_mask_1.png", binary(0)[::-1])
    found = read(tmp_path / "a", task="segment", val=shutil.copytree(tmp_path / "a", tmp_path / "copy"))
    assert np.array_equal(found.train.targets.mask(0, found.masks), (binary(0) | binary(0)[::-1]) > 0)

    CASES["images_and_labels"](tmp_path / "b")
    shutil.copytree(tmp_path / "b/train/labels", tmp_path / "b/train/gt")
    with pytest.raises(UserError, match=r"(?s)Several folders pair up.*--labels"):
        read(tmp_path / "b")
    assert len(read(tmp_path / "b", labels=tmp_path / "b/train/labels").val) == 4


@pytest.mark.parametrize("names", [("mask", "no_mask"), ("invalid", "valid"), ("images", "text")])
def test_classes_may_sound_like_masks_or_splits(tmp_path, names):
    for i in range(8):
        put(tmp_path / names[i % 2] / f"{i // 2}.jpg", photo(i))
    assert read(tmp_path).classes == list(names)


@pytest.mark.parametrize("names", [("control", "test"), ("fold_1", "fold_2"), ("images", "labels")])
def test_other_folders_are_refused_as_classes_unless_forced(tmp_path, names):
    for i in range(12):
        put(tmp_path / names[i % len(names)] / f"{i // len(names)}.jpg", photo(i))
    with pytest.raises(UserError, match=r"(?s)does not seem to hold classes.*--layout class-folders"):
        read(tmp_path)
    assert read(tmp_path, layout="class-folders").classes == list(names)


def test_only_an_empty_mask_of_roboflows_may_have_another_size(tmp_path):
    CASES["roboflow_masks"](tmp_path)
    path = min(tmp_path.glob("valid/*_mask.png"))
    put(path, Image.new("L", (160, 90)))
    found = read(tmp_path)
    assert np.array_equal(found.val.targets.mask(0, found.masks), np.zeros((SIDE, SIDE)))
    put(path, Image.new("L", (160, 90), 1))
    with pytest.raises(UserError, match="the same size"):
        read(tmp_path)
