"""What is to be learned of each image: one class, or a set of them. Masks are in `masks`."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from shuffleformer.errors import UserError, did_you_mean, some_of
from shuffleformer.images.listing import natural_order

UNLABELLED = -1


class Targets(ABC):
    @abstractmethod
    def take(self, positions: Sequence[int]) -> Self: ...

    @abstractmethod
    def stamp(self, index: int) -> object:
        """A plain value that changes with the target, for the data's fingerprint."""

    def files(self) -> Iterable[Any]:
        """The images that hold targets, which are never to be taken for images."""
        return ()


def new_numbers(
    names: list[str], used: Iterable[int], classes: list[str], aliases: Mapping[str, int], place: Path, known_to: str
) -> np.ndarray:
    """The place of each name among `classes`. Labels come from the names, so a missing class shifts nothing."""
    indices = {**aliases, **{name: index for index, name in enumerate(classes)}}
    if unknown := [names[i] for i in used if names[i] not in indices]:
        raise UserError(
            f"{place} has classes that {known_to} does not have: {some_of(unknown)}.\n"
            f"Rename or remove them; the classes are {some_of(classes)}." + did_you_mean(unknown[0], indices)
        )
    return np.array([indices.get(name, UNLABELLED) for name in names], np.int64)


@dataclass(frozen=True)
class ClassIds(Targets):
    """An index into `names` for each image, or UNLABELLED."""

    ids: np.ndarray
    names: list[str]

    def take(self, positions: Sequence[int]) -> Self:
        return type(self)(self.ids[list(positions)], self.names)

    def __add__(self, other: Self) -> Self:
        return type(self)(np.concatenate([self.ids, other.ids]), self.names)

    def strata(self) -> list[int]:
        return self.ids.tolist()

    def stamp(self, index: int) -> int:
        return int(self.ids[index])

    def renumbered(self, classes: list[str], aliases: Mapping[str, int], folder: Path, known_to: str) -> Self:
        numbers = new_numbers(self.names, np.unique(self.ids), classes, aliases, folder, known_to)
        return type(self)(numbers[self.ids], classes)


@dataclass(frozen=True)
class LabelSets(Targets):
    """Any number of indices into `names` for each image: image i has ids[ends[i]:ends[i + 1]]."""

    ids: np.ndarray
    ends: np.ndarray
    names: list[str]

    @classmethod
    def of(cls, sets: Iterable[Iterable[int]], names: list[str]) -> Self:
        rows = [sorted(set(labels)) for labels in sets]
        return cls(np.array([i for row in rows for i in row], np.int64), np.cumsum([0, *map(len, rows)]), names)

    def __len__(self) -> int:
        return len(self.ends) - 1

    def __getitem__(self, index: int) -> np.ndarray:
        return self.ids[self.ends[index] : self.ends[index + 1]]

    def take(self, positions: Sequence[int]) -> Self:
        return self.of((self[i].tolist() for i in positions), self.names)

    def __add__(self, other: Self) -> Self:
        ends = np.concatenate([self.ends, other.ends[1:] + self.ends[-1]])
        return type(self)(np.concatenate([self.ids, other.ids]), ends, self.names)

    def stamp(self, index: int) -> list[int]:
        return self[index].tolist()

    def strata(self) -> list[int]:
        """Each image's rarest label, so that rare labels reach both sides of a split."""
        counts = np.bincount(self.ids, minlength=len(self.names))
        return [int(min(self[i], key=counts.__getitem__, default=len(counts))) for i in range(len(self))]

    def matrix(self, positions: Iterable[int]) -> np.ndarray:
        """Boolean, (images, classes)."""
        rows = [self[i] for i in positions]
        present = np.zeros((len(rows), len(self.names)), bool)
        for row, ids in zip(present, rows, strict=True):
            row[ids] = True
        return present

    def renumbered(self, classes: list[str], aliases: Mapping[str, int], folder: Path, known_to: str) -> Self:
        numbers = new_numbers(self.names, np.unique(self.ids), classes, aliases, folder, known_to)
        return type(self)(numbers[self.ids], self.ends, classes)


def from_labels(labels: Sequence[Collection[str]], several: bool, names: list[str] | None = None) -> Targets:
    """Unless `names` has them all, the classes are those that occur, in natural order."""
    used = {name for row in labels for name in row}
    names = names if names and used <= set(names) else sorted(used, key=natural_order)
    number = {name: index for index, name in enumerate(names)}
    if several:
        return LabelSets.of(([number[name] for name in row] for row in labels), names)
    return ClassIds(np.array([number[name] for row in labels for name in row], np.int64), names)
