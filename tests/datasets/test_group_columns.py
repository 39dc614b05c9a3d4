"""Columns that give groups, and this package's own tables."""

import csv
import io
import json

import pyarrow.parquet
import pytest
from cases import CASES, SHAPES, photo, put, read, shape
from PIL import Image

import shuffleformer
from shuffleformer import UserError
from shuffleformer.datasets.options import Options
from shuffleformer.datasets.source import open_source
from shuffleformer.datasets.targets import LabelSets
from shuffleformer.outputs import Outputs
from shuffleformer.report.audit import AuditReport, AuditRow

THREES = [str(i // 3) for i in range(12)]


def write(root, name="labels.csv", place="images", **columns):
    for i in range(12):
        put(root / place.format(shape(i)) / f"p{i}.jpg", photo(i)[:8, :8])
    rows = zip((f"p{i}.jpg" for i in range(12)), *columns.values(), strict=True)
    put(root / name, map(",".join, [["file", *columns], *rows]))
    return root


def groups(root, **options):
    source = open_source(root, Options(**options))
    found, train = source.layout.group_column, source.splits.get("train") or source.splits[""]
    images = sorted(map(str, train.images), key=lambda path: (len(path.rpartition("/")[2]), path.rpartition("/")[2]))
    return found.heading, [found.cells.get(image) for image in images if found.heading]


def columns_left_out(root, **options):
    left_out = open_source(root, Options(**options)).ledger.left_out
    return [item.split("'")[1] for entry in left_out if entry.unit == "column" for item in entry.items]


@pytest.mark.parametrize("heading", ["patient_id", "Subject", "lesionID", "Serial No.", "StudyInstanceUID", "clip"])
def test_an_evident_column_gives_groups_and_never_labels(tmp_path, heading):
    write(tmp_path, **{heading: THREES}, form=map(shape, range(12)))
    assert (groups(tmp_path), columns_left_out(tmp_path)) == ((heading, THREES), [])
    assert open_source(tmp_path, Options()).splits[""].targets.names == SHAPES
    assert groups(tmp_path, label_column="form", group="none") == ("", [])


@pytest.mark.parametrize(
    "column",
    [
        {"case_id": [f"c{i}" for i in range(12)]},
        {"part_id": [f"k{i % 2}" for i in range(12)]},
        {"group": ["control"] * 6 + ["treated"] * 6},
        {"study_id": ["a"] * 8 + ["b"] * 4, "split": ["train"] * 8 + ["val"] * 4},
        {"copy_group": THREES},
    ],
)
def test_a_column_that_restates_something_gives_none_unless_it_is_named(tmp_path, column):
    write(tmp_path, label=map(shape, range(12)), **column)
    heading = next(iter(column))
    assert (groups(tmp_path), columns_left_out(tmp_path)) == (("", []), [heading])
    assert groups(tmp_path, group=heading)[0] == heading


def test_the_largest_unit_wins_and_a_gap_is_no_group(tmp_path):
    lesions = [str(i // 2) for i in range(12)]
    write(tmp_path, label=map(shape, range(12)), lesion_id=lesions, patient=["", "NA", "0.0", *THREES[3:]])
    assert (groups(tmp_path), columns_left_out(tmp_path)) == (("patient", [None, None, *THREES[2:]]), ["lesion_id"])
    assert groups(tmp_path, group="lesion_id") == ("lesion_id", lesions)
    found = open_source(tmp_path, Options(group=r"p(\d)")).layout.group_column
    assert (found.heading, found.headings) == ("", ["file", "label", "lesion_id", "patient"])


@pytest.mark.parametrize("name", ["masks_in_class_folders", "imgs_and_masks", "coco_json", "labelme_json"])
@pytest.mark.parametrize(("heading", "group"), [("patient", "auto"), ("batch", "batch")])
def test_a_table_beside_any_layout_gives_groups(tmp_path, name, heading, group):
    CASES[name](tmp_path)
    before = open_source(tmp_path, Options())
    images = list((before.splits.get("train") or before.splits[""]).images)
    put(tmp_path / "about.csv", [f"file,{heading}", *map(",".join, zip(images, THREES, strict=True))])
    source = open_source(tmp_path, Options(group=group))
    assert (source.layout.name, source.ledger.left_out) == (before.layout.name, before.ledger.left_out)
    assert source.layout.group_column.cells == dict(zip(images, THREES, strict=True))


def test_shards_give_groups(tmp_path):
    Image.fromarray(photo(0)).save(file := io.BytesIO(), "PNG")
    rows = [{"image": {"bytes": file.getvalue()}, "form": shape(i), "slide": i // 3} for i in range(12)]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "train.parquet")
    assert groups(tmp_path) == ("slide", THREES)


@pytest.mark.parametrize(("data", "count"), [("learn", 24), (".", 12)])
def test_a_table_and_the_data_may_each_be_a_part_of_the_other(tmp_path, data, count):
    names = [f"{part}/{shape(i)}/p{i}.jpg" for part in ("learn", "new") for i in range(12)]
    for i, name in enumerate(names):
        put(tmp_path / name, photo(i)[:8, :8])
    rows = [f"{name},{shape(i + i // 12)},{i // 3}" for i, name in enumerate(names)]
    put(table := tmp_path / "tiles.csv", ["file,label,tile", *rows[:count]])
    assert groups(tmp_path / data, labels=table, group="tile") == ("tile", THREES)
    source = open_source(tmp_path / data, Options(labels=table, group="tile"))
    assert list(source.splits[""].images) == sorted(str(tmp_path / name) for name in names[:12])
    assert [len(entry.items) for entry in source.ledger.left_out] == [12]
    assert groups(tmp_path / "learn", group="tile") == ("tile", THREES)


def audit_table(root, labels):
    """As `audit ../pets` writes it, by the name within the data."""
    rows = []
    for i, (name, (split, own)) in enumerate(labels.items()):
        put(root / name, photo(i)[:8, :8])
        rows.append(AuditRow(i, f"../pets/{name}", name, split, own, "; ".join(own), "x", i / 99, first_copy=i // 2))
    return list(csv.reader(AuditReport(rows, None, [], []).table().decode().splitlines()))


def labels_by(root, rows, mark=","):
    with (table := root.parent / "audit.csv").open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, delimiter=mark).writerows(rows)
    source, found = open_source(root, Options(labels=table)), {}
    assert not source.layout.group_column.heading
    for name, split in source.splits.items():
        for i in range(len(split)):
            ids = split.targets[i] if isinstance(split.targets, LabelSets) else [split.targets.ids[i]]
            found[split.images.name(i)] = name, [split.targets.names[one] for one in ids]
    return found


@pytest.mark.parametrize("mark", ",;")
@pytest.mark.parametrize("splits", [("train", "val", "test", "train_old"), ("",)])
def test_the_audits_table_is_read_once_it_is_corrected(tmp_path, splits, mark):
    classes = ["-1", "=a", "1.5", "tench, Tinca", "train"]
    labels = {f"{s}/{name}/{i}.jpg".lstrip("/"): (s, [name]) for s in splits for name in classes for i in range(4)}
    header, *rows = audit_table(tmp_path / "moved", labels)
    assert labels_by(tmp_path / "moved", [header, *rows], mark) == labels
    names = [row[0].removeprefix("../pets/") for row in rows]
    rows[0][2], labels[names[0]] = "-1", (labels[names[0]][0], ["-1"])
    for row in rows[1:5]:
        row[2] = ""
    kept = {name: labels[name] for name in (names[0], *names[10:], *names[5:6])}
    assert labels_by(tmp_path / "moved", [header, *rows[:6], *rows[10:]], mark) == kept


def test_the_audits_table_tells_no_labels_from_an_emptied_cell(tmp_path):
    labels = {f"{i}.jpg": ("", own) for i, own in enumerate([[], ["a b"], ["a b", "c"], ["c"], ["c"]])}
    header, *rows = audit_table(tmp_path / "pets", labels)
    rows[0][2] = ""
    assert labels_by(tmp_path / "pets", [header, *rows]) == dict(list(labels.items())[:4])


def test_an_audit_of_masks_gives_no_classes(tmp_path):
    CASES["imgs_and_masks"](tmp_path / "pets")
    rows = audit_table(tmp_path / "pets", {f"imgs/{i}.jpg": ("", [shape(i)]) for i in range(12)})
    with pytest.raises(UserError, match="can only correct class labels"):
        labels_by(tmp_path / "pets", rows)


def test_what_a_run_and_eval_write_inside_the_data_are_no_labels(tmp_path):
    write(tmp_path, "runs/1/held_out.csv", "{}", label=[shape(i // 2) for i in range(12)], group=THREES)
    put(tmp_path / "runs/1/config.yaml", ["epochs: 1"])
    put(tmp_path / "runs/1/metrics.jsonl", [json.dumps({"step": 1})])
    rows = ["path,label,predicted,score", *(f"p{i}.jpg,{shape(i // 2)},box,0.5" for i in range(12))]
    put(Outputs(tmp_path / "scores").write("predictions.csv", b"as written"), rows)
    source = open_source(tmp_path, Options())
    assert (source.layout.name, list(source.splits), source.layout.group_column.heading) == ("class-folders", [""], "")


def test_an_audit_of_class_folders_trains_from_any_directory(tmp_path, monkeypatch, data, trained):
    monkeypatch.chdir(tmp_path)
    shuffleformer.audit(data.name, "audit", model=trained)
    header, *rows = (table := tmp_path / "audit/audit.csv").read_text().splitlines()
    put(table, [header, *(row.replace(",green,", ",red,", 1) for row in rows if "train/blue/0" not in row)])
    monkeypatch.chdir(data / "val")
    found = read("..", labels=table)
    assert (found.classes, found.class_counts.tolist(), len(found.val)) == (["blue", "red"], [7, 16], 9)
