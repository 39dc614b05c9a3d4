"""Boxes in every format. The writers here follow each maker's definition, and share no code with the reader."""

import json
import math
import shutil

import numpy as np
import pytest
from cases import CASES, NAMES, SHAPES, SIDE, mask, photo, put
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps
from pycocotools import mask as runs

from shuffleformer import UserError
from shuffleformer.datasets.boxes import Boxes
from shuffleformer.datasets.masks.targets import Masks
from shuffleformer.datasets.options import Options
from shuffleformer.datasets.source import open_source
from shuffleformer.images.masks import MaskRules

W, H = 40, 24
WRITERS = {}


def writer(function):
    WRITERS[function.__name__] = function
    return function


def xml(tag, content="", **attributes):
    about = "".join(f' {key}="{value}"' for key, value in attributes.items())
    return f"<{tag}{about}>{''.join(map(str, content)) if isinstance(content, list) else content}</{tag}>"


def voc_file(objects, size=(W, H), **marks):
    def one(name, left, top, right, bottom):
        box = [xml("xmin", left + 1), xml("ymin", top + 1), xml("xmax", right), xml("ymax", bottom)]
        part = xml("part", [xml("name", "head"), xml("bndbox", [xml(key, 2) for key in ("xmin", "xmax")])])
        return xml("object", [part, xml("name", name), xml("bndbox", box), *(xml(*pair) for pair in marks.items())])

    about = [xml("filename", "renamed.jpg"), xml("size", [xml("width", size[0]), xml("height", size[1])])]
    return [xml("annotation", [*about, *(one(*found) for found in objects)])]


@writer
def voc(root, images):
    for i, objects in enumerate(images):
        put(root / f"Annotations/p{i}.xml", voc_file(objects))
    put(root / "ImageSets/Main/train.txt", [f"p{i}" for i in range(len(images))])


@writer
def voc_beside_images(root, images):
    for i, objects in enumerate(images):
        put(root / f"images/p{i}.xml", voc_file(objects))


@writer
def coco(root, images, size=(W, H), **more):
    annotations = [
        {"image_id": i, "category_id": SHAPES.index(name) + 1, "bbox": [x, y, right - x, bottom - y]} | more
        for i, objects in enumerate(images)
        for name, x, y, right, bottom in objects
    ]
    listed = [{"id": i, "file_name": f"p{i}.png", "width": size[0], "height": size[1]} for i in range(len(images))]
    categories = [{"id": n, "name": name} for n, name in enumerate(NAMES)]
    put(root / "all.json", {"images": listed, "annotations": annotations, "categories": categories})


@writer
def yolo(root, images):
    for i, objects in enumerate(images):
        rows = [
            f"{SHAPES.index(name)} {(x + r) / 2 / W} {(y + b) / 2 / H} {(r - x) / W} {(b - y) / H}"
            for name, x, y, r, b in objects
        ]
        put(root / f"labels/p{i}.txt", rows)
    put(root / "classes.txt", SHAPES)


@writer
def labelme(root, images):
    for i, objects in enumerate(images):
        shapes = [{"label": n, "shape_type": "rectangle", "points": [[r, y], [x, b]]} for n, x, y, r, b in objects]
        put(root / f"images/p{i}.json", {"shapes": shapes, "imagePath": f"p{i}.png"})


def cvat_file(root, images):
    listed = [xml("image", shapes, name=f"p{i}.png", width=W, height=H) for i, shapes in enumerate(images)]
    put(root / "annotations.xml", [xml("annotations", [xml("version", "1.1"), *listed])])


@writer
def cvat(root, images):
    cvat_file(root, [[xml("box", label=n, xtl=x, ytl=y, xbr=r, ybr=b) for n, x, y, r, b in own] for own in images])


def label_studio_file(root, images):
    tasks = [
        {
            "data": {"image": f"/data/upload/1/0a1b2c3d-p{i}.png"},
            "annotations": [{"result": [{"original_width": W, "original_height": H, "value": one} for one in values]}],
        }
        for i, values in enumerate(images)
    ]
    put(root / "export.json", json.dumps(tasks).encode())


def percentages(name, x, y, right, bottom):
    place = {"x": 100 * x / W, "y": 100 * y / H, "width": 100 * (right - x) / W, "height": 100 * (bottom - y) / H}
    return place | {"rectanglelabels": [name]}


@writer
def label_studio(root, images):
    label_studio_file(root, [[percentages(*found) for found in objects] for objects in images])


@writer
def hub(root, images):
    objects = (
        {"bbox": [[x, y, r - x, b - y] for _, x, y, r, b in own], "category": [found[0] for found in own]}
        for own in images
    )
    rows = (json.dumps({"file_name": f"p{i}.png", "objects": own}) for i, own in enumerate(objects))
    put(root / "images/metadata.jsonl", rows)


def table(header, row, empty=None):
    def write(root, images):
        rows = [header] * bool(header)
        for i, objects in enumerate(images):
            for name, x, y, r, b in objects:
                cells = {"x": x, "y": y, "r": r, "b": b, "w": r - x, "h": b - y}
                shares = {"cx": (x + r) / 2 / W, "cy": (y + b) / 2 / H, "sw": (r - x) / W, "sh": (b - y) / H}
                rows.append(row.format(i=i, name=name, **cells, **shares))
            rows += [empty.format(i=i)] if empty and not objects else []
        put(root / "_annotations.csv", rows)

    return write


WRITERS |= {
    "roboflow": table("filename,width,height,class,xmin,ymin,xmax,ymax", "p{i}.png,40,24,{name},{x},{y},{r},{b}"),
    "retinanet": table("", "images/p{i}.png,{x},{y},{r},{b},{name}", "images/p{i}.png,,,,,"),
    "sizes": table("Image;Label;X;Y;W;H", "p{i};{name};{x},0;{y},0;{w},0;{h},0", "p{i};;;;;"),
    "centres": table("file,class,x_center,y_center,width,height", "p{i}.png,{name},{cx},{cy},{sw},{sh}"),
    "one_cell": table("image_id,label,bbox", 'p{i},{name},"[{x}, {y}, {w}, {h}]"'),
}


def with_images(root, count=4, **options):
    for i in range(count):
        put(root / f"images/p{i}.png", photo(i)[:H, :W], **options)
    return root


def objects_of(root, **options):
    """Of each image, in the order of their names."""
    (split,) = open_source(root, Options(**options)).splits.values()
    boxes = split.targets
    found = {
        path: [(boxes.names[one["label"]], *np.round(one["box"].tolist(), 2).tolist()) for one in boxes[i]]
        for i, path in enumerate(split.images)
    }
    return [found[path] for path in sorted(found)]


@st.composite
def an_object(draw):
    x, y = draw(st.integers(0, W - 2)), draw(st.integers(0, H - 2))
    return draw(st.sampled_from(SHAPES)), x, y, draw(st.integers(x + 2, W)), draw(st.integers(y + 2, H))


SOME = [[("box", 2, 3, 12, 9), ("disc", 0, 0, W, H)], [("disc", 30, 10, 38, 20)], [("box", 5, 5, 9, 9)], []]


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=8)
@given(drawn=st.lists(st.lists(an_object(), max_size=3), max_size=2))
def test_boxes_survive_a_round_trip(tmp_path_factory, name, drawn):
    WRITERS[name](root := with_images(tmp_path_factory.mktemp(name), 4 + len(drawn)), SOME + drawn)
    assert objects_of(root) == SOME + drawn
    ledger = open_source(root, Options()).ledger
    assert not ledger.mended
    assert {entry.unit for entry in ledger.left_out} <= {"column"}
    shutil.rmtree(root)


def test_blood_cells_equal_their_xml(pack):
    source = open_source(pack("blood_cells"), Options())
    assert {name: len(split) for name, split in source.splits.items()} == {"train": 205, "val": 87, "test": 72}
    val = source.splits["val"]
    assert (val.images.name(0), val.targets.names) == ("JPEGImages/BloodImage_00000.jpg", ["Platelets", "RBC", "WBC"])
    assert val.targets[0]["box"][0].tolist() == [259, 176, 491, 376]


def test_crowds_and_difficult_objects_keep_their_marks(tmp_path):
    coco(with_images(tmp_path / "a"), SOME, iscrowd=1)
    for i, objects in enumerate(SOME):
        put(with_images(tmp_path / "b") / f"images/p{i}.xml", voc_file(objects, difficult=i % 2))
    table("file,class,xmin,ymin,xmax,ymax,IsGroupOf", "p{i},{name},{x},{y},{r},{b},1")(
        with_images(tmp_path / "c"), SOME
    )
    a, b, c = (open_source(tmp_path / name, Options()).splits[""].targets.objects for name in "abc")
    assert (a["crowd"].all(), a["difficult"].any(), b["crowd"].any(), c["crowd"].all()) == (True, False, False, True)
    assert b["difficult"].tolist() == [False, False, True, False]


def test_a_rotated_box_gives_the_upright_one_around_it(tmp_path):
    cvat_file(with_images(tmp_path / "a", 1), [[xml("box", label="box", xtl=10, ytl=10, xbr=30, ybr=14, rotation=90)]])
    assert objects_of(tmp_path / "a") == [[("box", 18, 2, 22, 22)]]
    label_studio_file(with_images(tmp_path / "b", 1), [[percentages("box", 10, 2, 30, 6) | {"rotation": 30}]])
    assert objects_of(tmp_path / "b") == [[("box", 8, 2, 27.32, 15.46)]]  # 10 + 20 cos 30, 2 + 20 sin 30 + 4 cos 30


def test_faulty_boxes_are_cut_or_left_out_and_counted(tmp_path):
    faulty = [("box", -9, 20, 5, 30), ("box", 5, 5, 5, 9), ("disc", 50, 0, 60, 9)]
    coco(with_images(tmp_path), [*SOME[:3], faulty])
    assert objects_of(tmp_path)[3] == [("box", 0, 20, 5, H)]
    ledger = open_source(tmp_path, Options()).ledger
    assert [len(places) for places in (*ledger.mended.values(), ledger.left_out[0].items)] == [1, 2]
    coco(tmp_path, [*SOME[:2], faulty, faulty])
    with pytest.raises(UserError, match=r"(?s)4 boxes that are empty.* of 9.*--allow-unused"):
        objects_of(tmp_path)
    coco(tmp_path, SOME, size=(2 * W, 2 * H))
    with pytest.raises(UserError, match="4 images whose labels were drawn at another size"):
        objects_of(tmp_path)
    coco(tmp_path, [[("box", math.nan, 0, 5, 5)]])
    with pytest.raises(UserError, match="a box at nan"):
        objects_of(tmp_path)


@pytest.mark.parametrize("name", ["coco", "voc", "roboflow"])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_boxes_on_stored_pixels_turn_with_their_image(tmp_path, name, orientation):
    stored, expected = np.zeros((H, W), np.uint8), []
    stored[10:20, 30:38] = 255
    for i, own in enumerate((6, orientation, 1, 1)):
        (exif := Image.Exif())[0x0112] = own
        put(path := tmp_path / f"images/p{i}.png", stored, exif=exif)
        with Image.open(path) as image:
            expected.append([("disc", *ImageOps.exif_transpose(image).getbbox())])
    WRITERS[name](tmp_path, [SOME[1]] * 4)
    assert objects_of(tmp_path) == expected


def test_a_few_polygons_among_boxes_give_theirs(tmp_path):
    yolo(with_images(tmp_path), SOME)
    put(tmp_path / "labels/p3.txt", ["1 0.25 0.5 0.5 0.25 0.75 0.75"])
    assert objects_of(tmp_path)[3] == [("disc", 10, 6, 30, 18)]
    assert isinstance(open_source(tmp_path, Options(targets=Masks)).splits[""].targets, Masks)


def test_polygons_that_only_trace_their_boxes_are_boxes(tmp_path):
    coco(with_images(tmp_path), [SOME[2]] * 4, segmentation=[[5, 5, 5, 9, 9, 9, 9, 5]])
    assert objects_of(tmp_path) == [SOME[2]] * 4


@pytest.mark.parametrize(
    ("name", "classes"),
    [
        *((name, SHAPES) for name in ("coco_json", "yolo_polygons", "masks_rgb", "roboflow_masks")),
        *((name, ["foreground"] * 2) for name in ("masks_jpeg", "masks_soft_edges")),
        *(("pascal_voc", None), ("masks_grey_levels", ["128", "255"]), ("exif_stored_masks", ["1", "2"])),
    ],
)
def test_outlines_and_masks_give_their_boxes_on_request(tmp_path, name, classes):
    CASES[name](tmp_path)
    if not classes:
        shutil.rmtree(tmp_path / "Annotations")
    val = open_source(tmp_path, Options(targets=Boxes)).splits["val"]
    expected = [((classes or "12")[i % 2], *Image.fromarray(mask(i)).getbbox()) for i in range(12, 16)]
    found = sorted((val.targets.names[one["label"]], *one["box"].tolist()) for one in val.targets.objects)
    assert len(found) == 4
    for ours in found:
        assert any(ours[0] == one[0] and ours[1:] == pytest.approx(one[1:], abs=1.1) for one in expected)


def test_each_connected_area_of_a_mask_is_an_object(tmp_path):
    values = np.zeros((H, W), np.uint8)
    values[0:2, 0:3] = values[2:4, 3:5] = values[10:12, 30:40] = values[20, 20] = 1
    values[4:6, 3:9], values[15:18] = 2, 255
    put(with_images(tmp_path, 1) / "masks/p0.png", values)
    assert objects_of(tmp_path, targets=Boxes) == [[("1", 0, 0, 5, 4), ("2", 3, 4, 9, 6), ("1", 30, 10, 40, 12)]]


def test_run_lengths_and_the_pieces_of_an_object_give_one_box(tmp_path):
    values = np.zeros((H, W), np.uint8, order="F")
    values[3:9, 2:5] = values[5, 11] = 1
    packed = {"size": [H, W], "counts": runs.encode(values)["counts"].decode()}
    coco(with_images(tmp_path / "a", 1), [SOME[2]], bbox=[], segmentation=packed)
    pieces = [xml("polygon", label="box", group_id=1, points=text) for text in ("2,3;4,3;4,8", "10,5;12,5;12,9")]
    cvat_file(with_images(tmp_path / "b", 1), [pieces])
    assert objects_of(tmp_path / "a", targets=Boxes) == objects_of(tmp_path / "b", targets=Boxes) == [SOME[0][:1]]


def test_cvats_and_label_studios_outlines_are_drawn(tmp_path):
    shapes = [
        xml("polygon", label="box", points="0.00,0.00;10.00,0.00;10.00,6.00;0.00,6.00"),
        xml("ellipse", label="disc", cx=28, cy=12, rx=4, ry=10, rotation=90),
    ]
    patch = xml("mask", label="box", rle="1, 3, 2", left=2, top=20, width=3, height=2)
    cvat_file(with_images(tmp_path / "a", 1), [[*shapes, patch]])
    regions = [
        {"points": [[0, 0], [25, 0], [25, 25], [0, 25]], "polygonlabels": ["box"]},
        {"x": 70, "y": 50, "radiusX": 25, "radiusY": 400 / H, "ellipselabels": ["disc"]},
    ]
    label_studio_file(with_images(tmp_path / "b", 1), [regions])
    rows, columns = np.indices((H, W)) + 0.5
    radii = np.hypot((columns - 28) / 10, (rows - 12) / 4)
    expected, is_clear = np.where(radii < 1, 2, 0), abs(radii - 1) > 0.1
    expected[:6, :10] = 1
    a, b = (open_source(tmp_path / name, Options()).splits[""].targets.mask(0, MaskRules()) for name in "ab")
    assert np.array_equal(b[is_clear], expected[is_clear])
    expected[20, 3:5] = expected[21, 2] = 1
    assert np.array_equal(a[is_clear], expected[is_clear])


def test_label_studios_ground_truth_counts_and_an_open_task_is_no_example(tmp_path):
    label_studio(with_images(tmp_path), SOME)
    tasks = json.loads((tmp_path / "export.json").read_text())
    tasks[0]["annotations"] = [tasks[0]["annotations"][0] | {"ground_truth": True}, *tasks[1]["annotations"]]
    tasks[3]["annotations"] = [{"was_cancelled": True, "result": []}]
    put(tmp_path / "export.json", json.dumps(tasks).encode())
    assert objects_of(tmp_path) == SOME[:3]


def test_photos_to_predict_are_no_examples_without_objects(tmp_path):
    WRITERS["roboflow"](with_images(tmp_path, 5), SOME)
    put(tmp_path / "sample_submission.csv", ["filename,boxes", "p4.png,"])
    assert objects_of(tmp_path) == SOME


def test_shares_that_may_be_corners_or_centres_are_a_question(tmp_path):
    table("file,class,x,y,w,h", "p{i},{name},{cx},{cy},{sw},{sh}")(with_images(tmp_path), SOME)
    with pytest.raises(UserError, match="corner or its centre"):
        objects_of(tmp_path)


def test_boxes_beside_the_images_of_class_folders_are_a_question(tmp_path):
    CASES["roboflow_folders"](tmp_path)
    files = [path.with_suffix(".xml") for path in sorted(tmp_path.glob("train/*/*.jpg"))]
    put(files[0], voc_file(SOME[2], (SIDE, SIDE)))
    assert open_source(tmp_path, Options()).layout.name == "class-folders"
    for path in files:
        put(path, voc_file(SOME[2], (SIDE, SIDE)))
    with pytest.raises(UserError, match="--layout voc or --layout class-folders"):
        open_source(tmp_path, Options())


@pytest.mark.parametrize(("name", "message"), [("Box", "Spell a class one way"), ("", "Line 6 .* without a class")])
def test_a_slip_in_a_tables_classes_is_named(tmp_path, name, message):
    WRITERS["roboflow"](with_images(tmp_path), [*SOME[:3], [(name, 1, 1, 9, 9)]])
    with pytest.raises(UserError, match=message):
        objects_of(tmp_path)


def test_masks_in_one_folder_serve_images_in_several(tmp_path):
    for i in range(8):
        put(tmp_path / ("learn" if i < 6 else "new") / SHAPES[i % 2] / f"p{i}.jpg", photo(i))
        put(tmp_path / f"masks/p{i}.png", mask(i))
    expected = [[(str(i % 2 + 1), *Image.fromarray(mask(i)).getbbox())] for i in (0, 2, 4, 1, 3, 5)]
    assert objects_of(tmp_path / "learn", labels=tmp_path / "masks", targets=Boxes) == expected
