"""The images of a data set, however they are stored."""

import hashlib
import os
from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from shuffleformer.datasets.packed import Packed
from shuffleformer.images.bands import PixelRules
from shuffleformer.images.sources import View, open_bytes, seen_with


class Stamp(NamedTuple):
    """Changes when the image does. The change time catches an edit that put the modification time back."""

    length: int = -1
    modified: int = -1
    changed: int = -1


def stamp_of(path: str) -> Stamp:
    try:
        status = os.stat(path)
    except OSError:
        return Stamp()
    return Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns)


class Images(Sequence[Any]):
    """`images[i]` is what `read_image` takes, and its `str` says where the image is."""

    root: Path

    @abstractmethod
    def name(self, index: int) -> str:
        """Relative to `root`, so that it stays the same when the data moves."""

    @abstractmethod
    def stamp(self, index: int) -> Stamp: ...

    @cached_property
    def lengths(self) -> np.ndarray:
        """Of the files when this was first asked, or -1."""
        return np.fromiter((self.stamp(i).length for i in range(len(self))), np.int64, len(self))

    def digest(self, index: int) -> str:
        """SHA-256 of the stored bytes, or nothing if they cannot be read."""
        try:
            with open_bytes(self[index]) as file:
                return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
        except (OSError, ValueError):
            return ""  # whoever decodes it will name it

    def take(self, positions: Sequence[int]) -> "Images":
        return JoinedImages([self], positions)

    def seen_with(self, pixels: PixelRules) -> "Images":
        """These images, each to be read by the rules."""
        return _Seen(self, pixels) if pixels or pixels.may_be_deep else self

    def __add__(self, other: "Images") -> "Images":
        return JoinedImages([self, other])


class ImageFiles(Images):
    def __init__(self, root: Path, paths: Iterable[str]) -> None:
        self.root, self._prefix, self._paths = root, str(root), Packed(paths)

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: Any) -> Any:
        return self._paths[index]

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def name(self, index: int) -> str:
        return self._paths[index].removeprefix(self._prefix).lstrip(os.sep)

    def stamp(self, index: int) -> Stamp:
        return stamp_of(self._paths[index])


class Joined:
    """Some positions of several lists laid end to end, or all of them."""

    def __init__(self, parts: Sequence[Any], positions: Sequence[int] | None = None) -> None:
        self._parts, self._starts = parts, [0, *accumulate(map(len, parts))]
        self._positions = range(self._starts[-1]) if positions is None else np.asarray(positions, np.int64)

    def __len__(self) -> int:
        return len(self._positions)

    def _find(self, index: int) -> tuple[Any, int]:
        number = bisect_right(self._starts, position := int(self._positions[index])) - 1
        return self._parts[number], position - self._starts[number]

    def name(self, index: int) -> str:
        part, position = self._find(index)
        return part.name(position)

    def stamp(self, index: int) -> Any:
        part, position = self._find(index)
        return part.stamp(position)


class JoinedImages(Joined, Images):
    def __init__(self, parts: Sequence[Images], positions: Sequence[int] | None = None) -> None:
        super().__init__(parts, positions)
        self.root = parts[0].root

    def __getitem__(self, index: Any) -> Any:
        part, position = self._find(index)
        return part[position]

    def digest(self, index: int) -> str:
        part, position = self._find(index)
        return part.digest(position)


class _Seen(JoinedImages):
    def __init__(self, images: Images, pixels: PixelRules) -> None:
        super().__init__([images])
        self._pixels = pixels

    def __getitem__(self, index: Any) -> Any:
        return seen_with(self._pixels, super().__getitem__(index))


class Pages(JoinedImages):
    """Each page of some stacks as an image. A file of one page has the page -1."""

    def __init__(self, files: Images, stacks: dict[int, list[int]]) -> None:
        self.stacks, self.files = stacks, [i for i in range(len(files)) for _ in stacks.get(i, [-1])]
        super().__init__([files], self.files)
        self._pages = np.array([page for i in range(len(files)) for page in stacks.get(i, [-1])], np.int64)
        self._last = -1, ""

    def __getitem__(self, index: Any) -> Any:
        page = int(self._pages[index])
        return super().__getitem__(index) if page < 0 else View(super().__getitem__(index), page)

    def name(self, index: int) -> str:
        return super().name(index) + ("" if self._pages[index] < 0 else f", page {self._pages[index] + 1}")

    def digest(self, index: int) -> str:
        position, whole = self._last
        if position != self._positions[index]:
            self._last = position, whole = int(self._positions[index]), super().digest(index)
        if self._pages[index] < 0 or not whole:
            return whole
        return hashlib.sha256(f"{whole} {self._pages[index]}".encode()).hexdigest()
