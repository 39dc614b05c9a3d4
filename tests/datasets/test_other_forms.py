"""Splits and labels in further forms hold, or stop the run."""

import json
import pickle
import shutil

import pytest
import yaml
from cases import CASES, SHAPES, mask, model_of, photo, put, read, shape, summary

from shuffleformer import UserError
from shuffleformer.config.settings import TrainConfig
from shuffleformer.inference.data import open_split
from shuffleformer.training.data import open_dataset

PARTS = {"train": range(12), "val": range(12, 16), "test": range(16, 20)}
SPLIT_OF = {i: split for split, numbers in PARTS.items() for i in numbers}
LISTS = {split: [f"p{i}.jpg" for i in numbers] for split, numbers in PARTS.items()}


def numbers(split):
    return sorted(int(path.rsplit("/p", 1)[1][:-4]) for path in split.images)


def assert_split_holds(root):
    found = read(root)
    assert (numbers(found.train), numbers(found.val)) == (list(PARTS["train"]), list(PARTS["val"]))


def resumed(root, found):
    return open_dataset(TrainConfig.of({"data": root}), resumed=model_of(found))


def shifts(root):
    """Folders that are not the classes."""
    for i in range(20):
        put(root / ("day" if i < 10 else "night") / f"p{i}.jpg", photo(i))
    return root


def coco(names):
    return {
        "images": [{"id": i, "file_name": name} for i, name in enumerate(names)],
        "annotations": [
            {"image_id": i, "category_id": 1, "segmentation": [[1, 1, 9, 1, 9, 9]], "bbox": [1, 1, 8, 8]}
            for i in range(len(names))
        ],
        "categories": [{"id": 1, "name": "box"}],
    }


@pytest.mark.parametrize("has_masks", [False, True])
@pytest.mark.parametrize(
    "lists",
    [
        {f"{split}list.txt": names for split, names in LISTS.items()},
        {f"{split}.lst": names for split, names in LISTS.items()},
        {"dataset.json": LISTS},
        {"data_split.json": {f"p{i}.jpg": split for i, split in SPLIT_OF.items()}},
        {"index.json": {"photos": [{"file": f"p{i}.jpg", "split": split, "by": "x"} for i, split in SPLIT_OF.items()]}},
        {"splits.yaml": [yaml.safe_dump(LISTS)]},
    ],
)
def test_other_lists_of_a_split_hold(tmp_path, lists, has_masks):
    for i in range(20):
        put(tmp_path / ("images" if has_masks else shape(i)) / f"p{i}.jpg", photo(i))
        if has_masks:
            put(tmp_path / f"masks/p{i}.png", mask(i))
    for name, content in lists.items():
        put(tmp_path / name, content)
    assert_split_holds(tmp_path)


def test_a_pickled_split_is_a_question_and_a_programs_settings_are_not(tmp_path):
    put(shifts(tmp_path) / "day/5.jpg", photo(30))
    put(tmp_path / "train.yaml", ["epochs: 5", "test: false"])
    put(tmp_path / "settings.yaml", ["val: {every: 5}"])
    assert summary(read(tmp_path)) == ("classify", ["day", "night"], 21, 0)
    put(tmp_path / "splits_final.pkl", pickle.dumps(LISTS))
    with pytest.raises(UserError, match=r"(?s)splits_final\.pkl seems to give a split.*--no-find-split"):
        read(tmp_path)


def test_lists_and_tables_are_found_among_many_folders(tmp_path):
    for i in range(40):
        put(tmp_path / f"{'abcdefghijklmnopqrst'[i % 20]}/p{i}.jpg", photo(i))
    put(tmp_path / "meta/val.txt", [f"p{i}.jpg" for i in range(4)])
    assert numbers(read(tmp_path).val) == [0, 1, 2, 3]
    put(tmp_path / "meta/truth.csv", ["file,label", *(f"p{i}.jpg,{shape(i)}" for i in range(40))])
    assert read(tmp_path).classes == SHAPES


@pytest.mark.parametrize(("heading", "base"), [("data_split", 3), ("test", 2), ("in_training_set", 2)])
def test_a_split_in_numbers_is_a_question(tmp_path, heading, base):
    rows = [f"p{i}.jpg,{shape(i)},{i // 2 % base}" for i in range(20)]
    put(shifts(tmp_path) / "labels.csv", [f"file,label,{heading}", *rows])
    with pytest.raises(UserError, match=r"(?s)Which split is that.*--no-find-split"):
        read(tmp_path)
    assert summary(read(tmp_path, find_split=False)) == ("classify", SHAPES, 20, 0)


def test_a_tables_name_gives_its_split_before_its_folder_does(tmp_path):
    for split, members in PARTS.items():
        put(tmp_path / f"trainval/{split}.csv", ["file,label", *(f"p{i}.jpg,{shape(i)}" for i in members)])
    assert_split_holds(shifts(tmp_path))


def test_run_lengths_keep_their_column_of_splits(tmp_path):
    rows = [f"p{i}.jpg,5 9,{split}" for i, split in SPLIT_OF.items()]
    put(shifts(tmp_path) / "masks.csv", ["ImageId,EncodedPixels,set", *rows])
    assert_split_holds(tmp_path)


def test_one_coco_file_keeps_the_folders_of_splits(tmp_path):
    names = [f"{split}/p{i}.jpg" for i, split in SPLIT_OF.items()]
    for i, name in enumerate(names):
        put(tmp_path / name, photo(i))
    put(tmp_path / "annotations.json", coco(names))
    assert_split_holds(tmp_path)


def test_a_photo_that_is_also_listed_for_a_score_is_not_trained_on(tmp_path):
    for split, names in (LISTS | {"train": [f"p{i}.jpg" for i in range(20)]}).items():
        put(tmp_path / f"instances_{split}.json", coco(names))
    assert_split_holds(shifts(tmp_path))


def test_boxes_alone_are_never_scored_as_masks(tmp_path):
    put(shifts(tmp_path) / "train.json", coco(LISTS["train"] + LISTS["test"]))
    put(tmp_path / "val.json", content := coco(LISTS["val"]))
    model = model_of(read(tmp_path))
    put(tmp_path / "val.json", json.dumps(content).replace("[[1, 1, 9, 1, 9, 9]]", "[]").encode())
    with pytest.raises(UserError, match="only boxes"):
        open_split(tmp_path, "val", model)


def test_yolos_validation_folder_stands_in_for_a_wrong_path(tmp_path):
    CASES["yolo_polygons"](tmp_path)
    put(tmp_path / "data.yaml", ["train: train/images", "val: val/images", "names: [box, disc]"])
    assert summary(read(tmp_path))[2:] == (12, 4)


def test_renamed_yolo_photos_are_not_learned_as_background(tmp_path):
    CASES["yolo_polygons"](tmp_path)
    for path in sorted(tmp_path.glob("train/images/*"))[:6]:
        path.rename(path.with_stem(f"new {path.stem}"))
    with pytest.raises(UserError, match=r"(?s)6 label files whose photo was not found.*--allow-unused"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("truth.yaml", [f"p{i}.jpg: {shape(i)}" for i in range(20)], "what may be labels"),
        ("truth.txt", [f"p{i} {shape(i)}" for i in range(20)], "what may be labels"),
        ("a/b/c/truth.csv", ["file,label", *(f"p{i}.jpg,{shape(i)}" for i in range(20))], "Give --labels"),
        ("test_results.csv", ["file,form,lot", *(f"p{i}.jpg,{shape(i)},x{i % 3}" for i in range(20))], "form, lot"),
        ("truth.csv", ["file,defect_id", *(f"p{i}.jpg,{i % 3}" for i in range(20))], "labels: defect_id"),
        (
            "_annotations.createml.json",
            [json.dumps([{"image": f"p{i}.jpg", "labels": [{"label": "box", "x": i % 2}]} for i in range(20)])],
            "boxes or outlines",
        ),
    ],
)
def test_folders_are_not_the_classes_beside_other_labels(tmp_path, name, content, message):
    put(shifts(tmp_path) / name, content)
    with pytest.raises(UserError, match=rf"(?s){message}.*--layout class-folders"):
        read(tmp_path, allow_unused=True)


def test_credits_and_patients_leave_the_folders_as_classes(tmp_path):
    put(shifts(tmp_path) / "LICENSE.txt", [f"day/p{i}.jpg CC-BY by studio {i}" for i in range(20)])
    put(tmp_path / "cases.csv", ["file,patient_id", *(f"p{i}.jpg,{i // 4}" for i in range(20))])
    assert read(tmp_path).classes == ["day", "night"]


def test_labelmes_flags_are_named(tmp_path):
    for i in range(8):
        put(tmp_path / f"{i}.jpg", photo(i))
        put(tmp_path / f"{i}.json", {"flags": {shape(i): True}, "shapes": [], "imagePath": f"{i}.jpg"})
    with pytest.raises(UserError, match="LabelMe's flags"):
        read(tmp_path)


def test_the_training_table_does_not_label_namesakes_in_val(tmp_path):
    for i in range(8):
        put(tmp_path / f"a/p{i}.jpg", photo(i))
        put(tmp_path / f"b/{shape(i + 1)}/p{i}.jpg", photo(i + 9))
        put(tmp_path / f"c/p{i}.jpg", photo(i + 9))
        put(tmp_path / f"d/stale/p{i + 8}.jpg", photo(i + 8))
    put(table := tmp_path / "labels.csv", ["file,label", *(f"p{i}.jpg,{shape(i)}" for i in range(16))])
    val = read(tmp_path / "a", labels=table, val=tmp_path / "b").val
    assert [SHAPES[i] for i in val.targets.ids] == [path.split("/")[-2] for path in val.images]
    with pytest.raises(UserError, match="cannot label both"):
        read(tmp_path / "a", labels=table, val=tmp_path / "c")
    assert read(tmp_path / "a", labels=table, val=tmp_path / "d").val.targets.ids.tolist() == [0, 1] * 4
    put(table, ["file,label", *(f"p{i}.jpg,{shape(i)}" for i in range(4, 16))])
    with pytest.raises(UserError, match="4 photos that have no label"):
        read(tmp_path / "a", labels=table, val=tmp_path / "d")


@pytest.mark.parametrize(
    "later",
    [
        {"labels.csv": ["file,label", *(f"p{i}.jpg,{shape(i)}" for i in range(20))]},
        {"labels.csv": ["file,a,b", *(f"p{i}.jpg,{shape(i)},x{i % 3}" for i in range(20))]},
        {"labels.xlsx": b"PK"},
    ],
)
def test_a_model_keeps_the_folders_that_bear_its_classes(tmp_path, later):
    shutil.copytree(shifts(tmp_path) / "day", tmp_path / "no_label")
    found = read(tmp_path, layout="class-folders")
    for name, content in later.items():
        put(tmp_path / name, content)
    assert resumed(tmp_path, found).fingerprint() == found.fingerprint()
    assert open_split(tmp_path, "val", model_of(found)).fingerprint() == found.val.fingerprint()


def test_a_stopped_run_goes_on_without_a_class_that_it_left_out(tmp_path):
    rows = ["file,label", *(f"p{i}.jpg,{shape(i)}" for i in range(18))]
    put(shifts(tmp_path) / "labels.csv", rows)
    found = read(tmp_path)
    put(tmp_path / "labels.csv", [*rows, "p18.jpg,NA", "p19.jpg,NA"])
    assert resumed(tmp_path, found).fingerprint() == found.fingerprint()


def test_a_stopped_run_keeps_the_first_of_two_layouts(tmp_path):
    for i in range(20):
        put(tmp_path / f"images/p{i}.jpg", photo(i))
        put(tmp_path / f"masks/p{i}.png", mask(i))
    found = read(tmp_path)
    put(tmp_path / "all.json", coco([f"images/p{i}.jpg" for i in range(20)]))
    assert resumed(tmp_path, found).fingerprint() == found.fingerprint()
