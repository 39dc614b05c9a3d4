"""A split that is given beside the labels: by lists of names, by a table's column, or by inner folders."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from shuffleformer.datasets.dataset import Split
from shuffleformer.datasets.ledger import Ledger
from shuffleformer.datasets.options import Options
from shuffleformer.datasets.scanning.folder import Folder
from shuffleformer.datasets.scanning.lookup import ImageIndex
from shuffleformer.datasets.scanning.names import (
    IMAGE_SUFFIX,
    UNSPLIT,
    beside_split,
    by_split,
    says_split,
    split_kind,
    split_within,
)
from shuffleformer.datasets.tables.cells import Table, holds, read_json, read_lines, read_yaml
from shuffleformer.datasets.tables.columns import SPLIT_HEADINGS, file_column
from shuffleformer.datasets.tables.listing import read_listing
from shuffleformer.errors import UserError

_WAY_OUT = "To hold photos out at random instead, add --no-find-split."
_OF_A_LIST = {"list", "lists", "set", "ids", "idx", "files", "images", "labels"}
_LINES, _TABLES, _TREES = (".txt", ".lst", ".list"), (".csv", ".tsv", ".jsonl"), (".json", ".yaml", ".yml")
_UNREAD = (".mat", ".pkl", ".pickle", ".npy", ".npz", ".xlsx", ".xml")


def find_split(whole: Split, folder: Folder, ledger: Ledger, apart: set[str]) -> dict[str, list[int]]:
    """The positions in each split, or nothing if none is given. The splits `apart` have images of their own."""
    documents = filter(_may_give_a_split, folder.documents(*_LINES, *_TABLES, *_TREES, *_UNREAD))
    paths = [path for path in documents if str(path) not in ledger.used and _own_split(path) not in apart]
    index = ImageIndex(folder.path, map(str, whole.images if paths else ()))
    stated: dict[int, tuple[str, Path]] = {}
    for path in paths:
        entries, absent = _entries(path, folder.tables.get(path), index)
        if entries:
            ledger.use(path)
            ledger.leave("row", "lines of a split's list that name no photo, or several", absent, were_examples=True)
        elif is_named_like_a_list(path) and path.stat().st_size:
            raise UserError(f"{path} seems to give a split, but names none of the photos.\n{_WAY_OUT}")
        for split, position in entries:
            earlier, source = stated.setdefault(position, (split, path))
            if earlier == "trainval" or (earlier == "train" and split != "trainval"):  # scored images are not learned
                stated[position] = split, path
            if earlier != split and "trainval" not in (earlier, split) and re.search(r"\d", source.stem + path.stem):
                raise UserError(f"{source} and {path} split the photos in different ways. Keep one.\n{_WAY_OUT}")
    if not stated:
        return {}
    splits = [stated[i][0].replace("trainval", "train") if i in stated else UNSPLIT for i in range(len(whole))]
    if set(splits) == {"train"}:
        return {}
    parts = by_split((split, position) for position, split in enumerate(splits))
    unused = (whole.images[position] for position in parts.pop("unsplit", ()))
    ledger.leave("file", "photos that are in no list of a split", unused, were_examples=True)
    return parts


def _own_split(path: Path) -> str | None:
    return None if (split := split_within(path.stem)) == "testtrain" else split  # train_test_split.txt


def is_named_like_a_list(path: Path) -> bool:
    words = {word for word in beside_split(path.stem) if not word.isdecimal()}
    # train.yaml is more often a program's settings, and test.npy its results.
    is_list = path.suffix.lower() in (*_LINES, *_TABLES, ".json", ".mat") and words <= _OF_A_LIST
    return says_split(path.stem) or (is_list and bool(split_within(path.stem)))


def _may_give_a_split(path: Path) -> bool:
    if (suffix := path.suffix.lower()) in _TABLES or is_named_like_a_list(path):
        return True
    is_named = suffix not in _UNREAD and bool(_own_split(path))
    return is_named or (suffix in _TREES and holds(path, rb"(?i)(val|valid|validation|test|testing|dev)\b"))


def _entries(path: Path, head: Table | None, index: ImageIndex) -> tuple[list[tuple[str, int]], list[str]]:
    """The split that the file gives to each image that it names, and its other lines."""
    entries, absent = [], []
    needs_letters = path.suffix.lower() in _TREES and not is_named_like_a_list(path)  # `val: {every: 5}` is no 5.jpg
    for split, line in _lines(path, head, index):
        if not split or (needs_letters and not re.search(r"[^\W\d_]", line)):
            continue
        first_cell = re.split(r"[\s,;]", line)[0].strip('"')
        if len(found := index.matches(line, path.parent) or index.matches(first_cell, path.parent)) == 1:
            entries.append((split, found[0]))
        elif path.suffix.lower() not in _TREES or IMAGE_SUFFIX.search(line):  # a record has other texts too
            absent.append(f"'{line}' in {path.name}")
    return entries, absent


def _lines(path: Path, head: Table | None, index: ImageIndex) -> Iterable[tuple[str | None, str]]:
    own, suffix = _own_split(path), path.suffix.lower()
    if suffix in _TREES:
        with suppress(UserError, RecursionError):  # another program's file, which is named as unread
            return list(_strings((read_json if suffix == ".json" else read_yaml)(path), own))
    elif head and head.has_header and (own or _hints_at_splits(head)) and file_column(head, index) is not None:
        if (listing := read_listing(path, own or UNSPLIT, index, Options(group="none"))) and any(listing.splits):
            return zip(listing.splits, listing.table.columns[listing.taken[0]], strict=True)
    elif own and suffix not in _UNREAD:
        return [(own, line) for line in read_lines(path)]
    return ()


def _hints_at_splits(head: Table) -> bool:
    return any(map(split_within, {*head.headings, *map(str, chain(*head.columns))})) or any(
        map(says_split, head.headings)
    )


def _strings(value: Any, split: str | None) -> Iterator[tuple[str | None, str]]:
    """Each with the split that a key above it says, or a value beside it."""
    if isinstance(value, dict):
        said = {key: kind for key, inner in value.items() if isinstance(inner, str) and (kind := split_kind(inner))}
        yield from ((kind, key) for key, kind in said.items() if key not in SPLIT_HEADINGS)
        split = split or next((kind for key, kind in said.items() if key in SPLIT_HEADINGS), None)
        for key in (key for key in value if key not in said):
            yield from _strings(value[key], split or split_within(key))
    elif isinstance(value, list):
        yield from (entry for inner in value for entry in _strings(inner, split))
    elif isinstance(value, str):
        yield split, value


def by_inner_folders(whole: Split, first: int) -> dict[str, list[int]]:
    """As in cat/train/1.jpg, by the folders from the `first` down."""
    folders = [str(source).rpartition(os.sep)[0] for source in whole.images]
    inner = {name: Path(name.removeprefix(str(whole.root)).lstrip(os.sep)).parts[first:] for name in set(folders)}
    splits = {name: next(filter(None, map(split_kind, parts)), "train") for name, parts in inner.items()}
    if set(splits.values()) <= {"train"} or not (first or "train" in splits.values()):
        return {}
    return by_split((splits[name], position) for position, name in enumerate(folders))
