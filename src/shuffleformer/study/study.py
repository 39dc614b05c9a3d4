"""The study that `train` and `audit` share: first the groups, and then, without the held-out images, the framing."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from math import prod
from typing import Self

import numpy as np

from shuffleformer.datasets.dataset import Split
from shuffleformer.datasets.holdout.groups import Groups, for_folds, joined
from shuffleformer.datasets.holdout.identity import look_vectors
from shuffleformer.datasets.images import Images
from shuffleformer.datasets.targets import ClassIds, LabelSets
from shuffleformer.images.decoding import sample_sizes
from shuffleformer.study.features import Embedded, FrozenFeatures
from shuffleformer.study.look_alikes import LOOSE, TIGHT, look_alikes
from shuffleformer.study.trials import Trials, evenly
from shuffleformer.tasks.framing import Framing, rounded_size

SAMPLE, SAMPLED_CLASSES = 500, 50
LEAST_IMAGES = 20  # fewer say nothing
MAX_CLUSTERED = 20_000
# Look-alikes are groups where this share of the images has one, and keeping them apart costs so much accuracy.
# The gap understates a leak, since other shots of one thing look different. A needless grouping costs a few points.
LEAST_ALIKE, LEAST_GAP = 0.25, 0.03
MAX_ASPECT, SQUARE_ASPECT = 8, 1.2


@dataclass(frozen=True)
class Study:
    features: FrozenFeatures | None  # there are none without trained weights
    framing: Framing  # with the given settings, and a square size where that is free
    free: frozenset[str]  # the fields that the study settles
    size: tuple[float, float]  # the images' typical height and width

    @classmethod
    def of(cls, images: Images, features: FrozenFeatures | None, framing: Framing, free: Iterable[str] = ()) -> Self:
        return cls(features, framing, fields := frozenset(free), _typical_size(images) if fields else (1, 1))

    @property
    def _first(self) -> Framing:
        return _in_shape(self.framing, self.size) if "image_size" in self.free else self.framing

    def _trials(self, split: Split, strata: np.ndarray, groups: np.ndarray, rows: np.ndarray) -> Trials | None:
        if not self.features or len(rows) < LEAST_IMAGES or not (wanted := _wanted(split, rows)):
            return None
        return Trials(
            self.features,
            split.images.take(rows.tolist()),
            *wanted,
            strata[rows],
            for_folds(groups[rows], strata[rows]),
        )

    def find_groups(
        self, split: Split, strata: np.ndarray, groups: Groups, marks: np.ndarray | None, val: Split | None = None
    ) -> tuple[Groups, list[str]]:
        """The known groups, with look-alikes if those matter. They and the `marks` go on to the images of `val`."""
        if len(rows := _sample(strata, marks)) < LEAST_IMAGES:
            return groups, []
        if self.features is None:
            looks = None if marks is None or len(strata) > MAX_CLUSTERED else look_vectors(marks[: len(strata)])
            if looks is not None and _are_many(look_alikes(looks, strata, TIGHT)):
                return groups.with_look_alikes(np.arange(len(strata)), look_alikes(looks, strata, LOOSE)), []
            return groups, []
        seen, notes = self.features.of(split.images, rows.tolist(), self._first), []
        if len(seen.positions) < LEAST_IMAGES or not _are_many(_clusters(seen, strata, TIGHT)):
            return groups, []
        if trials := self._trials(split, strata, groups.ids, seen.positions):
            mixed = trials.score(self._first).accuracy
            together = joined(trials.groups, _clusters(seen, strata, LOOSE))
            apart = replace(trials, groups=together).score(self._first).accuracy
            if mixed - apart <= LEAST_GAP:
                return groups, []
            notes = [f"Leak    cross-validation gives {mixed:.0%}, but {apart:.0%} if similar images stay together"]
        images = split.images
        if val:  # a given split stays as it is, but its score gets a caveat, for which only a close likeness is enough
            images, strata = images + val.images, _strata_of_both(split, val)
        compared = evenly(strata, MAX_CLUSTERED, np.random.default_rng(0))
        seen = self.features.of(images, compared.tolist(), self._first)
        groups = groups.with_look_alikes(seen.positions, _clusters(seen, strata, TIGHT if val else LOOSE))
        return replace(groups, is_partial=len(strata) > MAX_CLUSTERED), notes

    def choose_framing(
        self, split: Split, strata: np.ndarray, groups: np.ndarray, marks: np.ndarray | None = None
    ) -> tuple[Framing, list[str]]:
        """It goes by the labels, so `split` must hold no image that the result is scored on."""
        first, trials = self._first, None
        if self.free and self.features and len(rows := _sample(strata, marks)) >= LEAST_IMAGES:
            readable = self.features.of(split.images, rows.tolist(), first).positions
            trials = self._trials(split, strata, groups, readable)
        if trials is None:
            return first, _describe(first, first, self.free, None)
        swapped = trials.swapped_by_mirror(first) if "flip" in self.free else None
        framing = trials.choose(first, self.framing.image_size, self.free, self.size)
        return replace(framing, flip=first.flip and not swapped), _describe(framing, first, self.free, swapped)


def _strata_of_both(train: Split, val: Split) -> np.ndarray:
    if not all(isinstance(split.targets, ClassIds) for split in (train, val)):
        return np.zeros(len(train) + len(val), int)
    names = [np.array(split.targets.names)[split.targets.ids] for split in (train, val)]
    return np.unique(np.concatenate(names), return_inverse=True)[1]


def _typical_size(images: Images) -> tuple[float, float]:
    """The mean height and width, in logarithms, so that upright and lying images give a square."""
    width, height = np.exp(np.log(sample_sizes(images)).mean(0))
    return float(height), float(width)


def _in_shape(square: Framing, size: tuple[float, float]) -> Framing:
    """As many pixels, in the images' proportions."""
    aspect = min(max(size[1] / size[0], 1 / MAX_ASPECT), MAX_ASPECT)
    if square.crop or max(aspect, 1 / aspect) < SQUARE_ASPECT:
        return square
    side = prod(square.image_size) ** 0.5
    return replace(square, image_size=rounded_size(side / aspect**0.5, side * aspect**0.5))


def _sample(strata: np.ndarray, marks: np.ndarray | None) -> np.ndarray:
    """Of large data, half at random, and the nearest to each by its mark: other shots of it would be missed."""
    if len(strata) <= SAMPLE:
        return np.arange(len(strata))
    random = np.random.default_rng(0)
    pool = np.flatnonzero(np.isin(strata, random.permutation(np.unique(strata))[:SAMPLED_CLASSES]))
    if marks is None or len(pool) <= SAMPLE:
        return pool[evenly(strata[pool], SAMPLE, random)]
    firsts, looks = evenly(strata[pool], SAMPLE // 2, random), look_vectors(marks[pool])
    likeness = np.where(strata[pool][firsts, None] == strata[pool], looks[firsts] @ looks.T, -np.inf)
    likeness[:, firsts] = -np.inf
    return pool[np.union1d(firsts, likeness.argmax(1))]


def _wanted(split: Split, rows: np.ndarray) -> tuple[np.ndarray, list[str]] | None:
    """For labels of the whole image: a column of 0 and 1 for each class that these have, and its name."""
    labels = split.targets
    if isinstance(labels, LabelSets):
        matrix, names = labels.matrix(rows), [*labels.names, "no label"]
        matrix = np.column_stack([matrix, ~matrix.any(1)])
    elif isinstance(labels, ClassIds):
        matrix, names = labels.ids[rows, None] == np.arange(len(labels.names)), labels.names
    else:
        return None
    present = np.flatnonzero(matrix.any(0))
    return (matrix[:, present].astype(float), [names[i] for i in present]) if len(present) > 1 else None


def _clusters(seen: Embedded, strata: np.ndarray, least_cosine: float) -> np.ndarray:
    """An earlier stage knows less of the class, and more of the one object."""
    return look_alikes(seen.earlier if seen.earlier.size else seen.pooled, strata[seen.positions], least_cosine)


def _are_many(clusters: np.ndarray) -> bool:
    return bool((np.bincount(clusters)[clusters] > 1).mean() >= LEAST_ALIKE)


def _describe(framing: Framing, first: Framing, free: frozenset[str], swapped: list[str] | None) -> list[str]:
    if not free:
        return []
    part = "a centre crop" if framing.crop else "the whole image"
    line = f"Input   {part}, {framing.image_size[1]} px wide and {framing.image_size[0]} high"
    if framing.crop != first.crop:
        line += "; the whole image scored lower"
    if prod(framing.image_size) > 1.5 * prod(first.image_size):
        line += "; a smaller size scored lower"
    if framing.pooling != first.pooling:
        line += "; adding max pooling scored better"
    if "flip" not in free:
        return [line]
    flips = "none, since flipping turns '{}' into '{}'".format(*swapped) if swapped else "allowed, from left to right"
    return [line, f"Flips   {flips}"]
