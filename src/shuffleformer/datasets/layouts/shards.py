"""What the layouts of shards share: images that lie in a few large files, and are read from there by offset."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from shuffleformer.datasets.boxes import Boxes
from shuffleformer.datasets.dataset import Split
from shuffleformer.datasets.images import Images, Stamp, stamp_of
from shuffleformer.datasets.layouts.base import Layout, NamedSplits
from shuffleformer.datasets.masks.targets import MaskImages, Masks
from shuffleformer.datasets.options import Options
from shuffleformer.datasets.scanning.folder import STRAYS, Folder
from shuffleformer.datasets.scanning.names import UNSPLIT, by_split, says_masks, split_named, split_within
from shuffleformer.datasets.scanning.pairing import look_like_masks
from shuffleformer.datasets.tables.cells import Table
from shuffleformer.datasets.tables.columns import given_columns, group_columns, label_columns, split_column
from shuffleformer.datasets.tables.labels import read_labels
from shuffleformer.datasets.targets import ClassIds, LabelSets, from_labels
from shuffleformer.errors import UserError, some_of
from shuffleformer.images.sources import Embedded
from shuffleformer.machine import cache_folder

CACHE_VERSION = 2


@dataclass(frozen=True)
class _InShard(Embedded):
    place: str
    store: str = field(repr=False)
    offset: int
    length: int

    def __str__(self) -> str:
        return self.place

    def content(self) -> bytes:
        with open(self.store, "rb", buffering=0) as file:
            file.seek(self.offset)
            return file.read(self.length)


class Shard(Images):
    """One column of a file. `store` has its bytes, at the offsets and lengths in `places`."""

    def __init__(
        self, root: Path, path: Path, column: str, store: Path, places: np.ndarray, keys: Sequence[str] | None = None
    ) -> None:
        self.root, self._path, self._column, self._store = root, str(path), column, str(store)
        self._places, self._keys, self._name = places, keys, path.relative_to(root).as_posix()
        self._stamp = stamp_of(self._path)  # offsets hold only for the file as it was

    def __len__(self) -> int:
        return len(self._places)

    def _entry(self, row: int) -> str:
        return f"row {row} of {self._column}" if self._keys is None else f"{self._keys[row]}.{self._column}"

    def __getitem__(self, index: Any) -> Any:
        return _InShard(f"{self._path}, {self._entry(index)}", self._store, *self._places[index].tolist())

    def name(self, index: int) -> str:
        return f"{self._name}, {self._entry(index)}"

    def stamp(self, index: int) -> Stamp:
        return self._stamp


def cached_file(shard: Path, content: str) -> Path:
    key = ascii((CACHE_VERSION, str(shard.resolve()), stamp_of(str(shard)), content))
    return cache_folder() / "shards" / hashlib.sha256(key.encode()).hexdigest()[:32]


class ShardLayout(Layout):
    gives, takes = (ClassIds, LabelSets, Masks, Boxes), ("columns",)
    suffix: ClassVar[str]

    @classmethod
    def detect(cls, folder: Folder, options: Options) -> Self | str:
        """Beside loose images, such files are archives or tables."""
        paths = (
            [path for place in folder.within(3) for path in place.files(cls.suffix)]
            if len(folder.sample) <= STRAYS
            else []
        )
        folders = {path: path.relative_to(folder.path).parts[:-1] for path in paths}
        parts = by_split((split_named(path.stem, *folders[path][::-1]), path) for path in paths)
        versions = sorted({"/".join(name for name in names if not split_within(name)) for names in folders.values()})
        if len(versions) > 1 and any(parts):
            raise UserError(f"{folder} has several sets of shards: {some_of(versions)}. Give one of them as --data.")
        return cls(folder, options, parts) if parts else f"has no {cls.suffix} files, or has photos beside them"

    def examples(
        self, part: str, table: Table, samples: dict[str, bytes], column: Callable[[str], Images]
    ) -> NamedSplits:
        """`samples` has an example of each column of them but the images', which `column` gives for no name."""
        self.ledger.use(*self.parts[part])
        may_divide = len(self.parts) == 1 and self.options.find_split
        stated = split_column(table, [], self.options) if may_divide else None
        taken, masks = [stated[0]] if stated else [], self._mask_column(table.path, samples)
        groups = group_columns(table, taken, self.options)
        taken += groups
        labels = [] if masks else given_columns(table, self.options.label_column) or label_columns(table, taken)
        if not masks and not labels:
            fix = f"Name them with --label-column.\n{self.expected}"
            raise UserError(f"The images in {table.path} have no labels. {fix}")
        self.ledger.leave("column", "columns", table.other_columns(taken + labels))
        self.ledger.leave("column", "columns", (f"'{name}' of {table.path.name}" for name in samples if name != masks))
        self.groups.offer(table, groups, images := column(""))
        parts = {part: list(range(len(images)))}
        if stated:
            parts = by_split((stated[1][str(cell)] or "train", i) for i, cell in enumerate(table.columns[stated[0]]))
        if masks:
            whole = Split(images, MaskImages(column(masks)))
            yield from ((split, whole.subset(rows)) for split, rows in parts.items())
            return
        found = read_labels([(table, labels)], self.options)
        for split, rows in parts.items():
            kept = {i: names for i in rows if (names := found.rows[i]) or (found.several and names == [])}
            bare, what = (images[i] for i in rows if i not in kept), f"{split} images that have no label".lstrip()
            self.ledger.leave("row", what, bare, were_examples=split in (UNSPLIT, "train", "val"))
            if any(kept.values()):
                targets = from_labels(list(kept.values()), found.several, found.classes)
                yield split, Split(images.take(list(kept)), targets)

    def _mask_column(self, path: Path, samples: dict[str, bytes]) -> str | None:
        if (given := self.options.label_column) or self.options.targets not in (None, Masks, Boxes):
            return given if given in samples else None
        masks = [name for name, content in samples.items() if says_masks(name) or look_like_masks([content])]
        if len(masks) > 1:
            raise UserError(f"Which column of {path} holds the masks: {some_of(masks)}?\nName it with --label-column.")
        return masks[0] if masks else None
