"""What a sample of the training masks says about the scale and the flips."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from math import comb

import numpy as np

from shuffleformer.datasets.masks.targets import Masks
from shuffleformer.images.components import connected
from shuffleformer.images.masks import MaskRules
from shuffleformer.tasks.segmentation.objects import regions

MOST_MASKS, MOST_PIXELS = 64, 10**8
LEAST_AREA = 4  # less is a slip of the brush
SMALL_SHARE = 0.05  # of a class's objects, by their weights, that may be smaller than its smallest
LONGEST = 4  # times the short side: a longer image is scaled by its long side


@dataclass(frozen=True)
class MaskStudy:
    background: int | None = None
    smallest: float | None = None  # the width of the smallest objects, as a share of their image's side
    smallest_class: str = ""
    mirrored: tuple[str, str] | None = None  # two classes that a mirror swaps


def study_masks(masks: Masks, rules: MaskRules, classes: list[str], background: int | None) -> MaskStudy:
    widths, places = defaultdict(list), defaultdict[int, dict[int, np.ndarray]](dict)
    for number, mask in enumerate(_sample(masks, rules, background)):
        side = max(min(mask.shape), max(mask.shape) / LONGEST)
        for index, box in regions(mask, len(classes), background):
            inside = mask[box] == index
            places[index][number] = _place(inside, box, mask.shape)
            # A class has one vote in each mask, so that crumbs beside a large object count little, and specks alone
            # count fully. Where all is labelled, small pieces are mostly what other objects leave in sight.
            if len(found := _widths(inside, box, mask.shape)):
                weights = found ** (2 if background is None else 1)
                widths[index].append(np.stack([found / side, weights / weights.sum()]))
    smallest = {classes[index]: _low_quantile(*np.hstack(found)) for index, found in widths.items()}
    name = min(smallest, key=smallest.__getitem__, default="")
    return MaskStudy(background, smallest.get(name), name, _named_sides(classes) or _placed_sides(places, classes))


def _sample(masks: Masks, rules: MaskRules, background: int | None) -> Iterator[np.ndarray]:
    """Most masks of defects are blank. Those are quick to pass over, and count a tenth."""
    spent = 0.0
    for index in np.random.default_rng(0).permutation(len(masks)).tolist():
        mask = masks.mask(index, rules)
        is_blank = background is not None and bool((mask == background).all())
        if not is_blank:
            yield mask
        spent += max(1 / MOST_MASKS, mask.size / MOST_PIXELS) / (10 if is_blank else 1)
        if spent >= 1:
            return


def _widths(inside: np.ndarray, box: tuple[slice, slice], shape: tuple[int, ...]) -> np.ndarray:
    """Four times the area over the perimeter: a square's side, or twice a line's width, since lines are easier."""
    labels, count = connected(inside)
    areas = np.bincount(labels[inside], minlength=count + 1)
    pairs = (labels[1:][inside[1:] & inside[:-1]], labels[:, 1:][inside[:, 1:] & inside[:, :-1]])
    perimeters = 4 * areas - 2 * np.bincount(np.concatenate(pairs), minlength=count + 1)
    counted = areas >= LEAST_AREA
    for lines, span, side in zip((labels, labels.T), box, shape, strict=True):
        cut = lines[[0] * (span.start == 0) + [-1] * (span.stop == side)]
        counted[cut] &= areas[cut] > side  # or it may be the tip of anything
    return 4 * areas[counted] / perimeters[counted]


def _low_quantile(values: np.ndarray, weights: np.ndarray) -> float:
    order = values.argsort()
    return float(values[order][np.searchsorted(weights[order].cumsum(), SMALL_SHARE * weights.sum())])


def _place(inside: np.ndarray, box: tuple[slice, slice], shape: tuple[int, ...]) -> np.ndarray:
    """The centre's y and x from the image's middle, and the area, as shares of the image."""
    y, x = (np.average(np.r_[box[axis]] + 0.5, weights=inside.sum(1 - axis)) / shape[axis] - 0.5 for axis in (0, 1))
    return np.array([y, x, np.count_nonzero(inside) / np.prod(shape)])


def _named_sides(classes: list[str]) -> tuple[str, str] | None:
    names = {name.casefold(): name for name in classes}
    twins = ((name, names.get(re.sub("left", "right", folded))) for folded, name in names.items() if "left" in folded)
    return next(((left, right) for left, right in twins if right), None)


def _placed_sides(places: dict[int, dict[int, np.ndarray]], classes: list[str]) -> tuple[str, str] | None:
    """Two classes of like height and area, of which one lies left of the other more often than chance allows."""
    usual = {index: np.median(list(found.values()), 0) for index, found in sorted(places.items()) if len(found) > 2}
    pairs = [
        (one, other)
        for one, other in combinations(usual, 2)
        if abs(usual[one][0] - usual[other][0]) < 0.15 and 1 / 3 < usual[one][2] / usual[other][2] < 3
    ]
    middle = np.zeros(3)  # stands in for a class that a mask lacks
    for one, other in pairs:
        masks = places[one].keys() | places[other].keys()
        gaps = np.array([places[one].get(i, middle)[1] - places[other].get(i, middle)[1] for i in masks])
        exceptions = int(min((gaps < 0.01).sum(), (gaps > -0.01).sum()))
        chance = 2 * sum(comb(len(gaps), k) for k in range(exceptions + 1)) / 2 ** len(gaps)
        if exceptions <= len(gaps) / 10 and chance * len(pairs) < 0.02:
            return classes[one], classes[other]
    return None
