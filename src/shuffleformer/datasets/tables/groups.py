"""Which of the columns that may give groups does."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from shuffleformer.datasets.dataset import Split
from shuffleformer.datasets.group_column import GroupColumn
from shuffleformer.datasets.ledger import Ledger
from shuffleformer.datasets.options import Options
from shuffleformer.datasets.scanning.folder import Folder
from shuffleformer.datasets.scanning.lookup import ImageIndex
from shuffleformer.datasets.scanning.names import UNSPLIT, split_of_file
from shuffleformer.datasets.tables.cells import Table, read_head
from shuffleformer.datasets.tables.columns import group_columns, group_rank, is_evident_group
from shuffleformer.datasets.tables.labels import NO_NUMBER, plain_name
from shuffleformer.datasets.tables.listing import read_listing
from shuffleformer.datasets.targets import ClassIds
from shuffleformer.images.sources import as_view

FEW = 3  # so few values are kinds, such as treated and control, unless the heading calls them ids


@dataclass
class GroupChoice:
    options: Options
    ledger: Ledger
    _headings: dict[Path, list[str]] = field(default_factory=dict)  # of each table that was seen
    _cells: dict[str, dict[str, str]] = field(default_factory=dict)  # by heading and image
    _places: dict[str, list[str]] = field(default_factory=dict)

    def offer(self, table: Table, columns: list[int], images: Iterable[Any]) -> None:
        """`images` are those of the rows."""
        self._headings[table.path] = table.headings * table.has_header
        names = list(map(str, images)) if columns else []
        for i in columns:
            cells = zip(names, map(plain_name, table.columns[i]), strict=True)
            known = {image: cell for image, cell in cells if cell and cell.lower() not in NO_NUMBER}
            self._cells[table.headings[i]] = known | self._cells.get(table.headings[i], {})  # the labels' table wins
            self._places.setdefault(table.headings[i], []).append(table.place_of(i))

    def look_beside(self, folder: Folder, splits: Mapping[str, Split]) -> None:
        """In the tables that gave no labels. One that is asked for may also lie next to the data's folder."""
        heads, index = list(folder.tables.values()), None
        if self.options.group_heading and not self._cells:
            heads += map(read_head, Folder(folder.path.absolute().parent).files(".csv", ".tsv"))
        for head in (head for head in heads if head and head.path not in self._headings):
            self.offer(head, [], ())
            if not group_columns(head, [], self.options):
                continue
            files = (str(as_view(image).source) for split in splits.values() for image in split.images)
            index = index or ImageIndex(folder.path, dict.fromkeys(files))
            split = split_of_file(head.path, folder.path) if head.path.is_relative_to(folder.path) else UNSPLIT
            if listing := read_listing(head.path, split, index, self.options.for_other_tables()):
                self.ledger.use(head.path)
                self.ledger.leave("column", "columns", listing.table.other_columns(listing.taken))
                self.offer(listing.table, listing.groups, (index.paths[i] for i in listing.images))

    def settle(self, splits: Mapping[str, Split]) -> GroupColumn:
        found = GroupColumn(headings=list(dict.fromkeys(filter(None, chain(*self._headings.values())))))
        for heading in sorted(self._cells, key=group_rank):
            if not found.heading and (cells := self._telling(heading, splits)):
                found.heading, found.cells = heading, cells
            else:
                self.ledger.leave("column", "columns", self._places[heading])
        return found

    def _telling(self, heading: str, splits: Mapping[str, Split]) -> dict[str, str]:
        """Its cells, unless it was not asked for and only restates the file, the split or the label."""
        cells, files, by_split, by_label = {}, set(), set(), set()
        for name, split in splits.items():
            for i, image in enumerate(split.images):
                if cell := self._cells[heading].get(file := str(as_view(image).source)):
                    cells[str(image)] = cell
                    files.add(file)
                    by_split.add((cell, name))
                    if isinstance(labels := split.targets, ClassIds):
                        by_label.add((cell, labels.names[labels.ids[i]]))
        count = len(set(cells.values()))
        restates = any(count == len(pairs) == len(set(dict(pairs).values())) for pairs in (by_split, by_label))
        is_many = count > (1 if is_evident_group(heading, as_id=True) else FEW)
        return cells if self.options.group_heading or (is_many and count < len(files) and not restates) else {}
