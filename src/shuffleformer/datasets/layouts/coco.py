"""COCO's JSON, with boxes, polygons or run lengths: as COCO, CVAT, Roboflow and Label Studio write it."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from shuffleformer.datasets.layouts.outlines import Annotated, DocumentLayout, Outline, around_rotated, corners, sized
from shuffleformer.datasets.masks.shapes import class_name
from shuffleformer.datasets.tables.cells import malformed, read_json
from shuffleformer.errors import UserError


class Coco(DocumentLayout):
    name, title = "coco", "COCO JSON"
    expected = "Expected the photos, with a COCO file such as DATA/annotations/instances_train.json."
    suffix, marks = (
        ".json",
        (rb"\A\W*\{", rb'"images"\s*:\s*\[|"image_id"', rb'"categories"\s*:\s*\[\s*\{|"category_id"'),
    )

    def of_file(self, path: Path, split: str) -> Iterator[Annotated]:
        content = read_json(path)
        if any("segments_info" in annotation for annotation in content["annotations"][:1]):
            raise UserError(f"{path} is in COCO's panoptic format. Use its instances file, or masks of class numbers.")
        names, of_image = _names(content), {_id(image["id"]): list[Any]() for image in content["images"]}
        self.listed += names.values()
        if len(of_image) < len(content["images"]):
            repeated = Counter(_id(image["id"]) for image in content["images"]).most_common(1)[0][0]
            raise ValueError(f"several of its images have the id {repeated}")
        orphans: list[Any] = []
        for annotation in content["annotations"]:
            of_image.get(_id(annotation["image_id"]), orphans).append(annotation)
        named = (f"one of image {annotation['image_id']} in {path.name}" for annotation in orphans)
        self.ledger.leave("outline", "annotations of images that are not listed", named, were_examples=True)
        for image in content["images"]:
            if found := self.find(image["file_name"], path, split):
                size = int(image.get("width") or 0), int(image.get("height") or 0)
                with malformed(place := f"'{image['file_name']}' in {path}"):
                    outlines = [_outline(annotation, names) for annotation in of_image[_id(image["id"])]]
                yield Annotated(found, place, size if all(size) else None, outlines)


def _id(value: Any) -> str:
    """Programs write 3, 3.0 and "3" for the same."""
    return str(value).removesuffix(".0")


def _names(content: Any) -> dict[str, str]:
    """By id. Roboflow lists the project as a category too."""
    used = set(map(_id, {annotation["category_id"] for annotation in content["annotations"]}))
    parents = {one.get("supercategory") for one in content["categories"] if one.get("supercategory") != one["name"]}
    return {
        _id(category["id"]): class_name(category["name"])
        for category in sorted(content["categories"], key=lambda category: category["id"])
        if _id(category["id"]) in used or category["name"] not in parents
    }


def _outline(annotation: Any, names: dict[str, str]) -> Outline:
    if (name := names.get(_id(annotation["category_id"]))) is None:
        raise ValueError(f"the category {annotation['category_id']} is not listed")
    box, shape, is_rectangle = annotation.get("bbox") or None, annotation.get("segmentation") or None, False
    if box:
        box = around_rotated(sized(*map(float, box)), float((annotation.get("attributes") or {}).get("rotation", 0)))
    if isinstance(shape, dict):
        shape = {"size": shape["size"], "counts": shape["counts"]}
    elif shape:
        shape = shape if isinstance(shape[0], list) else [shape]
        # Converters of boxes repeat them as polygons.
        is_rectangle = box is not None and len(shape[0]) == 8 and sorted(shape[0]) == sorted(corners(box))
    return Outline(name, box, shape, None, is_rectangle, bool(int(annotation.get("iscrowd") or 0)))
