"""LabelMe's JSON file for each image, which AnyLabeling writes too."""

import base64
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image, ImageDraw

from shuffleformer.datasets.alignment import Size
from shuffleformer.datasets.images import ImageFiles, Images
from shuffleformer.datasets.layouts.outlines import Annotated, Outline, OutlineLayout, bounds
from shuffleformer.datasets.masks.shapes import class_name, outline_area
from shuffleformer.datasets.masks.targets import Patch
from shuffleformer.datasets.options import Options
from shuffleformer.datasets.scanning.folder import Folder
from shuffleformer.datasets.scanning.names import UNSPLIT
from shuffleformer.datasets.scanning.split_folders import folders_by_split
from shuffleformer.datasets.tables.cells import holds, malformed, read_json
from shuffleformer.images.masks import MaskRules
from shuffleformer.images.sources import Embedded

LINE_WIDTH, POINT_RADIUS = 10, 5  # as LabelMe's converter draws them
_POINTS = {"polygon": 3, "oriented_rectangle": 4, "rotation": 4, "rectangle": 2, "circle": 2, "mask": 2}
_POINTS |= {"line": 2, "linestrip": 2, "point": 1, "points": 1}


@dataclass(frozen=True)
class _ImageInJson(Embedded):
    path: str

    def __str__(self) -> str:
        return self.path

    def content(self) -> bytes:
        return base64.b64decode(read_json(Path(self.path))["imageData"])


class _ImageFinder(ImageFiles):
    """Where an image's own file is gone, the JSON file stands for the copy in it."""

    __iter__ = Images.__iter__

    def __getitem__(self, index: Any) -> Any:
        path = super().__getitem__(index)
        return _ImageInJson(path) if path.lower().endswith(".json") else path


def _outline(shape: dict[str, Any], size: Size) -> Outline:
    kind, name = shape.get("shape_type") or "polygon", class_name(shape["label"])
    if kind not in _POINTS:
        raise ValueError(f"it has a shape of the unknown type '{kind}'")
    if len(points := [(float(x), float(y)) for x, y in shape["points"]]) < _POINTS[kind]:
        return Outline(name)
    area, box = outline_area(flat := [value for point in points for value in point], *size), bounds(flat)
    if kind in ("rectangle", "mask"):
        area = (box[2] - box[0]) * (box[3] - box[1])
        box = (*box[:2], box[2] + 1, box[3] + 1) if kind == "mask" else box  # whose corners are pixels
    elif kind == "circle":
        (x, y), radius = points[0], math.dist(*points[:2])
        area, box = math.pi * radius**2, (x - radius, y - radius, x + radius, y + radius)
    elif kind.startswith(("line", "point")):
        area = LINE_WIDTH * (LINE_WIDTH + sum(map(math.dist, points, points[1:])))
    drawn = kind, points, base64.b64decode(shape["mask"]) if kind == "mask" else None
    return Outline(name, box, drawn, area, kind == "rectangle", group=shape.get("group_id"))


def _paint(shape: Any, width: int, height: int) -> Patch:
    kind, points, png = shape
    stored = Image.fromarray(MaskRules().read_values(png) > 0) if kind == "mask" else None
    reach = LINE_WIDTH + (max(stored.size) if stored else math.dist(*points[:2]) if kind == "circle" else 0)
    box = np.clip([np.min(points, 0) - reach, np.max(points, 0) + reach], 0, (width, height)).astype(int)
    left, top, right, bottom = box.ravel().tolist()
    # Pillow's rounding depends on x, so only y is moved.
    canvas, corner = Image.new("1", (right, bottom - top)), (round(points[0][0]), round(points[0][1]) - top)
    draw, points = ImageDraw.Draw(canvas), [(x, y - top) for x, y in points]
    if stored:
        canvas.paste(stored, corner)
    elif kind == "rectangle":
        draw.rectangle([*np.min(points, 0), *np.max(points, 0)], 1)
    elif kind == "circle":
        draw.circle(points[0], math.dist(*points[:2]), 1)
    elif kind.startswith("point"):
        for point in points:
            draw.circle(point, POINT_RADIUS, 1)
    elif kind.startswith("line"):
        draw.line(points, 1, LINE_WIDTH, "curve")
    else:
        draw.polygon(points, 1, 1)
    return Patch(left, top, np.asarray(canvas.crop((left, 0, *canvas.size))))


class LabelMe(OutlineLayout):
    name, title, takes, sidecar = "labelme", "LabelMe JSON", ("folder",), ".json"
    expected = "Expected DATA/NAME.jpg with DATA/NAME.json."
    paint, image_files = staticmethod(_paint), _ImageFinder

    @classmethod
    def detect(cls, folder: Folder, options: Options) -> Self | str:
        if not options.labels and folder.only_wraps(".json") and not any(folder.files(".json")):
            return "has its data in a subfolder"
        top = Folder(options.labels) if options.labels else folder
        if not any(holds(path, b'"shapes"', b'"points"') for path in top.first_files(".json")):
            return "has no JSON files with shapes"
        return cls(folder, options, {UNSPLIT: [top]} if options.labels else folders_by_split(folder))

    def annotated(self, part: str) -> Iterator[Annotated]:
        for path in (path for place in self.parts[part] for path in place.all_files(".json")):
            if not isinstance(content := read_json(path), dict) or not content.keys() >= {"shapes", "imagePath"}:
                continue
            if not (image := self._image(path, content, part)):
                self.ledger.leave("file", "JSON files whose photo was not found", [path], were_examples=True)
                continue
            self.ledger.use(path)
            with malformed(path):
                width, height = int(content.get("imageWidth") or 0), int(content.get("imageHeight") or 0)
                size = (width, height) if width and height else self.size_of(image)
                outlines = [_outline(shape, size) for shape in content["shapes"]] if size else []
            yield Annotated(image, str(path), size, outlines)

    def _image(self, path: Path, content: dict[str, Any], split: str) -> str | None:
        """As LabelMe finds it, from the JSON file's place. Files that are renamed together leave imagePath behind."""
        stated = str(content["imagePath"]).replace("\\", "/")
        own = f"{path.stem}.{stated.rpartition('.')[2]}"
        for name in (stated, own) if "/" in stated else (own, stated):
            if os.path.isfile(place := os.path.normpath(path.parent / name)):
                return place
        found = [self.index.paths[i] for i in self.index.matches(stated, path.parent, split)]
        if beside := [image for image in found if Path(image).parent == path.parent]:  # with another extension
            return beside[0]
        if content.get("imageData"):
            return str(path)
        # JSON files that were all moved into a folder of their own.
        is_moved = len(found) == 1 and not Path(found[0]).with_suffix(".json").exists()
        return found[0] if is_moved and path.parent not in self._image_folders else None

    @cached_property
    def _image_folders(self) -> set[Path]:
        return set(map(Path, set(map(os.path.dirname, self.index.paths))))
