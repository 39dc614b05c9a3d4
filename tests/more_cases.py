"""Tiny data sets that are easily misread. Each docstring states the right result."""

import base64
import io
import json
import struct
import tarfile
import zlib

import numpy as np
from cases import COLORS, SHAPES, SIDE, binary, each, exported_name, mask, outline, photo, put, shape
from PIL import Image, ImageDraw

CASES = {}
SMALL, LARGE = "0.4 0.4 0.6 0.4 0.6 0.6 0.4 0.6", "0.1 0.1 0.9 0.1 0.9 0.9 0.1 0.9"


def case(function):
    CASES[function.__name__] = function
    return function


@case
def blank_masks_in_class_folders(root):
    """Classify; box, disc, plain; 18 photos, hold-out. All 18 PNG files are masks, the 6 black ones of plain too.

    With task="segment": background and foreground, 18 pairs, in spite of the loose picture in the root.
    """
    for i in range(18):
        name, has_shape = (shape(i), True) if i < 12 else ("plain", False)
        ground = np.random.default_rng(i).integers(40, 90, (SIDE, SIDE, 3), np.uint8)
        put(root / name / "shots" / f"part_{i}.jpg", photo(i) if has_shape else ground)
        put(root / name / "shots" / f"part_{i}.png", binary(i) * has_shape)
    put(root / "overview.jpg", photo(99))


@case
def instance_masks(root):
    """Segment; background and foreground; 16 pairs, hold-out.

    Each mask numbers its one to five like discs from 1, so a value never occurs without all lower ones.
    """
    for i in range(16):
        rng, canvas = np.random.default_rng(i), Image.new("L", (SIDE, SIDE))
        for number, cell in enumerate(rng.permutation(9)[: (1, 2, 1, 3, 2, 4, 1, 5)[i % 8]], 1):
            x, y = 16 * (cell % 3) + 2, 16 * (cell // 3) + 2
            ImageDraw.Draw(canvas).ellipse((x, y, x + 11, y + 11), fill=number)
        values = np.asarray(canvas)
        scene = np.where(values[..., None] > 0, (90, 140, 215), (40, 60, 40)) + rng.integers(0, 30, (SIDE, SIDE, 3))
        put(root / "Photos" / f"scene{i:03}.png", scene.astype(np.uint8))
        put(root / "DiscMasks" / f"scene{i:03}_mask.png", values)


@case
def palettes_that_differ(root):
    """Segment; three classes, by colour; 12 pairs, hold-out.

    Each mask was saved with a palette of its own, so an index means another colour from file to file.
    """
    for i in range(12):
        put(root / "images" / f"piece_{i:03}.jpg", photo(i))
        order = np.roll(np.arange(3), i // 2)  # the class of each index
        indexed = Image.fromarray(np.argsort(order).astype(np.uint8)[mask(i)])
        indexed.putpalette(COLORS[order].tobytes())
        put(root / "masks" / f"piece_{i:03}.png", indexed)


@case
def supervisely_project(root):
    """Refuse, and name Supervisely."""
    listed = [{"id": n, "title": name, "shape": "bitmap", "color": "#C8285A"} for n, name in enumerate(SHAPES, 1)]
    put(root / "meta.json", {"classes": listed, "tags": [], "projectType": "images"})
    for i in range(12):
        put(root / "ds1/img" / f"{i}.jpeg", photo(i))
        whole, file = Image.fromarray(mask(i) > 0), io.BytesIO()
        whole.crop(box := whole.getbbox()).save(file, "PNG")
        bitmap = {"data": base64.b64encode(zlib.compress(file.getvalue())).decode(), "origin": box[:2]}
        found = {"classTitle": shape(i), "geometryType": "bitmap", "bitmap": bitmap, "tags": []}
        put(root / "ds1/ann" / f"{i}.jpeg.json", {"size": {"height": SIDE, "width": SIDE}, "objects": [found]})


@case
def cvat_xml_tags(root):
    """Classify; box, disc (the tags); 12 photos, hold-out. The table beside it only lists the files."""
    lines = ["<annotations>", "<version>1.1</version>"]
    for i in range(12):
        put(root / "images" / f"{i}.jpg", photo(i))
        about = f'id="{i}" name="{i}.jpg" width="{SIDE}" height="{SIDE}"'
        lines.append(f'<image {about}><tag label="{shape(i)}" source="manual"></tag></image>')
    put(root / "annotations.xml", [*lines, "</annotations>"])
    put(root / "shapes.csv", [",images", *(f"{i},images/{i}.jpg" for i in range(12))])


@case
def boxes_with_stray_polygon(root):
    """Detect; thing; 40/4. 39 of the 40 training objects are boxes, and one was drawn as a polygon."""
    for split, i in each({"train": range(40), "valid": range(40, 44)}):
        put(root / split / "images" / f"{exported_name(i)}.jpg", photo(i))
        points = np.array(outline(i)) / SIDE
        low, high = points.min(0), points.max(0)
        numbers = points.ravel() if i in (0, 40) else [*(low + high) / 2, *(high - low)]
        put(root / split / "labels" / f"{exported_name(i)}.txt", ["0 " + " ".join(f"{n:.4f}" for n in numbers)])
    put(root / "data.yaml", ["train: ./train/images", "val: ./valid/images", "nc: 1", "names: [thing]"])


@case
def dicom_series(root):
    """Refuse, and say that the 12 .DCM files are DICOM, to be converted. The folders of one study are no classes."""

    def element(group, number, kind, value):
        value += b"\0" * (len(value) % 2)
        length = struct.pack("<HI", 0, len(value)) if kind == b"OW" else struct.pack("<H", len(value))
        return struct.pack("<HH", group, number) + kind + length + value

    syntax = element(2, 0x10, b"UI", b"1.2.840.10008.1.2.1")
    head = bytes(128) + b"DICM" + element(2, 0, b"UL", struct.pack("<I", len(syntax))) + syntax
    head += element(0x28, 2, b"US", b"\1\0") + element(0x28, 4, b"CS", b"MONOCHROME2 ")
    for number, value in {0x10: SIDE, 0x11: SIDE, 0x100: 16, 0x101: 12, 0x102: 11, 0x103: 0}.items():
        head += element(0x28, number, b"US", struct.pack("<H", value))
    for i in range(12):
        pixels = (photo(i)[..., 0].astype("<u2") * 16).tobytes()
        put(root / f"files/1.2.3.40/1.2.3.41/SLICE{i:02}.DCM", head + element(0x7FE0, 0x10, b"OW", pixels))
    put(root / "labels.csv", ["study_id,study_uid,finding", "1,1.2.3.40,1"])


@case
def anomaly_layout(root):
    """Refuse, and say that each train/ has only good parts: anomaly detection.

    Never a classifier of bolt and washer that trains on the 24 photos under test/.
    """
    for part, folder in enumerate([root / "bolt", root / "washer"]):
        for i in range(16):
            ground = np.random.default_rng(i).integers(40, 90, (SIDE, SIDE, 3), np.uint8) + 80 * part
            put(folder / ("train" if i < 12 else "test") / "good" / f"{i:03}.png", ground)
        for i in range(8 * part, 8 * part + 8):
            put(folder / "test" / shape(i) / f"{i // 2 % 4:03}.png", photo(i))
            put(folder / "ground_truth" / shape(i) / f"{i // 2 % 4:03}_mask.png", binary(i))


@case
def label_studio_json(root):
    """Classify; box, disc; 12 photos, hold-out."""
    tasks = []
    for i in range(12):
        put(root / "images" / f"{i:08x}-shot{i}.jpg", photo(i))
        result = {"type": "choices", "from_name": "choice", "to_name": "image", "value": {"choices": [shape(i)]}}
        image = f"/data/upload/1/{i:08x}-shot{i}.jpg"
        tasks.append({"id": i + 1, "annotations": [{"id": i + 1, "result": [result]}], "data": {"image": image}})
    put(root / "project-1-at-2025-01-01-00-00-0a1b2c3d.json", json.dumps(tasks).encode())


@case
def run_lengths_in_table(root):
    """Segment; background, 1, 2; 12 photos, hold-out."""
    rows = ["ImageId,ClassId,EncodedPixels"]
    for i in range(12):
        put(root / "train_images" / f"{i:09x}.jpg", photo(i))
        edges = np.flatnonzero(np.diff(mask(i).T.ravel() > 0, prepend=False, append=False)) + 1
        edges[1::2] -= edges[::2]
        rows.append(f"{i:09x}.jpg,{i % 2 + 1},{' '.join(map(str, edges))}")
    put(root / "train.csv", rows)


@case
def covered_object(root):
    """Segment; background, part, defect; 10 photos, hold-out. The defect is listed first, and keeps its pixels."""
    for i in range(10):
        put(root / f"images/{i}.jpg", photo(i))
        put(root / f"labels/{i}.txt", [f"1 {SMALL}", f"0 {LARGE}"])
    put(root / "data.yaml", ["names: {0: part, 1: defect}"])


@case
def yolo_with_path(root):
    """Segment; background, no, 010 (names stay text); 10/4. The 6 test photos and another.yaml stay out."""
    for split, i in each({"train": range(10), "val": range(10, 14), "test": range(14, 20)}):
        put(root / f"dataset/images/{split}/{i}.jpg", photo(i))
        put(root / f"dataset/labels/{split}/{i}.txt", [f"{i % 2} {LARGE}"])
    put(
        root / "data.yaml",
        ["path: dataset", "train: images/train", "val: images/val", "test: images/test", "names: [no, 010]"],
    )
    put(root / "another.yaml", ["train: elsewhere.txt", "names: [person, bicycle]"])


@case
def label_vectors(root):
    """Multi-label; four classes, by position; 20 photos, hold-out. Never the two classes 0 and 1."""
    rows = [{"file_name": f"{i}.jpg", "labels": [int(i % n == 0) for n in (2, 3, 4, 5)]} for i in range(20)]
    for i in range(20):
        put(root / f"{i}.jpg", photo(i))
    put(root / "metadata.jsonl", map(json.dumps, rows))


@case
def split_column(root):
    """Classify; box, disc; 12/4. The 4 test rows stay out: the column's values say what it is."""
    rows = [
        f"{i}.jpg,{shape(i)},{split}"
        for split, i in each({"train": range(12), "val": range(12, 16), "test": range(16, 20)})
    ]
    for i in range(20):
        put(root / f"images/{i}.jpg", photo(i))
    put(root / "labels.csv", ["file,label,data_split", *rows])


@case
def table_called_results(root):
    """Classify; box, disc (the table), not left and right; 16 photos, hold-out."""
    names = [f"{'left' if i < 8 else 'right'}/{i}.jpg" for i in range(16)]
    for i, name in enumerate(names):
        put(root / name, photo(i))
    put(root / "inspection_results.csv", ["file_name,label", *(f"{name},{shape(i)}" for i, name in enumerate(names))])


@case
def repeated_keys(root):
    """Classify; 0, 1; 24 photos, hold-out. In a WebDataset only neighbouring files make an example."""
    root.mkdir(parents=True)
    with tarfile.open(root / "train-0000.tar", "w") as tar:
        for i in sorted(range(24), key=lambda i: i % 2):
            Image.fromarray(photo(i)).save(file := io.BytesIO(), "JPEG")
            for ending, content in (("jpg", file.getvalue()), ("cls", b"%d" % (i % 2))):
                member = tarfile.TarInfo(f"{i // 2:03}.{ending}")
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))
