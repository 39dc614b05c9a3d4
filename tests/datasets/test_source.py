import re
import shutil

import numpy as np
import pytest
from cases import CASES, NAMES, SHAPES, binary, mask, model_of, photo, put, read, shape, summary
from hypothesis import given, settings
from hypothesis import strategies as st

from shuffleformer import UserError
from shuffleformer.datasets.layouts.cityscapes import CLASSES as CITY
from shuffleformer.datasets.pixels import choose_pixel_rules
from shuffleformer.datasets.source import open_images
from shuffleformer.images.decoding import read_image
from shuffleformer.images.masks import IGNORE
from shuffleformer.inference.data import open_split

NUMBERS, TWO_TONES = ["0", "1", "2"], ["background", "foreground"]
# The task, the classes, the sizes of train and val, and words that must be said.
EXPECTED = {
    "roboflow_folders": ("classify", SHAPES, 12, 4, "class folders"),
    "roboflow_masks": ("segment", NAMES, 12, 4, "_classes.csv"),
    "roboflow_csv": ("classify", SHAPES, 12, 4, "a table"),
    "pascal_voc": ("segment", NUMBERS, 12, 4, "Pascal VOC"),
    "labelme_json": ("segment", NAMES, 12, 0, "LabelMe"),
    "coco_json": ("segment", NAMES, 12, 4, "COCO"),
    "yolo_polygons": ("segment", NAMES, 12, 4, "YOLO"),
    "images_and_labels": ("segment", NUMBERS, 12, 4, "photos and masks"),
    "imgs_and_masks": ("segment", ["0", "1"], 12, 0, "photos and masks"),
    "cityscapes": ("segment", list(CITY.values()), 12, 4, "Cityscapes"),
    "masks_in_class_folders": ("classify", SHAPES, 12, 0, "Left out 12 masks"),
    "kaggle_doubled": ("classify", SHAPES, 12, 0, "holding out"),
    "kaggle_csv": ("classify", ["0", "1"], 12, 0, "train.csv"),
    "tiny_imagenet": ("classify", ["n00000000", "n00000001"], 12, 4, "val_annotations.txt"),
    "hub_metadata": ("classify", SHAPES, 12, 4, "metadata.csv"),
    "hub_parquet": ("classify", SHAPES, 12, 4, "Parquet"),
    "masks_jpeg": ("segment", TWO_TONES, 12, 4, "thresholded at mid-grey"),
    "masks_soft_edges": ("segment", TWO_TONES, 12, 4, "thresholded at mid-grey"),
    "masks_grey_levels": ("segment", ["0", "128", "255"], 12, 4, "255 is class 2"),
    "masks_rgb": ("segment", NAMES, 12, 4, "labelmap.txt"),
    "exif_upright_masks": ("segment", NUMBERS, 12, 4, ""),
    "exif_stored_masks": ("segment", NUMBERS, 12, 4, "are rotated to match"),
    "exif_half_turn": ("segment", NUMBERS, 12, 4, "have an EXIF rotation"),
    "tiff_stacks": ("segment", NUMBERS, 12, 4, "one a page"),
    "tiff_low_range": ("classify", SHAPES, 12, 4, "255 is white"),
    "tiff_infrared_as_alpha": ("classify", SHAPES, 12, 4, "1, 2 and 3 of 4"),
    "tiff_thirteen_bands": ("classify", SHAPES, 12, 4, "is white"),
    "phone_formats": ("classify", SHAPES, 12, 4, ""),
    "duplicates": ("classify", SHAPES, 12, 4, ""),
    "accents_in_classes": ("classify", ["boîte", "원"], 12, 4, ""),
    "accents_in_pairs": ("segment", NUMBERS, 12, 4, ""),
}


def shown(image):
    """The mask that a photo of `cases` shows, told from its colours."""
    red, _, blue = np.asarray(image, int).transpose(2, 0, 1)
    if (red == blue).all():
        return red > 110
    return np.where(red + blue > 220, np.where(red > blue, 1, 2), 0)


@pytest.mark.parametrize("name", CASES)
def test_each_case_gives_its_result_to_train_eval_and_pretrain(tmp_path, capsys, name):
    CASES[name](tmp_path / "wrapper")
    *expected, words = EXPECTED[name]
    bands = {"bands": (1, 2, 3)} if name == "tiff_thirteen_bands" else {}
    found = read(tmp_path / "wrapper", **bands)
    assert summary(found) == tuple(expected)
    assert words in capsys.readouterr().err + found.found_as
    assert summary(read(tmp_path, **bands)) == summary(found)
    scored = open_split(tmp_path / "wrapper", "val", model_of(found))
    assert scored.fingerprint() == found.val.fingerprint()
    for split in (found.train, scored):
        for i, source in enumerate(split.images):
            truth = shown(read_image(source))
            if found.task == "segment" and name != "exif_half_turn":
                classes = split.targets.mask(i, found.masks)
                classes = np.searchsorted([0, 11, 13], classes) if name == "cityscapes" else classes
                truth = truth > 0 if len(found.classes) == 2 else truth
                assert (((classes > 0) if truth.dtype == bool else classes) == truth)[classes != IGNORE].mean() > 0.96
            elif found.task == "classify" and name not in ("duplicates", "tiff_low_range", "tiff_thirteen_bands"):
                assert np.bincount(truth.ravel(), minlength=3)[1:].argmax() == split.targets.ids[i]
    photos = open_images(tmp_path)
    photos = photos.seen_with(choose_pixel_rules(photos, bands.get("bands")))
    assert 12 <= len(photos) <= 20
    assert all(len(np.unique(read_image(source))) > 25 for source in photos)


def test_unsplit_data_is_scored_by_part_or_whole(tmp_path):
    CASES["imgs_and_masks"](tmp_path)
    found = read(tmp_path)
    parts = {split: open_split(tmp_path, split, model_of(found)) for split in ("train", "val", "all")}
    assert parts["train"].fingerprint() == found.train.fingerprint()
    assert sorted(parts["all"].images) == sorted([*parts["train"].images, *parts["val"].images])


@pytest.mark.parametrize(("name", "count"), [("roboflow_csv", 20), ("tiny_imagenet", 16), ("yolo_polygons", 20)])
def test_all_is_every_split_that_has_labels(tmp_path, name, count):
    CASES[name](tmp_path)
    found = read(tmp_path)
    whole = open_split(tmp_path, "all", model_of(found))
    assert len(whole) == count
    assert [whole.targets.stamp(12 + i) for i in range(4)] == [found.val.targets.stamp(i) for i in range(4)]


@pytest.mark.parametrize(
    ("train", "val", "sizes"),
    [
        ("masks_in_class_folders", "hub_metadata/validation", (12, 4)),
        ("coco_json", "labelme_json", (12, 12)),
        ("images_and_labels/train", "images_and_labels/val", (12, 4)),
        ("yolo_polygons", "yolo_polygons/test", (12, 4)),
        ("masks_rgb", "coco_json", (12, 4)),
    ],
)
def test_validation_data_may_lie_elsewhere_in_any_layout(tmp_path, train, val, sizes):
    for name in {train.split("/")[0], val.split("/")[0]}:
        CASES[name](tmp_path / name)
    found = read(tmp_path / train, val=tmp_path / val)
    assert (len(found.train), len(found.val), found.held_out) == (*sizes, {})


def test_validation_data_is_never_trained_on(tmp_path):
    CASES["roboflow_folders"](tmp_path)
    with pytest.raises(UserError, match="lies among the classes"):
        read(tmp_path / "train", val=tmp_path / "train" / "box")
    CASES["labelme_json"](tmp_path / "shapes")
    with pytest.raises(UserError, match="all of the training images"):
        read(tmp_path / "shapes", val=tmp_path / "shapes")


def test_a_layout_is_named_from_a_list(tmp_path):
    CASES["roboflow_folders"](tmp_path)
    with pytest.raises(UserError, match=r"one of auto, voc, .*class-folders"):
        read(tmp_path, layout="folder")
    with pytest.raises(UserError, match=r"(?s)no photos with a file of COCO.*instances_train"):
        read(tmp_path, layout="coco")


SPLIT_NAMES = [("train", "val"), ("Training", "Validation"), ("seg_train", "seg_test"), ("train2017", "val2017")]
SPLIT_NAMES += [("training_set", "test_set"), ("Train Data", "Valid Data"), ("trainSet", "testSet")]
HALVES = [("images", "labels"), ("img", "gt"), ("Image", "Mask"), ("x", "y"), ("frames", "GroundTruth"), ("a", "b")]
SHAPES_OF_TREES = [
    "{split}/{half}/{name}",
    "{half}/{split}/{name}",
    "{split}_{half}/{name}",
    "{split}/{split}/{half}/{name}",
    "{half}/{name}",
    "{split}/{name}",
    "{split}/{kind}/{name}",
    "{kind}/{half}/{name}",
    "{half}/{kind}/{name}",
    "{split}/{kind}/{half}/{name}",
    "{half}/{split}/{kind}/{name}",
    "{kind}/{name}",
]


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(
    tree=st.sampled_from(SHAPES_OF_TREES),
    splits=st.sampled_from(SPLIT_NAMES),
    halves=st.sampled_from(HALVES),
    ending=st.sampled_from([".png", "_mask.png", "-gt.bmp", "_L.png", "_seg.jpg", None]),
    wrapper=st.sampled_from(["", "archive", "a/data"]),
    stray=st.sampled_from([None, "test", "unlabeled", "cover"]),
)
def test_no_tree_gives_classes_of_splits_or_masks(tmp_path_factory, tree, splits, halves, ending, wrapper, stray):
    root = tmp_path_factory.mktemp("tree")
    for i in range(10):
        place = {"split": splits[i >= 6], "kind": shape(i)}
        put(root / wrapper / tree.format(**place, half=halves[0], name=f"p{i}.jpg"), photo(i))
        if ending:
            values = binary(i) if ending.endswith(".jpg") else mask(i)
            put(root / wrapper / tree.format(**place, half=halves[1], name=f"p{i}{ending}"), values)
    if stray:
        put(root / wrapper / ("cover.jpg" if stray == "cover" else f"{stray}/q.jpg"), photo(11))
    try:
        found = read(root)
    except UserError:
        assert stray or not ending or "{kind}" in tree, "plain pairs are to be read"
    else:
        assert found.task == "segment" or found.classes == SHAPES
        assert all(re.search(r"p\d\.jpg$", source) for source in (*found.train.images, *found.val.images))
    shutil.rmtree(root)
