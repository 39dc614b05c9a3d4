"""Which values masks hold, and whether they fit their images."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import add

import numpy as np

from shuffleformer.console import Meter, say
from shuffleformer.datasets.alignment import header_of, turns_for
from shuffleformer.datasets.dataset import Split
from shuffleformer.datasets.masks.targets import Aligned, MaskImages
from shuffleformer.datasets.tables.class_lists import Color
from shuffleformer.errors import UserError, some_of
from shuffleformer.images.decoding import UnreadableImage, upright_size
from shuffleformer.images.masks import IGNORE, MaskRules, StoredMask

Sizes = list[tuple[int, int]]
EDGE_SAMPLE = 24


def count_values(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if not 0 <= values.min() <= values.max() < 2**16:
        return np.unique(values, return_counts=True)
    counts = np.bincount(values.ravel())
    return np.flatnonzero(counts), counts[counts > 0]


@dataclass
class MaskValues:
    """Which values the mask images of some splits hold, and how they look."""

    splits: Sequence[Split]
    rules: MaskRules
    pixels: list[Counter[int]] = field(default_factory=list)  # of each value, by split
    sizes: list[Sizes] = field(default_factory=list)
    witness: dict[int, str] = field(default_factory=dict)  # a file that has each value
    inexact: str = ""  # the first file that can only be cut at the middle, and why
    looked_up: bool = False  # in the rules' colours
    coloured: bool = False  # by a palette, whose indices are meant
    _tones: set[tuple[int, int]] = field(default_factory=set)  # value and grey, in black and white files
    _palettes: set[tuple[int, Color]] = field(default_factory=set)  # value and colour, in files with a palette
    _counts: Counter[int] = field(default_factory=Counter)  # the files that hold 1 to n and no more, by n; or by -1
    _only_two_tones: bool = True
    _has_black_and_white: bool = False

    def __post_init__(self) -> None:
        with Meter("checking masks", sum(map(len, self.splits))) as meter:
            for split in self.splits:
                self.pixels.append(Counter())
                self.sizes.append([])
                for index in range(len(split)):
                    try:
                        self._add(split.targets, index)
                    except UnreadableImage as problem:
                        raise UserError(f"Cannot use the mask {problem}.") from None
                    meter.advance(1, 1)

    def _add(self, masks: MaskImages, index: int) -> None:
        stored = masks.stored(index, self.rules)
        self.sizes[-1].append((stored.values.shape[1], stored.values.shape[0]))
        if stored.inexact and masks.reading != "cut" and not self.rules.binary:
            self.inexact = self.inexact or f"{masks.name(index)}: {stored.inexact}"
            return
        values, counts = count_values(masks.values(index, self.rules, stored))
        for value, count in zip(values.tolist(), counts.tolist(), strict=True):
            self.pixels[-1][value] += count
            self.witness.setdefault(value, masks.name(index))
        if masks.reading != "cut" and not stored.inexact:
            self._note_look(stored, values)

    def _note_look(self, stored: StoredMask, values: np.ndarray) -> None:
        shown, objects = stored.shown(values).tolist(), values[values != 0].tolist()
        self._counts[len(objects) if objects == list(range(1, len(objects) + 1)) else -1] += 1
        if stored.palette is not None:
            self._palettes |= {(value, tuple(stored.palette[value].tolist())) for value in values.tolist()}
        self.looked_up |= stored.looked_up
        self.coloured |= stored.palette is not None and -1 in shown
        if set(shown) <= {0, 255} and len(set(shown)) == len(shown):
            self._tones |= set(zip(values.tolist(), shown, strict=True))
            self._has_black_and_white |= len(shown) == 2 and values.max() > 1
        elif max(values.max(), *shown) > 1 or min(values.min(), *shown) < 0:
            self._only_two_tones = False

    @property
    def values(self) -> list[int]:
        return sorted(self.witness)

    def is_consistent(self) -> bool:
        """Palettes may give the value 0 to black in one file, and to white in another."""
        return len(dict(self._tones)) == len(self._tones)

    def colours_of_classes(self) -> list[Color] | None:
        """Where each file has a palette of its own, so that neither an index nor a colour goes with just one other."""
        colours = sorted({colour for _, colour in self._palettes})
        return colours if len(self.values) < len(self._palettes) > len(colours) > 2 else None

    def numbers_objects(self) -> bool:
        """Whether each mask counts from 1, to a number that varies, and all the numbers cover like areas."""
        counts = set(self._counts) - {0}
        if -1 in counts or len(counts) < 3 or self._counts.total() < 8:
            return False
        pixels = sum(self.pixels, Counter[int]())
        areas = [pixels[n] / sum(self._counts[count] for count in counts if count >= n) for n in (1, 2, 3)]
        return max(areas) < 3 * min(areas) or len(counts) > 5

    def is_black_and_white(self) -> bool:
        """In a way that the values alone would misread: 0 and 1 are classes as they are."""
        if self._only_two_tones:
            only_white = self.values == [0, 255]
            return bool(self.inexact) or self._has_black_and_white or not self.is_consistent() or only_white
        if len(self.values) < 6 or not any(127 < value < 255 for value in self.values):
            return False
        solid, _, share = self._solid_greys()
        return share > 0.3 and all(not 24 <= grey < 232 for grey in solid) and len(solid) < len(self.values) / 2

    def is_blurred(self) -> bool:
        """Whether most of the values occur only along the edges of a few others."""
        if len(self.values) <= 32 or self.coloured:
            return False
        solid, greys, share = self._solid_greys()
        return share > 0.5 and len(solid) < greys / 4

    def _solid_greys(self) -> tuple[list[int], int, float]:
        """In some masks: the greys that fill areas rather than lines, out of how many, and their share of pixels."""
        masks, every, flat = self.splits[0].targets, np.zeros(256), np.zeros(256)
        for index in np.unique(np.linspace(0, len(masks) - 1, EDGE_SAMPLE).astype(int)):
            stored = masks.stored(index, self.rules)
            shown = stored.shown(stored.values)
            if shown.min() < 0 or shown.max() > 255:
                return [], 0, 0
            here = shown[:-1, :-1]
            every += np.bincount(here.ravel(), minlength=256)
            flat += np.bincount(here[(here == shown[1:, :-1]) & (here == shown[:-1, 1:])], minlength=256)
        solid = flat > 0.4 * every
        return np.flatnonzero(solid).tolist(), int(np.count_nonzero(every)), every[solid].sum() / max(every.sum(), 1)

    def classes(self, rules: MaskRules, split: int | None = None) -> dict[int, int]:
        """The class of each value that counts."""
        values = np.array(self.values if split is None else sorted(self.pixels[split]), np.int64)
        kept = values[~rules.ignores(values)]
        return dict(zip(kept.tolist(), rules.to_classes(kept).tolist(), strict=True))

    def class_counts(self, rules: MaskRules, num_classes: int) -> np.ndarray:
        """Of the first split."""
        classes = self.classes(rules, 0)
        return np.bincount(list(classes.values()), [self.pixels[0][value] for value in classes], num_classes)

    def fits(self, rules: MaskRules, num_classes: int) -> bool:
        return not self.inexact and all(IGNORE < index < num_classes for index in self.classes(rules).values())

    def check_exact(self) -> None:
        if self.inexact:
            raise UserError(f"Cannot use the mask {self.inexact}.")

    def check_range(self, rules: MaskRules, num_classes: int, fix: str) -> None:
        self.check_exact()
        if not self.classes(rules):
            raise UserError(f"Every pixel of every mask is ignored: they hold only {some_of(self.values)}.")
        for value, index in self.classes(rules).items():
            if not IGNORE < index < num_classes:
                first = int(rules.label_shift)
                allowed = some_of(rules.values, 8) if rules.values else f"{first} to {num_classes - 1 + first}"
                raise UserError(f"{self.witness[value]} has the value {value}, but the classes are {allowed}.\n{fix}")


def align(splits: Sequence[Split], sizes: Sequence[Sizes]) -> list[Split]:
    """Check each mask's size, and turn those that were drawn on the stored pixels of a turned image."""
    images = reduce(add, (split.images for split in splits))
    every = turns_for(map(header_of, images), [size for own in sizes for size in own], images)
    turns = np.split(every, np.cumsum(list(map(len, splits)))[:-1])
    for split, own, turned in zip(splits, sizes, turns, strict=True):
        for i in np.flatnonzero(turned == 0)[:1]:
            (width, height), upright = own[i], upright_size(split.images[i])
            raise UserError(
                f"{split.targets.name(i)} is {width}×{height}, but {split.images[i]} is "
                f"{upright[0]}×{upright[1]} when upright. They must have the same size."
            )
    if not (count := sum((turned > 1).sum() for turned in turns)):
        return list(splits)
    say(f"Masks   {count} were drawn before their photo's EXIF rotation, and are rotated to match")
    return [
        Split(split.images, Aligned([split.targets], None, turned)) for split, turned in zip(splits, turns, strict=True)
    ]
