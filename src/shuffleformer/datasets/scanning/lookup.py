"""Finding the image that a table or an annotation file names."""

import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import groupby
from pathlib import Path
from urllib.parse import unquote

from shuffleformer.datasets.scanning.names import DERIVED, IMAGE_SUFFIX, UNSPLIT, says_masks, split_named
from shuffleformer.errors import some_of


def _parts(path: str) -> list[str]:
    plain = unicodedata.normalize("NFC", path).replace("\\", "/")
    return [part for part in plain.split("/") if part not in ("", ".", "..")]


def _key(parts: Sequence[str]) -> str:
    return IMAGE_SUFFIX.sub("", "/".join(parts)).casefold()


class ImageIndex:
    """Images under a folder, by each ending of their paths, whatever their extension and letter case."""

    def __init__(self, root: Path, paths: Iterable[str]) -> None:
        self.root, self.paths = root, list(paths)
        self.splits: list[str] = []  # by the names of each image's folders
        self._by_ending: dict[str, list[int]] = {}
        self._by_number: dict[int, list[int]] = {}
        self._folders: set[str] = set()
        for folder, members in groupby(enumerate(self.paths), lambda member: member[1].rpartition(os.sep)[0]):
            split = split_named(*(parts := self._relative(folder))[:2])
            starts = ["".join(f"{name}/" for name in parts[start:]).casefold() for start in range(len(parts) + 1)]
            self._folders.update(map(str.casefold, parts))
            for position, path in members:
                key = _key([unicodedata.normalize("NFC", path.rpartition(os.sep)[2])])
                for start in starts:
                    self._by_ending.setdefault(start + key, []).append(position)
                if key.isdecimal():
                    self._by_number.setdefault(int(key), []).append(position)
                self.splits.append(split)
        self._kinds = set(filter(None, self.splits))

    def _relative(self, path: str) -> list[str]:
        return _parts(path.removeprefix(str(self.root)))

    def matches(self, name: str, beside: Path, split: str = UNSPLIT) -> list[int]:
        """The positions of the images that a file in the folder `beside` may mean."""
        _, is_served, served = name.partition("/data/local-files/?d=")  # by Label Studio
        if not (parts := _parts(unquote(served) if is_served else name)):
            return []
        found = self._by_ending.get(_key(parts)) or self._written_otherwise(parts)
        if len(found) > 1:
            near = self._by_ending.get(_key(self._relative(str(beside)) + parts), [])
            found = near if 0 < len(near) < len(found) else found
        if split in self._kinds and len(parts) == 1:  # train/1.jpg does not stand in for a missing val/1.jpg
            found = [i for i in found if self.splits[i] in (UNSPLIT, split)]
        return self._narrowed(found, parts, split) if len(found) > 1 else found

    def ambiguity(self, name: str, found: list[int]) -> str:
        return f"'{name}' could be {some_of([self.paths[i] for i in found], 2)}.\nGive its folder and extension."

    def _written_otherwise(self, parts: list[str]) -> list[int]:
        """With the folders of another machine, with an upload's prefix, or as a number without its leading zeros."""
        for start in range(1, len(parts)):
            if found := self._by_ending.get(_key(parts[start:])):
                # cat/1.jpg is not dog/1.jpg.
                moved = parts[start - 1].casefold() not in self._folders
                return [i for i in found if moved or len(self._relative(self.paths[i])) == len(parts) - start]
        if number := re.fullmatch(r"(\d{1,18})(\.0+)?", parts[-1]):
            return self._by_number.get(int(number[1]), []) if len(parts) == 1 else []
        return self._by_ending.get(_key([re.sub(r"^[0-9a-f]{8}-", "", unquote(parts[-1]))]), [])

    def _narrowed(self, found: list[int], parts: list[str], split: str) -> list[int]:
        ending = os.sep + os.sep.join(parts)
        for keep in (
            lambda i: self.splits[i] == (split or "train"),
            lambda i: unicodedata.normalize("NFC", self.paths[i]).endswith(ending),
            lambda i: len(parts) > 1 and parts[-len(own := self._relative(self.paths[i])) :] == own,
            lambda i: not any(DERIVED.search(name) or says_masks(name) for name in self._relative(self.paths[i])[:-1]),
        ):
            found = list(filter(keep, found)) or found
        return found
