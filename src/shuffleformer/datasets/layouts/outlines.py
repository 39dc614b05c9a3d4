"""What the formats of boxes and outlines share: each lists its objects, and here they become boxes or masks."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from shuffleformer.console import say
from shuffleformer.datasets.alignment import Size, header_of, turn_boxes, turns_for
from shuffleformer.datasets.boxes import OBJECT, Boxes
from shuffleformer.datasets.dataset import Split
from shuffleformer.datasets.images import ImageFiles
from shuffleformer.datasets.layouts.base import Layout, NamedSplits
from shuffleformer.datasets.masks.shapes import UNDERMOST, class_name, outline_area, paint_outlines, run_area
from shuffleformer.datasets.masks.targets import BACKGROUND, Drawing, DrawnMasks, Masks, Shape
from shuffleformer.datasets.options import Options
from shuffleformer.datasets.scanning.folder import Folder, are_many
from shuffleformer.datasets.scanning.names import UNSPLIT, by_split
from shuffleformer.datasets.tables.cells import holds, malformed
from shuffleformer.datasets.targets import Targets
from shuffleformer.errors import UserError, some_of
from shuffleformer.images.listing import natural_order
from shuffleformer.images.masks import IGNORE

IGNORED = "__ignore__"  # LabelMe's name for an area that is not to count


class Outline(NamedTuple):
    """An object, in pixels. One with neither a box nor a shape is a point, a line or a slip of the mouse."""

    name: str
    box: Sequence[float] | None = None  # left, top, right and bottom, where the file gives them
    shape: Any = None  # polygons or run lengths in COCO's form, or whatever else the layout paints
    area: float | None = None  # of a shape that is not in COCO's form
    is_rectangle: bool = False  # so that its shape says no more than its box
    crowd: bool = False
    difficult: bool = False
    group: object = None  # shared by the pieces of one object


class Annotated(NamedTuple):
    image: str
    place: str  # of its labels, for messages
    size: Size | None  # on which they were drawn, if the format says
    outlines: list[Outline]
    split: str = UNSPLIT


class OutlineLayout(Layout):
    gives: ClassVar[tuple[type[Targets], ...]] = (Masks, Boxes)
    paint = staticmethod(paint_outlines)
    image_files = ImageFiles
    _kind: type[Targets] | None = None  # the first split that is read decides for the others

    @abstractmethod
    def annotated(self, part: str) -> Iterator[Annotated]:
        """The images of the part. A format that lists its classes adds them to `self.listed`, in their order."""

    def find(self, name: str, source: Path, split: str) -> str | None:
        """The image that a file of labels names."""
        if len(found := self.index.matches(name, source.parent, split)) > 1:
            raise UserError(self.index.ambiguity(name, found))
        absent = [] if found else [f"'{name}' in {source}"]
        self.ledger.leave("row", "listed photos that were not found", absent, were_examples=True)
        return self.index.paths[found[0]] if found else None

    def size_of(self, image: str) -> Size | None:
        header = header_of(self.image_files(self.root, [image])[0])
        return header.size if header else None

    def read(self, part: str) -> NamedSplits:
        self.listed: list[str] = []
        found: dict[tuple[str, str], Annotated] = {}
        for item in self.annotated(part):
            if (first := found.setdefault((item.image, item.split), item)) is not item:
                fix = "Keep one, or choose with --labels."
                raise UserError(f"{item.image} is listed twice: by {first.place} and by {item.place}.\n{fix}")
        if not found:
            raise UserError(f"No image in {self.root} has labels{f' for {part}' * bool(part)}.\n{self.expected}")
        outlines = [outline for item in found.values() for outline in item.outlines]
        self._kind = self._kind or self.options.targets or self.kind_of(outlines)
        names = self._classes({outline.name for outline in outlines} - {IGNORED})
        for split, items in by_split((item.split or part, item) for item in found.values()).items():
            yield split, self.examples(items, names)

    def kind_of(self, outlines: list[Outline]) -> type[Targets]:
        if not (are_boxes := [one.is_rectangle or not one.shape for one in outlines if one.box or one.shape]):
            raise UserError(f"The labels in {self.root} have no boxes and no outlines.\n{self.expected}")
        return Boxes if 2 * sum(are_boxes) > len(are_boxes) else Masks

    def _classes(self, used: set[str]) -> list[str]:
        """In the format's order, or else in that of a list that has them all."""
        names = self.listed
        for listed in () if names else self.class_lists():
            if used - {BACKGROUND} <= set(map(class_name, listed.names)):
                self.ledger.use(listed.path)
                names = list(map(class_name, listed.names))
                break
        names = list(dict.fromkeys([*names, *sorted(used, key=natural_order)]))
        if self._kind is Masks:
            return list(dict.fromkeys([BACKGROUND, *names]))
        return [name for name in names if name != BACKGROUND or name in used]

    def examples(self, items: list[Annotated], names: list[str]) -> Split:
        numbers = {name: number for number, name in enumerate(names)} | {IGNORED: IGNORE}
        return self._boxes(items, numbers, names) if self._kind is Boxes else self._masks(items, numbers, names)

    def _masks(self, items: list[Annotated], numbers: dict[str, int], names: list[str]) -> Split:
        drawings = []
        for image, place, size, outlines, _ in items:
            width, height = size or self.size_of(image) or (1, 1)  # a damaged image is named when it is decoded
            with malformed(place):
                shapes = [_shape(outline, numbers[outline.name], width, height) for outline in outlines]
            self.ledger.leave("outline", "outlines with too few points", [place] * shapes.count(None))
            shapes = sorted(filter(None, shapes), key=lambda shape: shape[1] != UNDERMOST)  # type: ignore[index]
            drawings.append(Drawing(place, width, height, shapes))
        areas = [area for drawing in drawings for _, area, _ in drawing.shapes]
        if 0 < (boxes := areas.count(UNDERMOST)) == len(areas):  # a score would be of the background alone
            raise UserError(
                f"The split that begins with {items[0].place} holds only boxes, and a segmenter needs outlines.\n"
                f"Export polygons or masks, or train with {self.options.flag_for(Boxes)}."
            )
        if boxes:
            say(f"{boxes} objects in {self.root} have a box but no outline. The pixels in those boxes are ignored.")
        images = self.image_files(self.root, (item.image for item in items))
        return Split(images, DrawnMasks.of(names, self.paint, drawings))

    def _boxes(self, items: list[Annotated], numbers: dict[str, int], names: list[str]) -> Split:
        images = self.image_files(self.root, (item.image for item in items))
        headers, found, sizes = list(map(header_of, images)), [], []
        for item, header in zip(items, headers, strict=True):
            with malformed(item.place):
                found.append(objects := _objects(item.outlines, numbers))
            reach = objects["box"][:, 2:].max(0, initial=0) - 1
            # Where no size is stated, boxes that fit the image only on its side tell that it was drawn so.
            on_side = header and header.orientation > 4 and (reach > header.size).any()
            sizes.append(item.size or (header.size[::-1] if header and on_side else None))
        kept, empty = {}, []
        for i, (turn, header) in enumerate(zip(turns_for(headers, sizes, images).tolist(), headers, strict=True)):
            objects, place, size = found[i], items[i].place, header.size if header else (math.inf, math.inf)
            if not turn:
                what = "images whose labels were drawn at another size"
                self.ledger.leave("file", what, [items[i].image], were_examples=True)
                continue
            boxes = turn_boxes(objects["box"], turn, size)
            objects["box"] = inside = boxes.clip(0, (*size, *size))
            sides = inside[:, 2:] - inside[:, :2]
            is_kept = (sides > 0).all(1) & (sides.prod(1) > 1) & (objects["label"] != IGNORE)
            is_cut = is_kept & (abs(boxes - inside) > 1).any(1)  # programs differ by a pixel in where they count from
            self.ledger.mend("boxes that reach beyond their image, by clipping them", [place] * is_cut.sum())
            self.ledger.mend(
                "boxes drawn before the EXIF rotation, by rotating them", [place] * (turn > 1) * len(boxes)
            )
            empty += [place] * (~is_kept).sum()
            kept[i] = objects[is_kept]
        what = "boxes that are empty, ignored or outside their image"
        if are_many(len(empty), total := sum(map(len, found))) and not self.options.allow_unused:
            raise UserError(
                f"There are {len(empty)} {what}, of {total}: {some_of(list(dict.fromkeys(empty)), 2)}.\n"
                "Check the format of their coordinates, or add --allow-unused to go on without them."
            )
        self.ledger.leave("outline", what, empty)
        return Split(self.image_files(self.root, (items[i].image for i in kept)), Boxes.of(kept.values(), names))


class DocumentLayout(OutlineLayout):
    """One file, or one for each split, has the labels of all the images."""

    takes = ("file",)
    suffix: ClassVar[str]
    marks: ClassVar[tuple[bytes, ...]]
    """What such a file has near its start or its end."""

    @abstractmethod
    def of_file(self, path: Path, split: str) -> Iterator[Annotated]: ...

    @classmethod
    def detect(cls, folder: Folder, options: Options) -> Self | str:
        files = [options.labels] if options.labels else folder.documents(cls.suffix)
        files = [path for path in files if path.suffix.lower() == cls.suffix and holds(path, *cls.marks)]
        files = [path for path in files if path.name.startswith("instances")] or files  # of COCO's many
        if not files or not folder.sample:
            return f"has no photos with a file of {cls.title}"
        found = cls(folder, options)
        found.parts = by_split((found.split_of(path), path) for path in files)
        return found

    def annotated(self, part: str) -> Iterator[Annotated]:
        for path in self.parts[part]:
            self.ledger.use(path)
            with malformed(path):
                yield from self.of_file(path, self.split_of(path))


def _shape(outline: Outline, number: int, width: int, height: int) -> Shape | None:
    if isinstance(shape := outline.shape, dict):
        return number, run_area(shape, width, height), shape
    if outline.area is not None:
        return number, outline.area, shape
    if shape is None and outline.box:  # its pixels are ignored, unless another's outline has them
        outline_area(points := corners(outline.box), width, height)
        return IGNORE, UNDERMOST, [points]
    polygons = [points for points in shape or () if len(points) >= 6]
    return (number, sum(outline_area(points, width, height) for points in polygons), polygons) if polygons else None


def _objects(outlines: list[Outline], numbers: dict[str, int]) -> np.ndarray:
    rows: dict[object, Any] = {}
    for key, outline in enumerate(outlines):
        box = outline.box or _box_of(outline.shape)
        if not all(abs(value) < 1e9 for value in box):
            raise ValueError(f"it has a box at {some_of(box)}")
        is_piece = outline.group is not None and outline.shape and not outline.is_rectangle
        if (whole := (outline.name, outline.group) if is_piece else key) in rows:
            box = bounds([*box, *rows[whole][0]])
        rows[whole] = box, numbers[outline.name], outline.crowd, outline.difficult
    return np.array(list(rows.values()), OBJECT)


def _box_of(shape: Any) -> Sequence[float]:
    if not isinstance(shape, dict):
        return bounds(list(chain.from_iterable(shape or ())) or [0, 0])
    from pycocotools import mask as coco

    run_area(shape, *shape["size"][::-1])  # refuses runs that COCO's code would misread
    runs = coco.frPyObjects(shape, *shape["size"]) if isinstance(shape["counts"], list) else shape
    return sized(*coco.toBbox(runs).tolist())


def sized(left: float, top: float, width: float, height: float) -> tuple[float, ...]:
    return left, top, left + width, top + height


def bounds(points: Sequence[float]) -> tuple[float, ...]:
    """Of x, y, x, y and so on."""
    return min(points[::2]), min(points[1::2]), max(points[::2]), max(points[1::2])


def corners(box: Sequence[float]) -> list[float]:
    left, top, right, bottom = box
    return [left, top, right, top, right, bottom, left, bottom]


def rotated(points: Sequence[float], degrees: float, x: float, y: float) -> list[float]:
    """Clockwise about the point."""
    pivot, turn = complex(x, y), np.exp(1j * math.radians(degrees))
    return ((np.array(points, float).view(complex) - pivot) * turn + pivot).view(float).tolist()


def around_rotated(box: Sequence[float], degrees: float) -> Sequence[float]:
    """The upright box around one that CVAT has turned about its centre."""
    return bounds(rotated(corners(box), degrees, (box[0] + box[2]) / 2, (box[1] + box[3]) / 2)) if degrees else box


def ellipse(x: float, y: float, across: float, down: float, degrees: float) -> list[float]:
    """As a polygon, from its centre and its radii."""
    angles = np.linspace(0, 2 * np.pi, 64, endpoint=False)
    points = np.column_stack([x + across * np.cos(angles), y + down * np.sin(angles)])
    return rotated(points.ravel().tolist(), degrees, x, y)
