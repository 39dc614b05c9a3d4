"""Tables with a row for each object: its box, or its run lengths as Kaggle's competitions give them."""

import os
import re
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np

from shuffleformer.console import say
from shuffleformer.datasets.boxes import Boxes
from shuffleformer.datasets.layouts.outlines import Annotated, Outline, OutlineLayout, sized
from shuffleformer.datasets.options import Options
from shuffleformer.datasets.scanning.folder import Folder
from shuffleformer.datasets.scanning.names import UNSPLIT
from shuffleformer.datasets.tables.cells import Table, malformed, plain_heading
from shuffleformer.datasets.tables.columns import YES, given_columns, label_columns
from shuffleformer.datasets.tables.labels import read_labels
from shuffleformer.datasets.tables.listing import images_to_predict, read_listing, tables_of
from shuffleformer.datasets.targets import ClassIds
from shuffleformer.errors import UserError, some_of

_REMARKS = re.compile("(is)?(truncated|occluded)|pose|area|score|confidence|(image|img)(width|height)")
_MARKS = {"crowd": ("iscrowd", "crowd", "isgroupof"), "difficult": ("difficult", "isdifficult")}
_CORNERS = ["xmin ymin xmax ymax", "x1 y1 x2 y2", "x0 y0 x1 y1", "left top right bottom", "xtl ytl xbr ybr"]
_CENTRES = ["xcenter ycenter", "centerx centery", "xcentre ycentre", "cx cy", "xc yc"]
_STARTS = ["x y", "xmin ymin", "left top", "x1 y1"]
_FORMS = [*_CORNERS, *(f"{at} {size}" for size in ("w h", "width height") for at in (*_CENTRES, *_STARTS)), "bbox"]


class ObjectTable(OutlineLayout):
    takes = ("file", "columns")
    unnamed: str  # the class where no column gives one

    @staticmethod
    @abstractmethod
    def geometry(table: Table) -> list[int]:
        """The columns that say where an object is, or none."""

    @abstractmethod
    def outlines(self, table: Table, images: list[str]) -> Iterator[Outline | None]:
        """For each row, as yet without its class. A row may also say that an image has none."""

    @classmethod
    def detect(cls, folder: Folder, options: Options) -> Self | str:
        if not (paths := [path for path, head in tables_of(folder, options).items() if head and cls.geometry(head)]):
            return f"has no {cls.title.removeprefix('a ')}"
        return cls(folder, options, {UNSPLIT: paths})

    def annotated(self, part: str) -> Iterator[Annotated]:
        found: dict[tuple[int, str, Path], Annotated] = {}
        for path in self.parts[part]:
            if not (listing := read_listing(path, self.split_of(path), self.index, self.options)):
                raise UserError(f"No column of {path} names photos in {self.root}.\n{self.expected}")
            table, images = listing.table, [self.index.paths[position] for position in listing.images]
            plain = list(map(plain_heading, table.headings))
            marks = {mark: plain.index(one) for mark, headings in _MARKS.items() for one in headings if one in plain}
            taken = [*listing.taken, *self.geometry(table), *marks.values()]
            remarks = [i for i, heading in enumerate(plain) if _REMARKS.fullmatch(heading)]
            label = given_columns(table, self.options.label_column) or label_columns(table, taken + remarks)
            if len(label) > 1:
                raise UserError(f"Which column of {path} holds each object's class?\nGive it as --label-column NAME.")
            self.enter(listing, taken + label)
            names = read_labels([(table, label)], Options(targets=ClassIds)).rows if label else []
            for row, outline in enumerate(self.outlines(table, images)):
                item = Annotated(images[row], f"line {table.lines[row]} of {path}", None, [], listing.splits[row])
                item = found.setdefault((listing.images[row], item.split, path), item)
                if not outline:
                    continue
                if not (own := names[row] if label else [self.unnamed]):
                    raise UserError(f"Line {table.lines[row]} of {path} has an object without a class. Fill it in.")
                flags: Any = {mark: str(table.columns[i][row]).lower() in YES for mark, i in marks.items()}
                item.outlines.append(outline._replace(name=own[0], **flags))
        yield from (found[key] for key in sorted(found))
        yield from self.without_rows(list(found.values()))

    def without_rows(self, found: list[Annotated]) -> list[Annotated]:
        """The images that are examples although the table lacks them."""
        return []


class BoxTable(ObjectTable):
    name, title, gives, unnamed = "box-table", "a table of boxes", (Boxes,), "object"
    expected = "Expected the photos, with a table that has the columns filename, class, xmin, ymin, xmax and ymax."

    @staticmethod
    def geometry(table: Table) -> list[int]:
        if not table.has_header:  # RetinaNet's, which Roboflow writes too: a path, two corners and the class
            are_numbers = [all(re.fullmatch(r"[\d.-]*", str(cell)) for cell in column) for column in table.columns]
            return [1, 2, 3, 4] if are_numbers == [False, True, True, True, True, False] else []
        return _box_columns(table)[1]

    def outlines(self, table: Table, images: list[str]) -> Iterator[Outline | None]:
        form, boxes = _box_columns(table)[0] or _CORNERS[0], []
        for line, *cells in zip(table.lines, *(table.columns[i] for i in self.geometry(table)), strict=True):
            with malformed(f"line {line} of {table.path}"):
                if form == "bbox":
                    cells = cells[0] if isinstance(cells[0], list) else re.findall(r"[^\s,;\[\]()]+", cells[0] or "")
                cells = [cell.replace(",", ".") for cell in cells if cell and cell.lower() not in ("nan", "na")]
                if len(cells) not in (0, 4):
                    raise ValueError("a box needs four numbers")
                boxes.append(list(map(float, cells)))
        are_shares = all(value < 1.5 for box in boxes for value in box)
        if are_shares and any(boxes) and (form == "bbox" or form.startswith("x y")):
            raise UserError(
                f"Are x and y in {table.path} a box's corner or its centre?\n"
                "Name the columns left, top, width and height, or x_center, y_center, width and height."
            )
        for image, box in zip(images, boxes, strict=True):
            if box and are_shares:
                box = (np.array(box) * np.tile(self.size_of(image) or (1, 1), 2)).tolist()
            if box and form.startswith(tuple(_CENTRES)):
                box[:2] = box[0] - box[2] / 2, box[1] - box[3] / 2
            yield Outline("", box if form in _CORNERS else sized(*box)) if any(box) else None

    def without_rows(self, found: list[Annotated]) -> list[Annotated]:
        """Those in a folder of one split, most of whose images have rows, unless they are listed as a test."""
        tests = chain(*images_to_predict(self.folder, self.index, self.parts[UNSPLIT]).values())
        listed = {*(item.image for item in found), *(self.index.paths[i] for i in tests)}
        splits, bare, added = defaultdict(list), defaultdict(list), []
        for item in found:
            splits[os.path.dirname(item.image)].append(item.split)
        for path in (path for path in self.index.paths if path not in listed):
            bare[os.path.dirname(path)].append(path)
        for folder, paths in bare.items():
            if len(set(splits[folder])) == 1 and len(paths) <= len(splits[folder]):
                say(f"{len(paths)} photos have no row, and so no objects: {some_of(paths, 1)}")
                added += [Annotated(path, path, None, [], splits[folder][0]) for path in paths]
        return added


def _box_columns(table: Table) -> tuple[str, list[int]]:
    """Corners come first, since width and height beside them are the image's."""
    plain = [re.sub("^b?box(?=.)", "", plain_heading(heading)) for heading in table.headings]
    places = {heading: i for i, heading in sorted(enumerate(plain), key=lambda pair: "box" in table.headings[pair[0]])}
    form = next((form for form in _FORMS if places.keys() >= set(form.split())), "")
    return form, [places[heading] for heading in form.split()]


class RunLengthTable(ObjectTable):
    name, title, unnamed = "run-lengths", "a table of run lengths", "foreground"
    expected = "Expected the photos, with a table such as DATA/train.csv of ImageId, ClassId and EncodedPixels."

    @staticmethod
    def geometry(table: Table) -> list[int]:
        plain = map(plain_heading, table.headings)
        return [i for i, heading in enumerate(plain) if heading in ("encodedpixels", "rle", "rlemask")][:1]

    def outlines(self, table: Table, images: list[str]) -> Iterator[Outline | None]:
        """Pairs of a first pixel and a length. Pixels count from 1, down each column and then to the right."""
        for image, line, text in zip(images, table.lines, table.columns[self.geometry(table)[0]], strict=True):
            if text in ("", "-1") or not (size := self.size_of(image)):
                yield None
                continue
            with malformed(f"line {line} of {table.path}"):
                starts, lengths = np.array(text.split(), np.int64).reshape(-1, 2).T
            edges = np.column_stack([starts - 1, starts - 1 + lengths]).ravel()
            counts = np.diff(edges, prepend=0, append=size[0] * size[1]).tolist()
            yield Outline("", shape={"size": list(size[::-1]), "counts": counts})
