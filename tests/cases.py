"""Tiny data sets in the layouts that people really have.

Every picture is a drawn disc or box of 48 px. Each case's docstring states the right result. "Hold-out" means that
the data has no validation split, so the product chooses one.
"""

import hashlib
import io
import json
import struct
import unicodedata
from importlib.util import find_spec

import numpy as np
from PIL import Image, ImageDraw

from shuffleformer.config.settings import TrainConfig
from shuffleformer.store.spec import ModelSpec
from shuffleformer.training.data import open_dataset

SIDE = 48
SHAPES = ["box", "disc"]  # picture i shows SHAPES[i % 2], and its mask has the value i % 2 + 1
NAMES = ["background", *SHAPES]
COLORS = np.array([(0, 0, 0), (200, 40, 90), (30, 160, 220)], np.uint8)
TWO = {"train": range(12), "val": range(12, 16)}
THREE = {"train": range(12), "valid": range(12, 16), "test": range(16, 20)}
CASES = {}


def read(root, **settings):
    return open_dataset(TrainConfig.of({"data": root} | settings))


def summary(found):
    """With the sizes of train and val as the data has them, before any photos were held out."""
    given = 0 if found.held_out else len(found.val)
    return found.task, found.classes, len(found.train) + len(found.val) - given, given


def model_of(found):
    """As a run on that data would store it."""
    kept = {name: getattr(found, name) for name in ("task", "classes", "held_out", "photos", "pixels")}
    return ModelSpec(architecture="any", preprocessing={}, masks=found.masks or {}, **kept)


def case(function):
    CASES[function.__name__] = function
    return function


def shape(i):
    return SHAPES[i % 2]


def outline(i):
    """A polygon in the upper left, so that a turned mask misses it."""
    x, y = np.random.default_rng(i).integers(11, 17, 2)
    corners = 16 if i % 2 else 4
    angles = np.pi / 4 + np.arange(corners) * 2 * np.pi / corners
    return [(round(float(x + 10 * np.cos(a)), 1), round(float(y + 10 * np.sin(a)), 1)) for a in angles]


def mask(i, values=(0, 1, 2)):
    canvas = Image.new("L", (SIDE, SIDE))
    ImageDraw.Draw(canvas).polygon(outline(i), fill=i % 2 + 1)
    return np.array(values, np.uint8)[np.asarray(canvas)]


def binary(i):
    return mask(i, (0, 255, 255))


def photo(i):
    return mask(i, [(40, 60, 40), (210, 120, 60), (90, 140, 215)]) + np.random.default_rng(i).integers(
        0, 30, (SIDE, SIDE, 3), np.uint8
    )


def paletted(values):
    image = Image.fromarray(values)
    image.putpalette(COLORS.tobytes() + bytes(3 * 252) + b"\xe0\xe0\xc0")
    return image


def put(path, content, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        content = Image.fromarray(content)
    if isinstance(content, Image.Image):
        content.save(path, **options)
    elif isinstance(content, bytes):
        path.write_bytes(content)
    else:
        text = json.dumps(content) if isinstance(content, dict) else "".join(f"{line}\n" for line in content)
        path.write_text(text, encoding="utf-8")


def each(splits):
    return [(split, i) for split, numbers in splits.items() for i in numbers]


def pairs(root, make_mask, suffix=".png"):
    for split, i in each(TWO):
        put(root / "images" / split / f"{i}.jpg", photo(i))
        put(root / "masks" / split / f"{i}{suffix}", make_mask(i))


def exported_name(i):
    return f"shot{i}_jpg.rf.{hashlib.md5(bytes([i])).hexdigest()}"


def tiff(values, extra_sample=0):
    """An uncompressed TIFF of three or more 8- or 16-bit bands, which Pillow cannot write."""
    height, width, bands = values.shape
    pixels = values.astype(values.dtype.newbyteorder("<")).tobytes()
    tags = {256: [width], 257: [height], 258: [8 * values.itemsize] * bands, 259: [1], 262: [2], 273: [8]}
    tags |= {277: [bands], 278: [height], 279: [len(pixels)]} | (
        {338: [extra_sample] * (bands - 3)} if bands > 3 else {}
    )
    body, entries = pixels, b""
    for tag, numbers in tags.items():
        field = struct.pack(f"<{len(numbers)}H", *numbers)
        if len(field) > 4:
            body, field = body + field, struct.pack("<I", 8 + len(body))
        entries += struct.pack("<HHI", tag, 3, len(numbers)) + field.ljust(4, b"\0")
    return b"II*\0" + struct.pack("<I", 8 + len(body)) + body + struct.pack("<H", len(tags)) + entries + bytes(4)


# Exports of labelling tools


@case
def roboflow_folders(root):
    """Classify; box, disc; train 12, val 4, test 4."""
    for split, i in each(THREE):
        put(root / split / shape(i) / f"{exported_name(i)}.jpg", photo(i))
    put(root / "README.roboflow.txt", ["An export."])


@case
def roboflow_masks(root):
    """Segment; background, box, disc (from _classes.csv); train 12, val 4, test 4."""
    for split, i in each(THREE):
        put(root / split / f"{exported_name(i)}.jpg", photo(i))
        put(root / split / f"{exported_name(i)}_mask.png", mask(i))
        put(root / split / "_classes.csv", ["Pixel Value, Class", *(f"{n}, {name}" for n, name in enumerate(NAMES))])


@case
def roboflow_csv(root):
    """Classify; box, disc (one-hot columns of _classes.csv); train 12, val 4, test 4."""
    for split, numbers in THREE.items():
        for i in numbers:
            put(root / split / f"{exported_name(i)}.jpg", photo(i))
        rows = [f"{exported_name(i)}.jpg, {1 - i % 2}, {i % 2}" for i in numbers]
        put(root / split / "_classes.csv", ["filename, box, disc", *rows])


@case
def pascal_voc(root):
    """Segment; values 0, 1, 2, with 255 ignored; train 12, val 4 (ImageSets). 4 photos have no mask."""
    for i in range(20):
        put(root / "JPEGImages" / f"{i}.jpg", photo(i))
        put(root / "Annotations" / f"{i}.xml", [f"<annotation><filename>{i}.jpg</filename></annotation>"])
    for split, i in each(TWO):
        values = mask(i)
        values[values != np.roll(values, 1, 1)] = 255
        put(root / "SegmentationClass" / f"{i}.png", paletted(values))
        put(root / "SegmentationObject" / f"{i}.png", paletted(mask(i, (0, 1, 1))))
        put(root / "ImageSets/Segmentation" / f"{split}.txt", TWO[split])


@case
def labelme_json(root):
    """Segment; background, box, disc (polygons in a JSON file beside each photo); 12 photos, hold-out."""
    for i in range(12):
        put(root / f"{i}.jpg", photo(i))
        polygon = {"label": shape(i), "points": outline(i), "group_id": None, "shape_type": "polygon", "flags": {}}
        about = {"imagePath": f"{i}.jpg", "imageData": None, "imageHeight": SIDE, "imageWidth": SIDE}
        put(root / f"{i}.json", {"version": "5.4.1", "flags": {}, "shapes": [polygon]} | about)


@case
def coco_json(root):
    """Segment; background, box, disc (category ids 1 and 3); train 12, val 4."""
    for split, numbers in TWO.items():
        for i in numbers:
            put(root / f"{split}2017" / f"{i}.jpg", photo(i))
        content = {
            "images": [{"id": i, "file_name": f"{i}.jpg", "width": SIDE, "height": SIDE} for i in numbers],
            "categories": [{"id": 1, "name": "box"}, {"id": 3, "name": "disc"}],
            "annotations": [
                {"id": i, "image_id": i, "category_id": 1 + i % 2 * 2, "iscrowd": 0}
                | {"segmentation": [np.ravel(outline(i)).tolist()]}
                for i in numbers
            ],
        }
        put(root / "annotations" / f"instances_{split}2017.json", content)


@case
def yolo_polygons(root):
    """Segment; background, box, disc (data.yaml); train 12, val 4, test 4."""
    for split, i in each(THREE):
        put(root / split / "images" / f"{i}.jpg", photo(i))
        points = " ".join(f"{value / SIDE:.4f}" for value in np.ravel(outline(i)))
        put(root / split / "labels" / f"{i}.txt", [f"{i % 2} {points}"])
    put(root / "data.yaml", ["train: ../train/images", "val: ../valid/images", "nc: 2", "names: [box, disc]"])


# Well-known datasets, as they unpack


@case
def images_and_labels(root):
    """Segment; values 0, 1, 2 (SPLIT/images with SPLIT/labels); train 12, val 4."""
    for split, i in each(TWO):
        put(root / split / "images" / f"{i}.png", photo(i))
        put(root / split / "labels" / f"{i}.png", mask(i))


@case
def imgs_and_masks(root):
    """Segment; background and foreground (imgs/N.jpg with masks/N_mask.gif); 12 pairs, hold-out."""
    for i in range(12):
        put(root / "imgs" / f"{i}.jpg", photo(i))
        put(root / "masks" / f"{i}_mask.gif", binary(i))


@case
def cityscapes(root):
    """Segment; road, person, car (label ids 7, 24, 26, which are train ids 0, 11, 13); train 12, val 4."""
    for split, i in each(TWO):
        stem = f"{split}/town/town_000000_{i:06}"
        put(root / f"leftImg8bit/{stem}_leftImg8bit.png", photo(i))
        put(root / f"gtFine/{stem}_gtFine_labelIds.png", mask(i, (7, 24, 26)))
        put(root / f"gtFine/{stem}_gtFine_color.png", mask(i, COLORS))
        put(root / f"gtFine/{stem}_gtFine_instanceIds.png", np.array([7, 24000, 26000], np.uint16)[mask(i)])


@case
def masks_in_class_folders(root):
    """Classify; box, disc; 12 photos, hold-out. The 12 *_mask.png files are not photos (or: segment with them)."""
    for i in range(12):
        put(root / shape(i) / f"{shape(i)} ({i}).png", photo(i))
        put(root / shape(i) / f"{shape(i)} ({i})_mask.png", binary(i))


@case
def kaggle_doubled(root):
    """Classify; box, disc; 12 in seg_train (hold-out), test 4. seg_pred has 4 unlabelled photos."""
    for split, i in each({"seg_train": range(12), "seg_test": range(12, 16)}):
        put(root / split / split / shape(i) / f"{i}.jpg", photo(i))
    for i in range(16, 20):
        put(root / "seg_pred/seg_pred" / f"{i}.jpg", photo(i))


@case
def kaggle_csv(root):
    """Classify; 0, 1 (train.csv); 12 photos, hold-out. test_images has 4 unlabelled photos."""
    for i in range(16):
        put(root / ("train_images" if i < 12 else "test_images") / f"{i}.jpg", photo(i))
    put(root / "train.csv", ["image_id,label", *(f"{i}.jpg,{i % 2}" for i in range(12))])
    put(root / "sample_submission.csv", ["image_id,label", *(f"{i}.jpg,0" for i in range(12, 16))])


@case
def tiny_imagenet(root):
    """Classify; n00000000, n00000001 (box, disc in words.txt); train 12, val 4 (val_annotations.txt)."""
    for i in range(12):
        put(root / f"train/n{i % 2:08}/images/n{i % 2:08}_{i}.JPEG", photo(i))
    for split, i in each({"val": range(12, 16), "test": range(16, 20)}):
        put(root / split / "images" / f"{split}_{i}.JPEG", photo(i))
    put(root / "val/val_annotations.txt", [f"val_{i}.JPEG\tn{i % 2:08}\t0\t0\t47\t47" for i in range(12, 16)])
    put(root / "wnids.txt", ["n00000000", "n00000001"])
    put(root / "words.txt", ["n00000000\tbox", "n00000001\tdisc"])


@case
def hub_metadata(root):
    """Classify; box, disc (metadata.csv in each split); train 12, val 4."""
    for split, numbers in {"train": range(12), "validation": range(12, 16)}.items():
        for i in numbers:
            put(root / split / f"{i}.jpg", photo(i))
        put(root / split / "metadata.csv", ["file_name,label", *(f"{i}.jpg,{shape(i)}" for i in numbers)])


@case
def hub_parquet(root):
    """Classify; box, disc (names in the schema's metadata); train 12, val 4."""
    import pyarrow.parquet

    features = {"image": {"_type": "Image"}, "label": {"names": SHAPES, "_type": "ClassLabel"}}
    for split, numbers in {"train": range(12), "validation": range(12, 16)}.items():
        rows = []
        for i in numbers:
            Image.fromarray(photo(i)).save(file := io.BytesIO(), "JPEG")
            rows.append({"image": {"bytes": file.getvalue(), "path": f"{i}.jpg"}, "label": i % 2})
        table = pyarrow.Table.from_pylist(rows, metadata={"huggingface": json.dumps({"info": {"features": features}})})
        (root / "data").mkdir(parents=True, exist_ok=True)
        pyarrow.parquet.write_table(table, root / f"data/{split}-00000-of-00001.parquet")


# Masks, in the product's own layout


@case
def masks_jpeg(root):
    """Segment; background and foreground (0/255 saved as JPEG); train 12, val 4."""
    pairs(root, binary, ".jpg")


@case
def masks_soft_edges(root):
    """Segment; background and foreground (0/255 with anti-aliased edges, cut at 128); train 12, val 4."""
    pairs(root, lambda i: Image.fromarray(binary(i)).resize((67, 67)).resize((SIDE, SIDE), Image.Resampling.BILINEAR))


@case
def masks_grey_levels(root):
    """Segment; three classes from the greys 0, 128 and 255, none ignored; train 12, val 4."""
    pairs(root, lambda i: mask(i, (0, 128, 255)))


@case
def masks_rgb(root):
    """Segment; background, box, disc (colours in labelmap.txt); train 12, val 4."""
    pairs(root, lambda i: mask(i, COLORS))
    rows = [f"{name}:{r},{g},{b}::" for name, (r, g, b) in zip(NAMES, COLORS, strict=True)]
    put(root / "labelmap.txt", ["# label:color_rgb:parts:actions", *rows])


def turned_photos(root, orientation, turn, masks_as_stored):
    exif = Image.Exif()
    exif[0x0112] = orientation
    for split, i in each(TWO):
        image, values = photo(i)[:36], mask(i)[:36]
        put(root / "images" / split / f"{i}.jpg", np.rot90(image, turn), exif=exif)
        put(root / "masks" / split / f"{i}.png", np.rot90(values, turn) if masks_as_stored else values)


@case
def exif_upright_masks(root):
    """Segment; values 0, 1, 2; train 12, val 4. Photos have orientation 6, and the masks fit them upright."""
    turned_photos(root, 6, 1, masks_as_stored=False)


@case
def exif_stored_masks(root):
    """Segment; values 0, 1, 2; train 12, val 4. Orientation 6, masks fit the stored pixels: turn them, or say so."""
    turned_photos(root, 6, 1, masks_as_stored=True)


@case
def exif_half_turn(root):
    """Segment; values 0, 1, 2; train 12, val 4. Orientation 3, masks fit the stored pixels. Sizes agree, so warn."""
    turned_photos(root, 3, 2, masks_as_stored=True)


# Image files


@case
def tiff_stacks(root):
    """Segment; values 0, 1, 2; train 12, val 4 pages, in 3 and 1 files."""
    for split, first in (("train", 0), ("train", 4), ("train", 8), ("val", 12)):
        for folder, draw in (("images", photo), ("masks", mask)):
            pages = [Image.fromarray(draw(i)).convert("L") for i in range(first, first + 4)]
            put(root / folder / split / f"{first}.tif", pages[0], save_all=True, append_images=pages[1:])


@case
def tiff_low_range(root):
    """Classify; box, disc; train 12, val 4. 16-bit files with 8-bit values must not become black."""
    for split, i in each(TWO):
        put(root / split / shape(i) / f"{i}.tif", photo(i)[..., 0].astype(np.uint16))


@case
def tiff_infrared_as_alpha(root):
    """Classify; box, disc; train 12, val 4. The fourth band is infrared but tagged as alpha."""
    for split, i in each(TWO):
        put(root / split / shape(i) / f"{i}.tif", tiff(np.dstack([photo(i), mask(i, (150, 20, 20))]), extra_sample=2))


@case
def tiff_thirteen_bands(root):
    """Classify; box, disc; train 12, val 4. Or refuse, saying that the files have 13 bands."""
    for split, i in each(TWO):
        put(root / split / shape(i) / f"{i}.tif", tiff(np.tile(photo(i), 5)[..., :13].astype(np.uint16) * 40))


@case
def phone_formats(root):
    """Classify; box, disc; train 12, val 4, none skipped. AVIF, HEIC and files with wrong suffixes."""
    kinds = [("avif", "AVIF"), ("HEIC", "JPEG"), ("jpg", "AVIF"), ("jpg", "WEBP")]
    if find_spec("pillow_heif"):
        import pillow_heif

        pillow_heif.register_heif_opener()
        kinds += [("HEIC", "HEIF"), ("jpg", "HEIF")]
    for split, i in each(TWO):
        suffix, kind = kinds[i // 2 % len(kinds)]
        put(root / split / shape(i) / f"IMG_{i}.{suffix}", photo(i), format=kind)


# Names and copies


@case
def duplicates(root):
    """Classify; box, disc; train 12, val 4, with a warning: all 4 are copies of training files."""
    for i in range(12):
        put(root / "train" / shape(i) / f"{i}.jpg", photo(i))
    for i in range(4):
        put(root / "val" / shape(i + (i == 3)) / f"other{i}.jpg", photo(i))


@case
def accents_in_classes(root):
    """Classify; boîte, 원 (two classes, though train is NFD and val NFC); train 12, val 4."""
    for split, i in each(TWO):
        name = unicodedata.normalize("NFD" if split == "train" else "NFC", ["boîte", "원"][i % 2])
        put(root / split / name / f"{i}.jpg", photo(i))


@case
def accents_in_pairs(root):
    """Segment; values 0, 1, 2; train 12, val 4. Photos are named in NFD and masks in NFC."""
    for split, i in each(TWO):
        put(root / "images" / split / unicodedata.normalize("NFD", f"é원{i}.jpg"), photo(i))
        put(root / "masks" / split / unicodedata.normalize("NFC", f"é원{i}.png"), mask(i))
