"""What is used, together with what is accounted for, is all that is there."""

import json
import shutil
from pathlib import Path

import pytest
from cases import CASES, photo, put, shape
from hypothesis import given, settings
from hypothesis import strategies as st
from more_cases import CASES as MORE_CASES

from shuffleformer.datasets.options import Options
from shuffleformer.datasets.source import open_source
from shuffleformer.images.sources import as_view

READABLE = CASES | {name: MORE_CASES[name] for name in ("yolo_with_path", "repeated_keys", "run_lengths_in_table")}
STRAYS = {"notes.md": ["Notes"], "clip.mp4": b"", "about.json": {"a": 1}, "log.txt": ["Done"], "scan.dcm": b""}


def listed(source, *units):
    return [item for entry in source.ledger.left_out if entry.unit in units for item in entry.items]


@pytest.mark.parametrize("name", READABLE)
@settings(max_examples=3)
@given(
    strays=st.lists(st.tuples(st.integers(0, 99), st.sampled_from(sorted(STRAYS))), max_size=4),
    all_splits=st.booleans(),
)
def test_every_file_is_used_or_accounted_for_once(tmp_path_factory, name, strays, all_splits):
    READABLE[name](root := tmp_path_factory.mktemp("files") / "data")
    folders = sorted({path.parent for path in root.rglob("*") if "ImageSets" not in path.parts})
    for place, stray in strays:
        put(folders[place % len(folders)] / stray, STRAYS[stray])
    source = open_source(root, Options(allow_unused=True), None if all_splits else ["train"])
    present = {str(path) for path in root.rglob("*") if path.is_file()}
    examples = (file for split in source.splits.values() for file in (*split.images, *split.targets.files()))
    used = {str(as_view(file).source) for file in examples} | source.ledger.used
    accounted = listed(source, "file")
    accounted += [
        str(path) for folder in listed(source, "folder") for path in Path(folder).rglob("*") if path.is_file()
    ]
    accounted = [path for path in accounted if path not in used or not path.endswith("_classes.csv")]
    assert sorted([*used & present, *accounted]) == sorted(present)
    assert {str(path) for path in root.rglob("*") if path.name in STRAYS} <= set(accounted)
    shutil.rmtree(root)


@given(
    kinds=st.lists(st.sampled_from(["pair", "photo", "row", "blank"]), max_size=12),
    extra=st.lists(st.sampled_from(["width", "camera", "Notes", "taken"]), unique=True),
    mark=st.sampled_from(",;\t|"),
)
def test_every_row_and_column_is_used_or_accounted_for(tmp_path_factory, kinds, extra, mark):
    root, kinds, rows = tmp_path_factory.mktemp("rows"), ["pair"] * 4 + kinds, [["file", *extra, "label"]]
    for i, kind in enumerate(kinds):
        if kind != "row":
            put(root / "images" / f"p{i}.jpg", photo(i)[:8, :8])
        if kind != "photo":
            rows.append([f"p{i}.jpg", *[str(i)] * len(extra), shape(i) * (kind != "blank")])
    put(root / "table.csv", map(mark.join, rows))
    source = open_source(root, Options(allow_unused=True))
    assert len(source.splits[""]) == kinds.count("pair")
    assert len(listed(source, "row")) == kinds.count("row")
    assert len(listed(source, "file")) == kinds.count("photo") + kinds.count("blank")
    assert listed(source, "column") == [f"'{heading}' of table.csv" for heading in extra]


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(1, 4)), max_size=12))
def test_every_outline_is_drawn_or_accounted_for(tmp_path_factory, outlines):
    root, outlines = tmp_path_factory.mktemp("outlines"), [(0, 3), *outlines]
    for i in range(4):
        put(root / f"{i}.jpg", photo(i))
    content = {
        "images": [{"id": i, "file_name": f"{i}.jpg"} for i in range(5)],
        "categories": [{"id": 1, "name": "box"}],
        "annotations": [
            {"image_id": i, "category_id": 1, "segmentation": [[1, 1, 9, 1, 9, 9, 1, 9][: 2 * corners]]}
            for i, corners in outlines
        ],
    }
    put(root / "coco.json", json.dumps(content).encode())
    source = open_source(root, Options(allow_unused=True))
    drawn = sum(len(shapes) for *_, shapes in source.splits[""].targets.drawings)
    of_the_absent_photo = [i for i, _ in outlines].count(4)
    assert len(listed(source, "row")) == 1
    assert drawn + len(listed(source, "outline")) + of_the_absent_photo == len(outlines)


def test_vocs_list_of_both_splits_is_no_stray_file(tmp_path):
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
    for i in range(4):
        put(tmp_path / f"JPEGImages/p{i}.jpg", photo(i))
        put(tmp_path / f"Annotations/p{i}.xml", [f"<annotation><object><name>cell</name>{box}</object></annotation>"])
    for name, numbers in {"train": (0, 1, 2), "val": (3,), "trainval": range(4)}.items():
        put(tmp_path / f"ImageSets/Main/{name}.txt", [f"p{i}" for i in numbers])
    source = open_source(tmp_path, Options(), None)
    assert {name: len(split) for name, split in source.splits.items()} == {"train": 3, "val": 1}
    assert listed(source, "file") == []
