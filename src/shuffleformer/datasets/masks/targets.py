"""A class for each pixel of each image, from mask files or from shapes."""

import hashlib
import marshal
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from shuffleformer.datasets.images import Images, Joined
from shuffleformer.datasets.packed import Packed
from shuffleformer.datasets.targets import Targets, new_numbers
from shuffleformer.images.decoding import UnreadableImage, naming, upright_size
from shuffleformer.images.masks import IGNORE, MaskRules, Reading, StoredMask
from shuffleformer.images.orientation import turn_array

BACKGROUND = "background"
MAX_COUNTED_PIXELS = 10**8  # of all the shapes that are drawn to see how much of each class is covered

Shape = tuple[int, float, Any]  # an index or IGNORE, the area, and whatever `paint` takes


class Patch(NamedTuple):
    """A shape's pixels within its box, which lies inside the image."""

    left: int
    top: int
    inside: np.ndarray


Paint = Callable[[Any, int, int], Patch]  # of a shape, and the image's width and height


class LazyMask(NamedTuple):
    shape: tuple[int, ...]
    at: Callable[[np.ndarray, np.ndarray], np.ndarray]  # the classes at these rows and columns, both ascending

    @classmethod
    def of(cls, mask: np.ndarray) -> Self:
        return cls(mask.shape, lambda rows, columns: mask[np.ix_(rows, columns)])


class Masks(Targets):
    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def name(self, index: int) -> str:
        """Where the mask is, for messages."""

    @abstractmethod
    def mask(self, index: int, rules: MaskRules) -> np.ndarray:
        """(H, W) class indices, or IGNORE."""

    def lazy_mask(self, index: int, rules: MaskRules) -> LazyMask:
        """For a reader that needs only some rows and columns."""
        return LazyMask.of(self.mask(index, rules))

    def __add__(self, other: "Masks") -> "Masks":
        return Aligned([self, other])


@dataclass(frozen=True)
class StoredMasks(Masks):
    images: Images

    def __len__(self) -> int:
        return len(self.images)

    def take(self, positions: Sequence[int]) -> Self:
        return replace(self, images=self.images.take(positions))

    def stamp(self, index: int) -> object:
        length = self.images.stamp(index).length
        return None if length < 0 else length

    def files(self) -> Iterable[Any]:
        return self.images

    def name(self, index: int) -> str:
        return str(self.images[index])


@dataclass(frozen=True)
class MaskImages(StoredMasks):
    """Images, whose values the rules turn into classes."""

    reading: Reading = "stored"
    further: Mapping[str, list[str]] = field(default_factory=dict)  # masks of the same image, which are laid over it
    blanks_fit: Images | None = None  # the images, where an empty mask may have any size

    def take(self, positions: Sequence[int]) -> Self:
        images = self.blanks_fit and self.blanks_fit.take(positions)
        return replace(self, images=self.images.take(positions), blanks_fit=images)

    def __add__(self, other: Masks) -> Masks:
        if (
            isinstance(other, MaskImages)
            and self.reading == other.reading
            and not (self.blanks_fit or other.blanks_fit)
        ):
            return replace(self, images=self.images + other.images, further={**self.further, **other.further})
        return super().__add__(other)

    def files(self) -> Iterable[Any]:
        yield from self.images
        yield from (path for paths in self.further.values() for path in paths)

    def stored(self, index: int, rules: MaskRules) -> StoredMask:
        stored = rules.decode(self.images[index])
        if self.blanks_fit and not stored.values.any():
            with suppress(UnreadableImage):  # a damaged image is named when it is decoded
                return stored._replace(values=np.zeros(upright_size(self.blanks_fit[index])[::-1], np.uint8))
        return stored

    def values(self, index: int, rules: MaskRules, stored: StoredMask | None = None) -> np.ndarray:
        with naming(self.images[index]):
            values = rules.settle(stored or self.stored(index, rules), self.reading)
            for path in self.further.get(self.name(index), ()):
                values = np.maximum(values, rules.read_values(path, self.reading))
        return values

    def mask(self, index: int, rules: MaskRules) -> np.ndarray:
        return rules.to_classes(self.values(index, rules))


@dataclass(frozen=True)
class NamedMasks(Masks):
    """Masks of a format that names the classes itself, so that no rules apply."""

    names: list[str]
    numbers: np.ndarray = field(kw_only=True)  # the class of each of the format's own indices

    @abstractmethod
    def areas(self, index: int) -> tuple[tuple[int, int], np.ndarray]:
        """The width and height, and how many pixels each class has before any is covered."""

    def visible_shares(self) -> np.ndarray:
        """Of each class's area."""
        return np.ones(len(self.names))

    @abstractmethod
    def used(self) -> Iterable[int]: ...

    def renumbered(self, classes: list[str], place: Path, known_to: str) -> Self:
        aliases = {BACKGROUND: 0} if self.names[0] == BACKGROUND else {}
        used = () if set(self.names) <= set(classes) else self.used()
        new = new_numbers(self.names, used, classes, aliases, place, known_to)
        return replace(self, names=classes, numbers=np.append(new, IGNORE)[self.numbers])


class Drawing(NamedTuple):
    place: str
    width: int
    height: int
    shapes: list[Any]


@dataclass(frozen=True)
class DrawnMasks(NamedMasks):
    """Shapes on a background. They are drawn when they are needed."""

    paint: Paint
    drawings: Packed
    positions: np.ndarray

    @classmethod
    def of(cls, names: list[str], paint: Paint, drawings: Iterable[Drawing]) -> Self:
        packed = Packed(map(tuple, drawings))
        return cls(names, paint, packed, np.arange(len(packed)), numbers=np.arange(len(names)))

    def __len__(self) -> int:
        return len(self.positions)

    def _drawing(self, index: int) -> Drawing:
        return Drawing(*self.drawings[int(self.positions[index])])

    def take(self, positions: Sequence[int]) -> Self:
        return replace(self, positions=self.positions[list(positions)])

    def stamp(self, index: int) -> str:
        """Version 2 of marshal is the last in which equal values give equal bytes."""
        _, *geometry, shapes = self._drawing(index)
        numbered = [(int(self.numbers[own]) if own >= 0 else own, shape) for own, _, shape in shapes]
        return hashlib.sha256(marshal.dumps((geometry, numbered), 2)).hexdigest()[:16]

    def name(self, index: int) -> str:
        return self._drawing(index).place

    def used(self) -> Iterable[int]:
        own = {shape[0] for index in range(len(self)) for shape in self._drawing(index).shapes}
        return sorted({int(self.numbers[i]) for i in own - {IGNORE}})

    def areas(self, index: int) -> tuple[tuple[int, int], np.ndarray]:
        _, width, height, shapes = self._drawing(index)
        areas = np.zeros(len(self.names))
        for own, area, _ in shapes:
            if own != IGNORE:
                areas[self.numbers[own]] += max(area, 1)
        areas[self.numbers[0]] += max(width * height - areas.sum(), 1)
        return (width, height), areas

    def visible_shares(self) -> np.ndarray:
        """Exact for small data, and from a sample of the rest."""
        drawn, whole, cost = np.zeros(len(self.names)), np.zeros(len(self.names)), 0
        for index in np.random.default_rng(0).permutation(len(self)).tolist():
            mask = self.mask(index, MaskRules())
            drawn += np.bincount(mask.ravel() + 1, minlength=len(self.names) + 1)[1:]
            whole += self.areas(index)[1]
            if (cost := cost + mask.size * (len(self._drawing(index).shapes) + 1)) > MAX_COUNTED_PIXELS:
                return (drawn + 1) / (whole + 1)
        return drawn / np.maximum(whole, 1)

    def mask(self, index: int, rules: MaskRules) -> np.ndarray:
        lazy = self.lazy_mask(index, rules)
        return lazy.at(*map(np.arange, lazy.shape))

    def lazy_mask(self, index: int, rules: MaskRules) -> LazyMask:
        place, width, height, shapes = self._drawing(index)
        with naming(place):
            patches = [
                (IGNORE if own == IGNORE else self.numbers[own], self.paint(shape, width, height))
                for own, _, shape in (sorted(shapes, key=lambda shape: -shape[1]) if rules.smaller_on_top else shapes)
            ]

        def at(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
            mask = np.full((len(rows), len(columns)), self.numbers[0], np.int32)
            for number, (left, top, inside) in patches:
                down = slice(*rows.searchsorted((top, top + inside.shape[0])))
                across = slice(*columns.searchsorted((left, left + inside.shape[1])))
                mask[down, across][inside[:, columns[across] - left][rows[down] - top]] = number
            return mask

        return LazyMask((height, width), at)


class Aligned(Joined, Masks):
    """Masks laid end to end. Each may be turned as EXIF turns its image."""

    def __init__(
        self, parts: Sequence[Masks], positions: Sequence[int] | None = None, orientations: np.ndarray | None = None
    ) -> None:
        super().__init__(parts, positions)
        self._orientations = np.ones(len(self), np.int8) if orientations is None else orientations

    def take(self, positions: Sequence[int]) -> Self:
        return type(self)([self], positions)

    def files(self) -> Iterable[Any]:
        return (file for part in self._parts for file in part.files())

    def mask(self, index: int, rules: MaskRules) -> np.ndarray:
        part, position = self._find(index)
        return np.ascontiguousarray(turn_array(part.mask(position, rules), self._orientations[index]))
