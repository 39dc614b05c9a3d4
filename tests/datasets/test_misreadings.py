"""Data that is easily read wrongly gives its right result, or a refusal that names the cause."""

import json
import shutil

import numpy as np
import pytest
from cases import CASES as PLAIN_CASES
from cases import COLORS, NAMES, SHAPES, binary, mask, model_of, paletted, photo, put, read, shape, summary
from more_cases import CASES

from shuffleformer import UserError
from shuffleformer.datasets.options import Options
from shuffleformer.datasets.source import open_source
from shuffleformer.inference.data import open_split

TWO_TONES = ["background", "foreground"]
READ = {
    "blank_masks_in_class_folders": ("classify", [*SHAPES, "plain"], 18, 0),
    "instance_masks": ("segment", TWO_TONES, 16, 0),
    "palettes_that_differ": ("segment", ["#000000", "#1ea0dc", "#c8285a"], 12, 0),
    "label_studio_json": ("classify", SHAPES, 12, 0),
    "run_lengths_in_table": ("segment", ["background", "1", "2"], 12, 0),
    "covered_object": ("segment", ["background", "part", "defect"], 10, 0),
    "yolo_with_path": ("segment", ["background", "no", "010"], 10, 4),
    "split_column": ("classify", SHAPES, 12, 4),
    "table_called_results": ("classify", SHAPES, 16, 0),
    "cvat_xml_tags": ("classify", SHAPES, 12, 0),
    "repeated_keys": ("classify", ["0", "1"], 24, 0),
}
REFUSED = {
    "supervisely_project": r"ann/0\.jpeg\.json holds Supervisely's labels.*COCO",
    "dicom_series": "(?s)12 DICOM files.*Convert",
    "anomaly_layout": "only good parts. That is data for anomaly detection",
}


def made(name, root, **settings):
    CASES[name](root)
    return read(root, **settings)


@pytest.mark.parametrize("name", READ)
def test_a_case_is_read(tmp_path, name):
    assert summary(found := made(name, tmp_path / "data")) == READ[name]
    assert open_split(tmp_path, "val", model_of(found)).fingerprint() == found.val.fingerprint()


@pytest.mark.parametrize("name", REFUSED)
def test_a_case_is_refused(tmp_path, name):
    with pytest.raises(UserError, match=REFUSED[name]) as refusal:
        made(name, tmp_path)
    assert len(str(refusal.value).splitlines()) <= 2


def test_boxes_with_a_stray_polygon_are_boxes(tmp_path):
    CASES["boxes_with_stray_polygon"](tmp_path)
    boxes = {name: split.targets for name, split in open_source(tmp_path, Options()).splits.items()}
    assert (boxes["train"].names, len(boxes["train"].objects), len(boxes["val"].objects)) == (["thing"], 40, 4)


def test_black_masks_pair_up_beside_a_loose_picture(tmp_path):
    assert summary(made("blank_masks_in_class_folders", tmp_path, task="segment")) == ("segment", TWO_TONES, 18, 0)


def test_the_smaller_outline_lies_on_top(tmp_path):
    found = made("covered_object", tmp_path)
    drawn = found.val.targets.mask(0, found.masks)
    assert (drawn[24, 24], drawn[8, 8], drawn[1, 1]) == (2, 1, 0)
    assert found.class_counts == pytest.approx(8 * np.bincount(drawn.ravel()))


@pytest.mark.parametrize(
    ("name", "classes"), [("run_lengths_in_table", (0, 1, 2)), ("palettes_that_differ", (0, 2, 1))]
)
def test_the_pixels_are_those_that_were_drawn(tmp_path, name, classes):
    found = made(name, tmp_path)
    for i, path in enumerate(found.train.images):
        number = int(path[-7:-4], 16 if "run" in name else 10)
        assert np.array_equal(found.train.targets.mask(i, found.masks), mask(number, classes))


@pytest.mark.parametrize("settings", [{}, {"binary_masks": True}])
def test_numbered_objects_are_one_class(tmp_path, settings):
    found = made("instance_masks", tmp_path, **settings)
    assert {value for i in range(13) for value in np.unique(found.train.targets.mask(i, found.masks))} == {0, 1}
    assert len(read(tmp_path, num_classes=6).classes) == 6


def test_lists_of_0_and_1_tick_classes_by_position(tmp_path):
    found = made("label_vectors", tmp_path)
    assert (found.task, found.classes, len(found.train) + len(found.val)) == ("multilabel", list("0123"), 20)
    for i in range(len(found.train)):
        number = int(found.train.images.name(i)[:-4])
        assert found.train.targets.stamp(i) == [n - 2 for n in (2, 3, 4, 5) if number % n == 0]


def class_folders(root, place="{}"):
    for i in range(20):
        put(root / place.format(shape(i), "train" if i < 12 else "val" if i < 16 else "test") / f"p{i}.jpg", photo(i))


PARTS = {"train": range(12), "val": range(12, 16), "test": range(16, 20)}


@pytest.mark.parametrize(
    "lists",
    [
        {f"meta/{split}.txt": [f"{shape(i)}/p{i}" for i in numbers] for split, numbers in PARTS.items()},
        {f"{split}_list.txt": [f"p{i}.jpg" for i in PARTS[split]] for split in ("val", "test")},
        {
            "trainval.txt": [f"p{i}" for i in range(16)],
            "val.txt": [f"p{i}" for i in PARTS["val"]],
            "test.csv": ["name", *(f"p{i}" for i in PARTS["test"])],
        },
        {"splits.json": {split: [f"p{i}.jpg" for i in numbers] for split, numbers in PARTS.items()}},
        {"index.csv": ["file,purpose", *(f"p{i}.jpg,{split}" for split in PARTS for i in PARTS[split])]},
        {},
    ],
)
def test_the_users_split_holds_however_it_is_given(tmp_path, lists):
    class_folders(tmp_path, "images/{}" if lists else "{}/{}")
    for name, content in lists.items():
        put(tmp_path / name, content)
    found = read(tmp_path)
    for name, split in (
        ("train", found.train),
        ("val", found.val),
        ("test", open_split(tmp_path, "test", model_of(found))),
    ):
        assert {path.rsplit("/p", 1)[1] for path in split.images} == {f"{i}.jpg" for i in PARTS[name]}
    assert summary(read(tmp_path, find_split=False)) == ("classify", SHAPES, 20, 0)


def test_a_split_that_cannot_be_read_is_a_question(tmp_path):
    class_folders(tmp_path)
    put(tmp_path / "train_test_split.txt", [f"{i} {i % 2}" for i in range(20)])
    with pytest.raises(UserError, match=r"(?s)train_test_split\.txt seems to give a split.*--no-find-split"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("names", "sizes"),
    [
        (("train", "dev", "test"), (12, 4)),
        (("default", "Validation", "Test"), (12, 4)),
        (("Train", "val", "default"), (16, 4)),
    ],
)
@pytest.mark.parametrize("layout", ["class-folders", "coco", "voc", "cityscapes"])
def test_the_hubs_and_cvats_names_of_splits(tmp_path, names, sizes, layout):
    for name, numbers in zip(names, PARTS.values(), strict=True):
        if layout == "coco":
            images = [{"id": i, "file_name": f"p{i}.jpg"} for i in numbers]
            shapes = [{"image_id": i, "category_id": 1, "segmentation": [[1, 1, 9, 1, 9, 9]]} for i in numbers]
            content = {"images": images, "annotations": shapes, "categories": [{"id": 1, "name": "box"}]}
            put(tmp_path / f"annotations/instances_{name}.json", content)
        for i in numbers:
            files = {
                "class-folders": {f"{name}/{shape(i)}/p{i}.jpg": photo(i)},
                "coco": {f"images/{name}/p{i}.jpg": photo(i)},
                "voc": {
                    f"JPEGImages/{i}.jpg": photo(i),
                    f"SegmentationClass/{i}.png": paletted(mask(i)),
                    f"ImageSets/Segmentation/{name}.txt": numbers,
                },
                "cityscapes": {
                    f"imgsFine/leftImg8bit/{name}/p{i}_leftImg8bit.png": photo(i),
                    f"gtFine/{name}/p{i}_gtFine_labelIds.png": mask(i),
                    "label_colors.txt": [
                        f"{r} {g} {b} {label}" for label, (r, g, b) in zip(NAMES, COLORS, strict=True)
                    ],
                },
            }
            for path, content in files[layout].items():
                put(tmp_path / path, content)
    found = read(tmp_path)
    assert summary(found)[2:] == sizes
    if layout == "cityscapes":
        assert found.classes == NAMES
        assert np.array_equal(found.val.targets.mask(0, found.masks), mask(12))


def test_cvats_folder_of_unlabelled_photos_is_no_class(tmp_path):
    class_folders(tmp_path)
    shutil.copytree(tmp_path / "box", tmp_path / "no_label")
    assert read(tmp_path).classes == SHAPES


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({f"{shape(i)}/p{i}.json": {"kind": "dent"} for i in range(20)}, r"p0\.json holds what may be labels"),
        ({"via.json": {f"p{i}.jpg": {"shape_attributes": {}} for i in range(20)}}, "VGG Image Annotator"),
        ({"labels.xlsx": b"PK"}, "is a workbook"),
        ({f"dent/{i}.mp4": b"" for i in range(4)}, "4 video files"),
    ],
)
def test_class_folders_do_not_claim_data_with_other_labels(tmp_path, files, message):
    class_folders(tmp_path)
    for name, content in files.items():
        put(tmp_path / name, content)
    with pytest.raises(UserError, match=message):
        read(tmp_path)
    assert read(tmp_path, layout="class-folders").classes == SHAPES


def test_two_layouts_are_a_question(tmp_path):
    PLAIN_CASES["labelme_json"](tmp_path / "images")
    for i in range(12):
        put(tmp_path / f"masks/{i}.png", binary(i))
    with pytest.raises(UserError, match="Choose with --layout mask-folders or --layout labelme"):
        read(tmp_path)
    assert read(tmp_path, layout="labelme").classes == NAMES


@pytest.mark.parametrize("depth", [600, 1500])
@pytest.mark.parametrize("name", ["labels.json", "metadata.jsonl", "data.yaml", "instances.json", "train.json"])
def test_deep_nesting_is_refused_in_a_line(tmp_path, name, depth):
    put(tmp_path / "images/0.jpg", photo(0))
    nested = "[" * depth + '"0.jpg"' + "]" * depth
    record = json.dumps(dict.fromkeys(("images", "annotations", "categories", "category_id", "names", "label"), "N"))
    put(tmp_path / name, [nested if name == "labels.json" else record.replace('"N"', nested)])
    with pytest.raises(UserError) as refusal:
        read(tmp_path)
    assert len(str(refusal.value).splitlines()) <= 2
