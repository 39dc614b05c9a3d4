"""CVAT's own XML for images, version 1.1: boxes, polygons, ellipses, masks and tags."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from shuffleformer.datasets.alignment import Size
from shuffleformer.datasets.boxes import Boxes
from shuffleformer.datasets.dataset import Split
from shuffleformer.datasets.images import ImageFiles
from shuffleformer.datasets.layouts.outlines import Annotated, DocumentLayout, Outline, around_rotated, ellipse
from shuffleformer.datasets.masks.shapes import class_name
from shuffleformer.datasets.masks.targets import Masks
from shuffleformer.datasets.scanning.names import split_named
from shuffleformer.datasets.tables.cells import malformed, read_xml
from shuffleformer.datasets.targets import ClassIds, LabelSets, Targets, from_labels
from shuffleformer.errors import UserError
from shuffleformer.images.decoding import MAX_PIXELS


class Cvat(DocumentLayout):
    name, title, gives = "cvat", "CVAT's XML", (Masks, Boxes, ClassIds, LabelSets)
    expected = "Expected the photos, with the annotations.xml of the export 'CVAT for images 1.1'."
    suffix, marks = ".xml", (rb"<annotations>\s*<version>",)

    def of_file(self, path: Path, split: str) -> Iterator[Annotated]:
        if (content := read_xml(path)).find("track") is not None:
            raise UserError(f"{path} holds the tracks of a video. Export them as 'CVAT for images 1.1'.")
        has_only_tags = {shape.tag for shape in content.iterfind("image/*")} == {"tag"}
        self._tags = self.options.targets in (ClassIds, LabelSets) if self.options.targets else has_only_tags
        for label in content.iterfind("meta/*/labels/label"):
            if label.findtext("type") not in ("tag", "skeleton", "points", "polyline"):
                self.listed.append(class_name(label.findtext("name")))
        for image in content.iterfind("image"):
            with malformed(place := f"'{image.get('name')}' in {path}"):
                subset, size = image.get("subset", ""), (int(image.attrib["width"]), int(image.attrib["height"]))
                outlines = [_outline(shape, size) for shape in image if (shape.tag == "tag") == self._tags]
            self.ledger.leave("outline", "shapes" if self._tags else "tags", [place] * (len(image) - len(outlines)))
            if found := self.find(f"{subset}/{image.attrib['name']}", path, split):  # each subset has a folder
                yield Annotated(found, place, size, outlines, split_named(subset))

    def kind_of(self, outlines: list[Outline]) -> type[Targets]:
        return ClassIds if self._tags else super().kind_of(outlines)

    def examples(self, items: list[Annotated], names: list[str]) -> Split:
        if not self._tags:
            return super().examples(items, names)
        tags = {item.image: {tag.name for tag in item.outlines} for item in items}
        if not any(tags.values()):
            raise UserError(f"{items[0].place} and the images after it have no tags.")
        several = self.options.targets is LabelSets or any(len(own) > 1 for own in tags.values())
        tags = {image: own for image, own in tags.items() if own or several}
        return Split(ImageFiles(self.root, tags), from_labels(list(tags.values()), several))


def _outline(shape: Element, size: Size) -> Outline:
    def numbers(*keys: str) -> list[float]:
        return [float(shape.attrib[key]) for key in keys]

    marks = {one.get("name", "").replace("_", "") for one in shape.iterfind("attribute") if one.text in ("true", "1")}
    outline = Outline(class_name(shape.attrib["label"]), crowd="iscrowd" in marks, difficult="difficult" in marks)
    outline, degrees = outline._replace(group=int(shape.get("group_id", 0)) or None), float(shape.get("rotation", 0))
    if shape.tag == "box":
        return outline._replace(box=around_rotated(numbers("xtl", "ytl", "xbr", "ybr"), degrees))
    if shape.tag == "polygon":
        return outline._replace(shape=[list(map(float, shape.attrib["points"].replace(";", ",").split(",")))])
    if shape.tag == "ellipse":
        x, y, across, down = numbers("cx", "cy", "rx", "ry")
        return outline._replace(shape=[ellipse(x, y, across, down, degrees)])
    if shape.tag == "mask":
        left, top, width, height = map(int, numbers("left", "top", "width", "height"))
        counts = list(map(int, shape.attrib["rle"].split(",")))
        if sum(counts) != width * height or max(width * height, size[0] * size[1]) > MAX_PIXELS:
            raise ValueError("the run lengths of a mask do not fill its box")
        # Its runs go along the rows of its box, and COCO's down the columns of the image.
        rows, columns = np.nonzero(np.repeat(np.arange(len(counts)) % 2, counts).reshape(height, width))
        canvas = np.zeros(size, bool)
        canvas[columns + left, rows + top] = True
        edges = np.flatnonzero(np.diff(canvas.ravel(), prepend=False))
        counts = np.diff(edges, prepend=0, append=canvas.size).tolist()
        return outline._replace(shape={"size": list(size[::-1]), "counts": counts})
    return outline
