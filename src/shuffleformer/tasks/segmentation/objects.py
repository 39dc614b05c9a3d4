"""The connected objects in a mask, and the class that is none of them."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from shuffleformer.images.components import connected
from shuffleformer.images.masks import MaskRules
from shuffleformer.store.spec import ModelSpec
from shuffleformer.tasks.segmentation.polygons import outlines

BACKGROUND_NAME = re.compile(r"[\W_]*(back[ _-]?ground|bg|bkg|000000)[\W_]*", re.IGNORECASE)
BACKGROUND_SHARE = 2 / 3  # of the pixels, from which a class of any name is the background


def find_background(classes: list[str], rules: MaskRules, counts: np.ndarray | None = None) -> int | None:
    """By its name, by its number 0, or by its share of the training pixels, which are `counts`."""
    for index in (index for index, name in enumerate(classes) if BACKGROUND_NAME.fullmatch(name)):
        return index
    is_zero = classes[0] == "0" and not rules.label_shift and not rules.unscored(len(classes))[0]
    if rules.binary or (is_zero and (counts is None or len(classes) == 2 or counts.argmax() == 0)):
        return 0
    return int(counts.argmax()) if counts is not None and counts.max() >= BACKGROUND_SHARE * counts.sum() else None


def background_of(spec: ModelSpec) -> int | None:
    if spec.background is None:
        return find_background(spec.classes, spec.masks)
    return spec.background if isinstance(spec.background, int) and 0 <= spec.background < len(spec.classes) else None


def areas_of(mask: np.ndarray, classes: int) -> dict[int, int]:
    """The pixels of each class that has any, from the largest down."""
    strips = np.array_split(mask, max(mask.size // 2**20, 1))
    areas = np.sum([np.bincount(strip[strip >= 0], minlength=classes) for strip in strips], axis=0)
    return {int(i): int(areas[i]) for i in np.argsort(-areas, kind="stable") if areas[i]}


def regions(mask: np.ndarray, classes: int, background: int | None) -> Iterator[tuple[int, tuple[slice, slice]]]:
    """Each class that has pixels, with the box around all of them."""
    for index in (index for index in sorted(areas_of(mask, classes)) if index != background):
        inside = mask == index
        rows, columns = (np.flatnonzero(inside.any(axis)).tolist() for axis in (1, 0))
        yield index, (slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1))


def find_objects(
    mask: np.ndarray,
    scores: np.ndarray,
    classes: list[str],
    background: int | None,
    thresholds: np.ndarray,
    min_area: float,
) -> list[dict[str, Any]]:
    """The largest first. `scores` has each pixel's probability, from 0 to 255, and an object gets their mean."""
    found = []
    for index, box in regions(mask, len(classes), background):
        labels, count = connected(mask[box] == index)
        areas, totals = _sums(labels, scores[box], count)
        means = (totals / (255 * np.maximum(areas, 1))).round(4)
        kept = (areas >= max(min_area, 1)) & (means >= thresholds[index])
        numbers, boxes, polygons = outlines(labels, kept, (box[1].start, box[0].start))
        rows = zip(means[numbers].tolist(), boxes, areas[numbers].astype(int).tolist(), polygons, strict=True)
        found += [
            {"label": classes[index], "score": score, "box": edges, "area": area, "polygon": polygon}
            for score, edges, area, polygon in rows
        ]
    return sorted(found, key=lambda one: -one["area"])


def _sums(labels: np.ndarray, scores: np.ndarray, count: int) -> np.ndarray:
    """Of each object's pixels and scores. In strips, since bincount widens what it gets to eight bytes."""
    sums, rows = np.zeros((2, count + 1)), max(2**20 // labels.shape[1], 1)
    for first in range(0, len(labels), rows):
        strip = labels[first : first + rows]
        inside = strip > 0
        sums += [np.bincount(strip[inside], one, count + 1) for one in (None, scores[first : first + rows][inside])]
    return sums
