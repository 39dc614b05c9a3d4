"""Trying framings on a sample of labelled images, within a budget of passes of the network."""

from dataclasses import dataclass, replace
from math import prod

import numpy as np

from shuffleformer.datasets.images import Images
from shuffleformer.study.features import FrozenFeatures
from shuffleformer.study.ridge import LEAST_GAIN, CrossValidation
from shuffleformer.tasks.framing import Framing, rounded_size

PASSES = 3.7  # over the sample at the first size, of which the head needs one anyway. The mirror takes the rest of 4
SOLVED, POOR = 0.99, 0.8  # balanced accuracies
MAX_CROPPED_ASPECT = 1.6  # random crops of a longer image miss even its middle
ENLARGEMENT, MAX_ENLARGEMENTS, MAX_SIDE = 1.75, 2, 640
LEAST_TRIED = 64  # images, to compare sizes on
MIRRORED_PER_CLASS, LEAST_MIRRORED, LEAST_SWAPPED = 4, 32, 3


def evenly(strata: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """So many positions, as many of each stratum as can be."""
    order, ranks = random.permutation(len(strata)), np.empty(len(strata), int)
    for members in (order[strata[order] == stratum] for stratum in np.unique(strata)):
        ranks[members] = np.arange(len(members))
    return np.sort(order[np.argsort(ranks[order], kind="stable")[:count]])


@dataclass(frozen=True)
class Trials:
    """The arrays have a row for each image of the sample, all of which are readable."""

    features: FrozenFeatures
    images: Images
    wanted: np.ndarray  # 0 or 1 for each class
    classes: list[str]
    strata: np.ndarray
    groups: np.ndarray

    def score(self, framing: Framing) -> CrossValidation:
        seen = self.features.of(self.images, range(len(self.images)), framing)
        rows = seen.positions
        return CrossValidation(seen.pooled, self.wanted[rows], self.strata[rows], self.groups[rows])

    def _some(self, count: int) -> tuple[np.ndarray, "Trials"]:
        rows = evenly(self.strata, count, np.random.default_rng(0))
        parts = self.images.take(rows.tolist()), self.wanted[rows], self.classes, self.strata[rows], self.groups[rows]
        return rows, Trials(self.features, *parts)

    def choose(
        self, first: Framing, square: tuple[int, ...], free: frozenset[str], size: tuple[float, float]
    ) -> Framing:
        """`first` shows the whole image, whose typical height and width are `size`. The fields in `free` may change."""
        baseline, best = self.score(first), first
        if baseline.accuracy >= SOLVED:
            return first
        budget = (PASSES - 1) * len(self.images) * prod(first.image_size)
        peaked = replace(first, pooling="avgmax")
        # Where the strongest response tells more than the mean, the evidence is small, and a crop might cut it out.
        is_local = "pooling" in free and self.score(peaked).is_clearly_better(baseline)
        is_unpromising = baseline.is_blind or (is_local and baseline.accuracy < POOR)
        if "crop" in free and max(size) <= MAX_CROPPED_ASPECT * min(size) and not is_unpromising:
            budget -= len(self.images) * prod(square)
            if self.score(cropped := replace(first, crop=True, image_size=square)).is_clearly_better(baseline):
                best = cropped
        if is_local and best is first:
            best = peaked
        if "image_size" in free and (best is peaked or self.score(best).accuracy < POOR):
            return self._enlarged(first, best, free, prod(size), budget)
        return best

    def _enlarged(self, first: Framing, best: Framing, free: frozenset[str], pixels: float, budget: float) -> Framing:
        """Where the classes are not told apart at all, the search goes on beyond the budget, on a few images."""
        size, is_blind = best.image_size, self.score(best).is_blind
        for _ in range(MAX_ENLARGEMENTS):
            factor = min(ENLARGEMENT, (pixels / prod(size)) ** 0.5, MAX_SIDE / prod(size) ** 0.5)
            size = rounded_size(*(side * factor for side in size))
            count = max(int(budget / prod(size)), LEAST_TRIED * is_blind)
            if factor < ENLARGEMENT**0.5 or count < min(LEAST_TRIED, len(self.images) / 3):
                break
            trials = self._some(count)[1]
            budget -= len(trials.images) * prod(size)
            poolings = ("avg", "avgmax") if "pooling" in free else (best.pooling,)
            scores = {one: trials.score(one) for one in (replace(best, image_size=size, pooling=p) for p in poolings)}
            larger, score = min(scores.items(), key=lambda pair: pair[1].errors.sum())
            gains = score.errors.sum() < (1 - LEAST_GAIN) * trials.score(best).errors.sum()
            if gains and score.is_clearly_better(trials.score(first)):
                best, is_blind = larger, score.is_blind
            elif not is_blind:
                break
        return best

    def swapped_by_mirror(self, framing: Framing) -> list[str] | None:
        """Two classes of which most images that were told rightly are, once mirrored, taken for the other."""
        fitted, classes = self.score(framing), self.wanted.shape[1]
        rows, trials = self._some(max(LEAST_MIRRORED, min(MIRRORED_PER_CLASS * classes, len(self.images) // 2)))
        seen = self.features.of(trials.images, range(len(rows)), framing, mirrored=True)
        rows = rows[seen.positions]
        before, after = fitted.guesses[rows], fitted.guesses_for(rows, seen.pooled)
        is_right, stays_right = self.wanted[rows, before] > 0, self.wanted[rows, after] > 0
        moves = np.zeros((classes, classes))
        np.add.at(moves, (before[is_right], np.where(stays_right, before, after)[is_right]), 1)
        is_usual = 2 * moves > moves.sum(1, keepdims=True)
        pairs = np.argwhere(np.triu(is_usual & is_usual.T & (moves + moves.T >= 2 * LEAST_SWAPPED), 1))
        return [self.classes[i] for i in pairs[0]] if len(pairs) else None
