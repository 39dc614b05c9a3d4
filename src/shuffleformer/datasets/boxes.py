"""Objects as boxes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from shuffleformer.datasets.targets import Targets, new_numbers

# A box is left, top, right and bottom, in the pixels of the upright image: the whole image is 0, 0, width, height.
# A `crowd` covers many objects, as in COCO, and a `difficult` one is as in Pascal VOC. Missing either is no mistake.
OBJECT = np.dtype([("box", "<f4", 4), ("label", "<i4"), ("crowd", "?"), ("difficult", "?")])


@dataclass(frozen=True)
class Boxes(Targets):
    """Any number of objects for each image: image i has objects[ends[i]:ends[i + 1]]."""

    objects: np.ndarray
    ends: np.ndarray
    names: list[str]

    @classmethod
    def of(cls, images: Iterable[np.ndarray], names: list[str]) -> Self:
        rows = list(images)
        return cls(np.concatenate([np.empty(0, OBJECT), *rows]), np.cumsum([0, *map(len, rows)]), names)

    def __len__(self) -> int:
        return len(self.ends) - 1

    def __getitem__(self, index: int) -> np.ndarray:
        return self.objects[self.ends[index] : self.ends[index + 1]]

    def take(self, positions: Sequence[int]) -> Self:
        return self.of((self[i] for i in positions), self.names)

    def __add__(self, other: Self) -> Self:
        ends = np.concatenate([self.ends, other.ends[1:] + self.ends[-1]])
        return type(self)(np.concatenate([self.objects, other.objects]), ends, self.names)

    def stamp(self, index: int) -> str:
        return self[index].tobytes().hex()

    def renumbered(self, classes: list[str], aliases: Mapping[str, int], folder: Path, known_to: str) -> Self:
        objects = self.objects.copy()
        numbers = new_numbers(self.names, np.unique(objects["label"]), classes, aliases, folder, known_to)
        objects["label"] = numbers[objects["label"]]
        return replace(self, objects=objects, names=classes)
