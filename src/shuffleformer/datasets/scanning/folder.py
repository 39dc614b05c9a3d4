"""A folder's names, for telling its layout. Each listing is made once, and only when it is asked for."""

import os
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path

from shuffleformer.datasets.scanning.names import split_within
from shuffleformer.datasets.tables.cells import MENTIONS_IMAGES, Table, holds, read_head
from shuffleformer.errors import UserError
from shuffleformer.images.listing import IMAGE_SUFFIXES, Walk, is_image, visible_entries
from shuffleformer.outputs import LEDGER, is_output

SAMPLE, LOOKED_AT = 6, 50
FEW_FOLDERS = 12  # more side by side are classes or cases
STRAYS = 3  # files that may lie about, such as a cover beside the data
MAX_DOCUMENTS = 40  # more files of one type in a folder are one for each image


class Folder:
    def __init__(self, path: Path, above: frozenset[str] = frozenset()) -> None:
        self.path, self.name, self._above = path, path.name, above

    def __str__(self) -> str:
        return str(self.path)

    @cached_property
    def _listing(self) -> tuple[list["Folder"], list[str]]:
        try:
            entries = visible_entries(self.path)
        except PermissionError:  # whoever reads the images names it
            return [], []
        above = self._above | {os.path.realpath(self.path)}
        folders, files = [], []
        for entry in entries:
            if not (os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()):
                files.append(entry.name)
            elif not (entry.is_symlink() and os.path.realpath(entry) in above) and not _is_run(entry.path):
                folders.append(Folder(Path(entry.path), above))
        return folders, files

    @property
    def folders(self) -> list["Folder"]:
        return self._listing[0]

    @property
    def names(self) -> list[str]:
        """Of the files directly inside."""
        return self._listing[1]

    @cached_property
    def other_names(self) -> list[str]:
        """Those without an image's suffix."""
        return [name for name in self.names if not name.lower().endswith(IMAGE_SUFFIXES)]

    def child(self, *names: str) -> "Folder | None":
        """The first of these that exists, in any letter case."""
        found = {folder.name.lower(): folder for folder in self.folders}
        return next((found[name.lower()] for name in names if name.lower() in found), None)

    def files(self, *suffixes: str) -> Iterator[Path]:
        paths = (self.path / name for name in self.other_names if name.lower().endswith(suffixes))
        return filter(os.path.isfile, paths)

    def all_files(self, suffix: str) -> Iterator[Path]:
        return map(Path, Walk(self.path, keep_aliases=True).files(wanted=lambda path: path.lower().endswith(suffix)))

    def first_files(self, suffix: str, depth: int = 3) -> Iterator[Path]:
        """Some from each folder near this one, to tell their format by."""
        yield from islice(self.files(suffix), LOOKED_AT)
        for folder in (self.folders if len(self.folders) <= 16 else self.folders[:4]) if depth else ():
            yield from folder.first_files(suffix, depth - 1)

    def has_sidecars(self, files: Iterator[Path]) -> bool:
        """Whether there are more of them than may lie about among its images."""
        return 2 * len(list(islice(files, STRAYS + 1))) > len(self.sample)

    def documents(self, *suffixes: str) -> Iterator[Path]:
        """The files up to two folders down that may speak of the whole data. This package's outputs do not."""
        apart = (inner for folder in self.folders if not folder.sample for inner in folder.within(1))
        for place in dict.fromkeys((*self.within(2), *apart)):  # as meta/ is among a hundred classes
            for suffix in suffixes:
                if len(found := list(islice(place.files(suffix), MAX_DOCUMENTS + 1))) <= MAX_DOCUMENTS:
                    yield from (path for path in found if not is_ours(path))

    @cached_property
    def tables(self) -> dict[Path, Table | None]:
        """The first rows of each table among the documents, or nothing where they cannot be read."""
        texts = [path for path in self.documents(".txt") if holds(path, MENTIONS_IMAGES.pattern.encode())]
        texts += (path for path in self.documents(".json") if holds(path, rb"\A\W*\[\s*\{"))
        heads = {path: read_head(path) for path in (*self.documents(".csv", ".tsv", ".jsonl", ".parquet"), *texts)}
        return {path: head for path, head in heads.items() if head or path not in texts}

    def images(self) -> Iterator[str]:
        """Those directly inside."""
        return filter(is_image, (os.path.join(self.path, name) for name in self.names))

    @cached_property
    def sample(self) -> list[str]:
        """The first few images, at any depth."""
        return list(islice(self.all_images(), SAMPLE))

    def all_images(self) -> Iterator[str]:
        yield from self.images()
        for folder in self.folders:
            yield from folder.all_images()

    def has_own_images(self) -> bool:
        return len(list(islice(self.images(), STRAYS + 1))) > STRAYS

    def with_images(self, limit: int | None = None) -> list["Folder"]:
        return list(islice((folder for folder in self.folders if folder.sample), limit))

    def within(self, depth: int, width: int = 16) -> list["Folder"]:
        """This folder and those near it, but not a multitude, as class folders are."""
        near = self.folders if depth and len(self.folders) <= width else []
        return [self, *(inner for folder in near for inner in folder.within(depth - 1, width))]

    def tree(self, skipped: set[str]) -> Iterator["Folder"]:
        """This folder and all below it, each once however many links lead there, but not the `skipped` paths."""
        waiting, seen = [self], set()
        while waiting:
            if str(folder := waiting.pop()) not in skipped and (real := os.path.realpath(folder.path)) not in seen:
                seen.add(real)
                yield folder
                waiting += folder.folders[::-1]

    @cached_property
    def wrapped(self) -> "Folder | None":
        """The one folder that holds all the images, or else all there is."""
        inside = self.with_images(2) or self.folders
        return inside[0] if len(inside) == 1 and not self.has_own_images() else None

    def only_wraps(self, suffix: str) -> bool:
        """Whether the images and all files of this kind lie in one inner folder, which is no split."""
        if not self.wrapped or split_within(self.wrapped.name):
            return False
        others = (place for folder in self.folders if folder is not self.wrapped for place in folder.within(1))
        return not any(any(place.files(suffix)) for place in others)


def _is_run(folder: str) -> bool:
    """A run may lie inside its data, and lists images by name."""

    def has(name: str) -> bool:
        return os.path.exists(os.path.join(folder, name))

    return has("config.yaml") and (has("metrics.jsonl") or has(LEDGER))


def is_ours(path: Path) -> bool:
    """An output is no label until somebody has corrected it. Predictions never are."""
    return is_output(path) or (path.name == "predictions.csv" and path.with_name(LEDGER).exists())


def are_many(count: int, total: int) -> bool:
    """More than a few, and more than a few in a hundred."""
    return count > max(STRAYS, 0.05 * total)


def data_folder(path: str | Path) -> Path:
    folder = Path(path).expanduser()
    if not folder.is_dir():
        fix = "If it is an archive, unpack it first." if folder.exists() else "Check the path."
        raise UserError(f"The data folder {folder} {'is a file' if folder.exists() else 'does not exist'}. {fix}")
    if not os.access(folder, os.R_OK | os.X_OK):
        raise UserError(f"You may not read the data folder {folder}. Change its permissions.")
    # Kaggle's ImageNet unpacks with its splits three folders down.
    return next(
        (inner for name in ("ILSVRC/Data/CLS-LOC", "Data/CLS-LOC") if (inner := folder / name).is_dir()), folder
    )
