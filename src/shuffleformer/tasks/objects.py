"""Predicted objects, as the rows of a table and as a COCO file.

A prediction's `objects` each have a `label`, a `score` and a `box` of left, top, right and bottom in the upright image.
One that was found in a mask also has its `area` in pixels, and a `polygon` of [x, y] points.
"""

import json
import shutil
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from typing import IO, Any

import numpy as np

from shuffleformer.tasks.inference import Prediction

COLUMNS = ("label", "score", "left", "top", "right", "bottom", "area")


def object_rows(prediction: Prediction) -> Iterator[list[object]]:
    for one in prediction["objects"]:
        yield [one["label"], one["score"], *map(_short, (*one["box"], _area(one)))]


def objects_in_words(prediction: Prediction) -> str:
    counts = Counter(one["label"] for one in prediction.get("objects", ()))
    return ", ".join(f"{label} ×{count}" for label, count in counts.most_common()) or "no objects"


def _area(one: dict[str, Any]) -> float:
    left, top, right, bottom = one["box"]
    return one.get("area", (right - left) * (bottom - top))


def _short(pixels: float) -> Decimal:
    """A number to a table, which would quote the text of a negative one."""
    return Decimal(f"{pixels:.2f}".rstrip("0").removesuffix("."))


class CocoFile:
    """Written as the images come, into `file`. The annotations wait in `spare` until the last one has.

    CVAT takes the category 0 for none, and needs `segmentation` and `iscrowd` even for a box.
    """

    def __init__(self, file: IO[bytes], spare: IO[bytes], classes: list[str]) -> None:
        self._file, self._spare, self._images, self._annotations = file, spare, 0, 0
        self._ids = {name: number for number, name in enumerate(classes, 1)}
        categories = [{"id": number, "name": name, "supercategory": ""} for name, number in self._ids.items()]
        file.write(f'{{"info": {{}}, "licenses": [], "categories": {json.dumps(categories)},\n"images": ['.encode())

    def add(self, name: str, size: tuple[int, int], prediction: Prediction) -> None:
        self._images += 1
        _append(self._file, {"id": self._images, "file_name": name, "width": size[0], "height": size[1]})
        for one in prediction["objects"]:
            self._annotations += 1
            _append(self._spare, {"id": self._annotations, "image_id": self._images} | self._annotation(one))

    def _annotation(self, one: dict[str, Any]) -> dict[str, Any]:
        left, top, right, bottom = one["box"]
        points = np.ravel(one.get("polygon", [])).tolist()
        return {
            "category_id": self._ids[one["label"]],
            "segmentation": [points] if len(points) >= 6 else [],
            "bbox": [round(value, 2) for value in (left, top, right - left, bottom - top)],
            "area": round(_area(one), 2),
            "iscrowd": 0,
            "score": one["score"],
        }

    def finish(self) -> None:
        self._file.write(b'],\n"annotations": [')
        self._spare.seek(0)
        shutil.copyfileobj(self._spare, self._file)
        self._file.write(b"]}\n")


def _append(file: IO[bytes], entry: dict[str, Any]) -> None:
    file.write(b"," * (entry["id"] > 1) + b"\n" + json.dumps(entry).encode())
