"""COCO, YOLO and LabelMe."""

import base64
import io
import json
import shutil

import numpy as np
import pytest
from cases import CASES, NAMES, SHAPES, SIDE, mask, photo, put, read, summary
from PIL import Image
from pycocotools import mask as runs
from pycocotools.coco import COCO

from shuffleformer import UserError
from shuffleformer.images.masks import IGNORE


def masks_of(found):
    parts = (found.train, found.val)
    return {p.images.name(i): p.targets.mask(i, found.masks) for p in parts for i in range(len(p))}


def edit(path, change):
    change(content := json.loads(path.read_text()))
    put(path, content)


def area(annotation):
    """Of polygons, by the shoelace formula."""
    if isinstance(shape := annotation["segmentation"], dict):
        return runs.area(runs.frPyObjects(shape, *shape["size"]) if isinstance(shape["counts"], list) else shape)
    corners = (np.reshape(points, (-1, 2)).T for points in shape)
    return sum(abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2 for x, y in corners)


def test_coco_masks_equal_pycocotools(tmp_path):
    random, images, annotations = np.random.default_rng(0), [], []
    for i in range(6):
        put(tmp_path / "images" / f"{i}.jpg", photo(i)[:40])
        images.append({"id": i, "file_name": f"{i}.jpg", "width": SIDE, "height": 40})
        blob = np.asfortranarray(mask(i)[:40] > 0).astype(np.uint8)
        counts = np.diff([0, *np.flatnonzero(np.diff(blob.ravel("F"))) + 1, blob.size]).tolist()
        shapes = [random.uniform(-5, 50, (parts, 10)).round(2).tolist() for parts in (1, 2)]
        shapes += [{"size": [40, SIDE], "counts": form} for form in (counts, runs.encode(blob)["counts"].decode())]
        for number in random.permutation(4)[:i]:
            about = {"id": len(annotations), "image_id": i, "category_id": int(random.choice([2, 7]))}
            annotations.append(about | {"segmentation": shapes[number], "iscrowd": int(number == 2)})
    categories = [{"id": 0, "name": "project", "supercategory": "none"}]
    categories += [{"id": n, "name": name, "supercategory": "project"} for n, name in ((7, "disc"), (2, "box"))]
    put(tmp_path / "result.json", {"images": images, "annotations": annotations, "categories": categories})
    found, theirs = read(tmp_path), COCO(tmp_path / "result.json")
    assert found.classes == NAMES
    for i, ours in sorted(masks_of(found).items()):
        expected = np.zeros((40, SIDE), int)
        for annotation in sorted(theirs.imgToAnns[int(i[-5])], key=area, reverse=True):
            expected[theirs.annToMask(annotation) > 0] = {2: 1, 7: 2}[annotation["category_id"]]
        assert np.array_equal(ours, expected)
    drawn = np.stack([found.train.targets.mask(i, found.masks) for i in range(len(found.train))])
    assert found.class_counts == pytest.approx(np.bincount(drawn.ravel()))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c["annotations"][0].update(category_id=9), r"'0.jpg' in .*category 9 is not listed"),
        (lambda c: c["annotations"][0].update(segmentation=[[0, 0, 1e9, 0, 5, 5]]), "near the photo"),
        (lambda c: c["annotations"][0].update(segmentation={"size": [9, 9], "counts": [81]}), "are for 9×9"),
        (lambda c: c["annotations"][0].update(segmentation={"size": [48, 48], "counts": [5, 9]}), "do not add up"),
        (lambda c: c["annotations"][0].update(segmentation={"size": [48, 48], "counts": "59"}), "do not add up"),
        (lambda c: c["images"][0].update(id=1.0), "several of its images have the id 1"),
        (lambda c: [a.update(image_id=99) for a in c["annotations"][:5]], "5 annotations of images that are not"),
        (lambda c: c["images"][0].update(width=96), "is 96×48, but"),
        (lambda c: c["images"][0].pop("file_name"), "it has no 'file_name'"),
    ],
)
def test_an_unusable_coco_file_is_explained(tmp_path, change, message):
    CASES["coco_json"](tmp_path)
    edit(tmp_path / "annotations/instances_train2017.json", change)
    with pytest.raises(UserError, match=message):
        read(tmp_path)


def test_a_box_among_outlines_is_ignored_not_background(tmp_path):
    CASES["yolo_polygons"](tmp_path)
    put(tmp_path / "train/labels/0.txt", ["1 0.5 0.25 0.5 0.5", "0 0 0 0.5 0 0.5 0.25 0 0.25"])
    expected = np.zeros((SIDE, SIDE))
    expected[:24, 12:36], expected[:12, :24] = IGNORE, 1
    assert np.array_equal(masks_of(read(tmp_path))["train/images/0.jpg"], expected)


@pytest.mark.parametrize(
    ("description", "sizes"),
    [
        ({"d.yaml": ["path: /far", "train: images/train", "val: images/valid", "names: {0: box, 1: disc}"]}, (12, 4)),
        ({"data.yaml": ["train: /content/x/images/train", "val: images/train", "names: [box, disc]"]}, (12, 0)),
        (
            {
                "data.yaml": ["train: a.txt", "names: [box, disc]"],
                "a.txt": [f"data/images/train/{i}.jpg" for i in range(5)],
            },
            (5, 0),
        ),
        ({"classes.txt": SHAPES}, (12, 4)),
    ],
)
def test_yolo_as_other_tools_lay_it_out(tmp_path, description, sizes):
    CASES["yolo_polygons"](tmp_path / "from")
    for split in ("train", "valid"):
        for half in ("images", "labels"):
            shutil.copytree(tmp_path / "from" / split / half, tmp_path / "to" / half / split)
    for name, content in description.items():
        put(tmp_path / "to" / name, content)
    assert summary(read(tmp_path / "to")) == ("segment", NAMES, *sizes)


def test_labelme_shapes_by_their_geometry(tmp_path):
    CASES["labelme_json"](tmp_path)
    Image.new("L", (4, 2), 1).save(patch := io.BytesIO(), "PNG")
    shapes = [
        {"label": "box", "shape_type": "rectangle", "points": [[20, 9], [2, 3]]},
        {"label": "disc", "shape_type": "circle", "points": [[30, 30], [36, 38]]},
        {"label": "__ignore__", "points": [[0, 0], [5, 0], [5, 5], [0, 5]]},
        {"label": "box", "shape_type": "mask", "points": [[1, 44], [4, 45]]},
    ]
    shapes[-1]["mask"] = base64.b64encode(patch.getvalue()).decode()
    embedded = base64.b64encode((tmp_path / "0.jpg").read_bytes()).decode()
    edit(tmp_path / "0.json", lambda content: content.update(shapes=shapes, imageData=embedded))
    (tmp_path / "0.jpg").unlink()
    radii = np.hypot(*np.indices((SIDE, SIDE)) - 30)
    expected = np.where(radii <= 10, 2, 0)
    expected[3:10, 2:21], expected[:6, :6], expected[44:46, 1:5] = 1, IGNORE, 1
    drawn = masks_of(read(tmp_path))["0.json"]
    assert np.array_equal(drawn[abs(radii - 10) > 1], expected[abs(radii - 10) > 1])


def test_a_moved_point_changes_the_fingerprint_and_a_moved_folder_does_not(tmp_path):
    CASES["labelme_json"](tmp_path / "a")
    before = read(tmp_path / "a").fingerprint()
    moved = shutil.move(tmp_path / "a", tmp_path / "b")
    assert read(moved).fingerprint() == before
    edit(moved / "3.json", lambda content: content["shapes"][0]["points"][0].reverse())
    assert read(moved).fingerprint() != before


def test_coco_ids_may_be_written_as_floats(tmp_path):
    CASES["coco_json"](tmp_path)
    before = read(tmp_path).fingerprint()
    edit(
        tmp_path / "annotations/instances_train2017.json",
        lambda c: [
            a.update(image_id=a["image_id"] + 0.0, category_id=a["category_id"] + 0.0) for a in c["annotations"]
        ],
    )
    assert read(tmp_path).fingerprint() == before


def test_yolo_finds_a_split_beside_its_folder_and_takes_each_line_as_a_class(tmp_path):
    CASES["yolo_polygons"](tmp_path / "a")
    shutil.move(tmp_path / "a/valid", tmp_path / "b")
    put(tmp_path / "a/data.yaml", ["train: train/images", "val: ../b/images", "nc: 2"])
    put(tmp_path / "a/classes.txt", ["label", "10 cent"])
    assert summary(read(tmp_path / "a")) == ("segment", ["background", "label", "10 cent"], 12, 4)
    (tmp_path / "a/data.yaml").rename(tmp_path / "a/first.yaml")
    put(tmp_path / "a/second.yaml", ["train: test/images", "names: [x, y]"])
    with pytest.raises(UserError, match="Choose one with --labels"):
        read(tmp_path / "a")
    assert read(tmp_path / "a", labels=tmp_path / "a/second.yaml", allow_unused=True).classes == [
        "background",
        "x",
        "y",
    ]


def test_labelme_finds_a_photo_from_its_json_files_place(tmp_path):
    CASES["labelme_json"](tmp_path / "json")
    (tmp_path / "img").mkdir()
    for i in range(12):
        shutil.move(tmp_path / f"json/{i}.jpg", tmp_path / "img")
        edit(tmp_path / f"json/{i}.json", lambda content, i=i: content.update(imagePath=f"..\\img\\{i}.jpg"))
    put(tmp_path / "other/0.jpg", photo(50))
    embedded = base64.b64encode((tmp_path / "img/1.jpg").read_bytes()).decode()
    (tmp_path / "img/1.jpg").rename(tmp_path / "other/1.jpg")
    edit(tmp_path / "json/1.json", lambda content: content.update(imagePath="1.jpg", imageData=embedded))
    assert set(masks_of(read(tmp_path))) == {"json/1.json", *(f"img/{i}.jpg" for i in range(12) if i != 1)}


def test_outlines_in_class_folders_are_a_question(tmp_path):
    for name in SHAPES:
        CASES["labelme_json"](tmp_path / name)
    with pytest.raises(UserError, match="--layout labelme or --layout class-folders"):
        read(tmp_path)
    assert (read(tmp_path, task="segment").classes, read(tmp_path, task="classify").classes) == (NAMES, SHAPES)
