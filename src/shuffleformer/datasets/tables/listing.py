"""A table, with its rows matched to images."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from shuffleformer.datasets.options import Options
from shuffleformer.datasets.scanning.folder import Folder
from shuffleformer.datasets.scanning.lookup import ImageIndex
from shuffleformer.datasets.scanning.names import split_of_file
from shuffleformer.datasets.tables.cells import Table, read_head, read_table
from shuffleformer.datasets.tables.columns import SUBMISSION, file_column, group_columns, named_column, split_column
from shuffleformer.errors import UserError

ELSEWHERE = "elsewhere"


class Listing(NamedTuple):
    table: Table  # of the rows that name an image
    images: list[int]
    splits: list[str]
    taken: list[int]  # the columns of the images, of the split and of any groups
    groups: list[int]
    absent: dict[str, str]  # the place of each other row, and its split or ELSEWHERE


def tables_of(folder: Folder, options: Options) -> dict[Path, Table | None]:
    """The first rows of those that may hold the labels."""
    if not options.labels:
        return {path: head for path, head in folder.tables.items() if not SUBMISSION.search(path.stem)}
    return {options.labels: read_head(options.labels)}


def read_listing(path: Path, split: str, index: ImageIndex, options: Options) -> Listing | None:
    """Nothing for a table of something else. `split` is that of rows that do not say."""
    table, given = read_table(path), options.file_column
    if (file := named_column(table, given, "--file-column") if given else file_column(table, index)) is None:
        return None
    names = [str(cell or "") for cell in table.columns[file]]
    outside = _outside(names, path, index.root)
    matches = [[] if name in outside else index.matches(name, path.parent, split) for name in names]
    found = table.take(rows := [row for row, images in enumerate(matches) if images])
    groups = group_columns(found, [file], options)
    column, stated = split_column(found, [file, *groups], options) or (None, {})
    splits = [stated.get(str(cell), split) for cell in table.columns[column or 0]]
    images, absent = [], {}
    for name, line, own, candidates in zip(names, table.lines, splits, matches, strict=True):
        if len(candidates) > 1 or (candidates and own != split):  # a name may occur in the folders of several splits
            candidates = index.matches(name, path.parent, own) or candidates
        if len(candidates) > 1:
            raise UserError(f"Line {line} of {path}: {index.ambiguity(name, candidates)}")
        if "\ufffd" in name:
            raise UserError(f"{path} is not UTF-8 text, as line {line} shows. Save it as 'CSV UTF-8'.")
        if not candidates:
            absent[f"'{name}' (line {line} of {path.name})"] = ELSEWHERE if name in outside else own
        images += candidates
    taken = [file, *groups] if column is None else [file, *groups, column]
    return Listing(found, images, [splits[row] for row in rows], taken, groups, absent)


def images_to_predict(folder: Folder, index: ImageIndex, labelled: Collection[Path]) -> dict[Path, list[int]]:
    """Those of Kaggle's template, and of test tables without labels."""
    paths = (path for path, head in folder.tables.items() if head and path not in labelled)
    paths = (path for path in paths if SUBMISSION.search(path.stem) or split_of_file(path, folder.path) == "test")
    listings = (
        read_listing(path, split_of_file(path, folder.path), index, Options(find_split=False)) for path in paths
    )
    return {listing.table.path: listing.images for listing in listings if listing}


def _outside(names: list[str], table: Path, root: Path) -> set[str]:
    """Where the data is a part of what a table lists, the rows of the rest. Namesakes must not stand in for them."""
    home, start = os.path.realpath(table.parent), os.path.join(os.path.realpath(root), "")
    if not start.startswith(os.path.join(home, "")) or start == os.path.join(home, ""):
        return set()
    places = {name: os.path.normpath(os.path.join(home, name.replace("\\", "/"))) for name in names}
    outside = {name for name, place in places.items() if not place.startswith(start)}
    return set() if len(outside) == len(places) else {name for name in outside if os.path.isfile(places[name])}
