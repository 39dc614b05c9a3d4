"""Images anywhere, and their labels in a table: Kaggle's, Roboflow's, the Hub's, Label Studio's, or a spreadsheet."""

import os
from itertools import chain
from pathlib import Path
from typing import NamedTuple, Self

from shuffleformer.console import say
from shuffleformer.datasets.dataset import Split
from shuffleformer.datasets.images import ImageFiles
from shuffleformer.datasets.layouts.base import Layout, NamedSplits
from shuffleformer.datasets.layouts.class_folders import ClassFolders
from shuffleformer.datasets.layouts.object_tables import ObjectTable
from shuffleformer.datasets.options import Options
from shuffleformer.datasets.scanning.folder import Folder
from shuffleformer.datasets.scanning.names import SPLITS, UNSPLIT, by_split
from shuffleformer.datasets.tables.cells import MENTIONS_IMAGES, Table, plain_heading
from shuffleformer.datasets.tables.columns import (
    file_column,
    given_columns,
    has_plain_labels,
    label_columns,
)
from shuffleformer.datasets.tables.labels import read_labels
from shuffleformer.datasets.tables.listing import Listing, images_to_predict, read_listing, tables_of
from shuffleformer.datasets.targets import ClassIds, LabelSets, from_labels
from shuffleformer.errors import UserError, some_of

_NO_TABLE = "has no table that names its photos and their labels"


class Row(NamedTuple):
    labels: list[str] | None
    split: str
    table: Table
    line: int


class LabelTable(Layout):
    name, title, gives, takes = "table", "a table of labels", (ClassIds, LabelSets), ("file", "columns")
    expected = "Expected the photos, with a table such as DATA/labels.csv that has the columns file_name and label."

    def __init__(self, folder: Folder, options: Options) -> None:
        super().__init__(folder, options, {UNSPLIT: None})
        self._folders = ClassFolders.detect(folder, Options())
        self._is_asked_for = bool(options.forced or options.about_labels())
        self._paths: list[Path] = []
        self._rows: dict[int, Row] = {}  # by image
        self._disputed: set[int] = set()

    @classmethod
    def detect(cls, folder: Folder, options: Options) -> Self | str:
        """Tables whose first rows plainly hold labels, or else any that name the images or cannot be read."""
        found, heads = cls(folder, options), tables_of(folder, options) if folder.sample else {}
        heads = {path: head for path, head in heads.items() if options.labels or not head or found._names_images(head)}
        if heads and not found._is_asked_for and ClassFolders.detect(folder, options).is_settled:
            cells = {path: map(str, chain(head.headings, *head.columns)) for path, head in heads.items() if head}
            heads = {path: heads[path] for path in cells if options.classes.intersection(cells[path])}
        plain = {path: head for path, head in heads.items() if head and found._has_labels(head)}
        found._paths = [
            path for path in heads if not plain or path in plain or found.split_of(path) in ("train", "val")
        ]
        # A list of classes may name a few images by chance, but it repeats nothing.
        columns = (list(map(str, column)) for head in plain.values() for column in head.columns)
        found.is_evident = any(len(set(column)) < len(column) for column in columns)
        return found if found._paths else _NO_TABLE

    def _has_labels(self, head: Table) -> bool:
        if given := self.options.label_column:
            return plain_heading(given.split(",")[0]) in map(plain_heading, head.headings)
        return has_plain_labels(head)

    def _names_images(self, head: Table) -> bool:
        """Or should, as one of labels does whose first rows are of other images."""
        is_of_labels = not {"label", "labels", "class"}.isdisjoint(map(plain_heading, head.headings))
        should = self.options.file_column or (
            is_of_labels and (not head.lines or MENTIONS_IMAGES.search(str(head.columns)))
        )
        return bool(should) or file_column(head, self.index) is not None

    def yields_to(self, other: Layout) -> bool:
        return isinstance(other, ObjectTable)

    def open(self) -> str | None:
        if not (labelled := list(filter(None, map(self._labelled, self._paths)))):
            return _NO_TABLE
        self._gather(labelled)
        (table, *_), columns = labelled[0]
        if self._is_asked_for or not self._folders.has_classes():
            return None
        if self._repeats_folders():
            return "has a table that only repeats its folders"
        if 4 * len(self._rows) < len(self.index.paths) and not any(row.split for row in self._rows.values()):
            raise UserError(f"{table.path} labels only {len(self._rows)} photos. To use it, give it as --labels.")
        if not has_plain_labels(table):
            heading = table.headings[columns[0]]
            raise UserError(f"Is '{heading}' in {table.path} the label? If so, give it as --label-column.")
        return None

    def _labelled(self, path: Path) -> tuple[Listing, list[int]] | None:
        if not (listing := read_listing(path, split := self.split_of(path), self.index, self.options)):
            if split not in ("train", "val") and (self.options.labels or split or len(self._paths) > 1):
                return None
            raise UserError(
                f"{path} has no rows that name photos in {self.root}.\n"
                "Export it again, or name the photos' column with --file-column."
            )
        table = listing.table
        if split == "test" and not all(map(any, table.columns)) and not self._has_labels(table):  # left to fill in
            return None
        columns = given_columns(table, self.options.label_column) or label_columns(table, listing.taken)
        return (listing, columns) if columns else None

    def _gather(self, labelled: list[tuple[Listing, list[int]]]) -> None:
        self._labels = read_labels([(listing.table, columns) for listing, columns in labelled], self.options)
        cells, repeats = iter(self._labels.rows), []
        for listing, columns in labelled:
            self.enter(listing, listing.taken + columns)
            table, images, splits, *_ = listing
            for image, split, line, names in zip(images, splits, table.lines, cells, strict=False):
                row = Row(names, split, table, line)
                if (first := self._rows.setdefault(image, row)) is not row and self._merge(image, first, row):
                    repeats.append((self.index.paths[image], first, row))
        # A row for each label is one way to give several. Where few images have two, it is more likely a slip.
        if repeats and self.options.targets is not LabelSets and len(repeats) < max(0.05 * len(self._rows), 2):
            path, first, row = repeats[0]
            raise UserError(
                f"{row.table.path} has {path} as {some_of(first.labels or [])} on line {first.line} and as "
                f"{some_of(row.labels or [])} on line {row.line}.\n"
                f"Keep one row, or add {self.options.flag_for(LabelSets)} if it shows both."
            )
        self.has_spare_images = labelled[0][0].table.is_audit
        self._several = self._labels.several or bool(repeats)

    def _merge(self, image: int, first: Row, row: Row) -> bool:
        """Whether a further row of an image adds to its labels."""
        old, new = first.labels or [], row.labels or []
        differ = bool(old and new) and set(old) != set(new)
        if differ and first.table is not row.table:
            raise UserError(
                f"{first.table.path} and {row.table.path} give {self.index.paths[image]} different labels.\n"
                "Choose one with --labels."
            )
        if differ and "annotator" in row.table.headings:
            self._disputed.add(image)
            return False
        # What is to be scored is never trained on.
        split = row.split if row.split and first.split in (UNSPLIT, "train", "trainval") else first.split
        self._rows[image] = first._replace(labels=list(dict.fromkeys(old + new)), split=split)
        return differ and not set(new) <= set(old)

    def _repeats_folders(self) -> bool:
        """Class folders then keep their names and order, unless the table also gives the validation split."""
        top, paths = len(self._folders.root.parts) + (UNSPLIT not in self._folders.parts), self.index.paths
        pairs = {(Path(paths[i]).parts[top:-1][:1], tuple(row.labels or ())) for i, row in self._rows.items()}
        places, labels = {place for place, _ in pairs}, {labels for _, labels in pairs}
        gives_val = any(row.split == "val" != self.index.splits[i] for i, row in self._rows.items())
        return len(pairs) == len(places) == len(labels) > 1 and not self._several and not gives_val

    def _by_split(self) -> dict[str, list[int]]:
        """As the tables say, or else as the images' folders do."""
        splits = {i: row.split for i, row in self._rows.items() if i not in self._disputed}
        splits = splits if any(splits.values()) or self.has_spare_images else {i: self.index.splits[i] for i in splits}
        parts = by_split((split, i) for i, split in splits.items())
        if self.options.labels and "train" not in parts:
            return {UNSPLIT: list(splits)}
        parts.get("train", []).extend(parts.pop("unsplit", ()))
        return parts

    def read(self, part: str) -> NamedSplits:
        paths, parts = self.index.paths, self._by_split()
        say(f"Labels  from {some_of(sorted({row.table.path for row in self._rows.values()}), 3)}")
        disputed = (paths[i] for i in sorted(self._disputed))
        self.ledger.leave("file", "photos whose annotators' labels conflict", disputed, were_examples=True)
        to_predict = images_to_predict(self.folder, self.index, {row.table.path for row in self._rows.values()})
        untested = {*parts.get("test", ()), *chain(*to_predict.values())}
        for name, images in parts.items():
            rows = {i: self._rows[i].labels for i in sorted(images)}
            if self.options.is_resumed:  # a run goes on without classes that it did not begin with
                rows = {i: row and [one for one in row if one in self.options.classes] for i, row in rows.items()}
            kept = {i: labels for i, labels in rows.items() if labels or (self._several and labels == [])}
            if any(kept.values()):
                untested -= kept.keys()
                targets = from_labels(list(kept.values()), self._several, self._labels.classes)
                yield name, Split(ImageFiles(self.root, (paths[i] for i in kept)), targets)
        self.ledger.use(*(path for path, images in to_predict.items() if untested.issuperset(images)))
        self.ledger.leave("file", "test photos, which have no labels", (paths[i] for i in sorted(untested)))
        if not self.options.labels and UNSPLIT not in (*parts, *self._folders.parts) and self._folders.has_classes():
            self._folders.ledger = self.ledger  # as in Tiny ImageNet, whose training images lie in class folders
            for name in (name for name in SPLITS if name in self._folders.parts and name not in parts):
                if name != "test" or self._folders.parts[name][0].with_images(2)[1:]:
                    yield from self._folders.read(name)
        else:
            self.home = Path(os.path.commonpath({os.path.dirname(paths[i]) or os.curdir for i in self._rows}))
