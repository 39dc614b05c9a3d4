"""Processor time and memory of opening class folders, a table of labels or a COCO file for training. Linux only.

    python benchmarks/label_scale.py SCRATCH folders|table|coco COUNT

COUNT is the photos, or the polygons: seven to a photo, of 24 points each, as in COCO. Photos are hard links.
"""

import json
import os
import re
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

from shuffleformer.config.settings import TrainConfig
from shuffleformer.training.data import open_dataset

CLASSES, PER_PHOTO, POINTS = 80, 7, 24


def write_photos(folder, count, shade):
    folder.mkdir(parents=True)
    for number in range(count):
        if number % 50_000:  # a file can have only so many links
            os.link(folder / f"{number - 1}.jpg", folder / f"{number}.jpg")
        else:
            Image.new("L", (640, 480), shade).save(folder / f"{number}.jpg")


def write_folders(root, split, count):
    for label in range(CLASSES):
        write_photos(root / split / f"class {label}", -(-count // CLASSES), 40 * len(split))


def write_table(root, split, count):
    write_photos(root / split, count, 40 * len(split))
    rows = (f"{number}.jpg,class {number % CLASSES}\n" for number in range(count))
    (root / f"{split}.csv").write_text("".join(["image,label\n", *rows]))


def write_coco(root, split, count):
    write_photos(root / split, photos := -(-count // PER_PHOTO), 40 * len(split))
    random = np.random.default_rng(0)
    with (root / f"{split}.json").open("w") as file:
        images = [{"id": i, "file_name": f"{i}.jpg", "width": 640, "height": 480} for i in range(photos)]
        categories = [{"id": i, "name": f"class {i}"} for i in range(CLASSES)]
        file.write(json.dumps({"images": images, "categories": categories})[:-1] + ', "annotations": [')
        for i in range(count):
            outline = random.uniform(0, 480, (1, 2 * POINTS)).round(2).tolist()
            annotation = {"id": i, "image_id": i // PER_PHOTO, "category_id": i % CLASSES, "segmentation": outline}
            file.write("," * bool(i) + json.dumps(annotation))
        file.write("]}")


def megabytes(key):
    return int(re.search(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1000


def main(scratch, kind, count):
    root = Path(scratch, f"{kind}-{count}")
    for split, size in () if root.exists() else (("train", int(count)), ("val", 100)):
        {"folders": write_folders, "table": write_table, "coco": write_coco}[kind](root, split, size)
    before, started = megabytes("VmRSS"), time.process_time()
    open_dataset(TrainConfig.of({"data": root})).fingerprint()
    seconds, growth = time.process_time() - started, megabytes("VmHWM") - before
    print(json.dumps({kind: int(count), "seconds": round(seconds, 2), "peak_growth_mb": round(growth)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
