"""Outlines and run lengths, as COCO and YOLO store them, turned into pixels by COCO's own code."""

import math
import unicodedata
from collections.abc import Sequence
from operator import mul
from typing import Any

import numpy as np

from shuffleformer.datasets.masks.targets import BACKGROUND, Patch

UNDERMOST = math.inf  # as an area


def class_name(text: object) -> str:
    name = unicodedata.normalize("NFC", str(text).strip())
    return BACKGROUND if name.lower().strip("_") == BACKGROUND else name


def outline_area(points: Sequence[float], width: int, height: int) -> float:
    """Of x, y, x, y and so on. A point far outside would take gigabytes to draw, and is refused."""
    xs, ys, limit = points[::2], points[1::2], 10 * max(width, height)
    area = abs(sum(map(mul, xs, ys[1:]), xs[-1] * ys[0]) - sum(map(mul, ys, xs[1:]), ys[-1] * xs[0])) / 2
    is_far = math.hypot(*points) > limit and max(map(abs, points)) > limit  # the first is much the quicker
    if len(xs) != len(ys) or not math.isfinite(area) or is_far:
        raise ValueError("its points are not pairs of x and y near the photo")
    return area


def paint_outlines(shape: Any, width: int, height: int) -> Patch:
    """A list of outlines, or run lengths. COCO's code finds the runs, but would paint them on a whole canvas."""
    from pycocotools import mask as coco

    counts = (coco.merge(coco.frPyObjects(shape, height, width)) if isinstance(shape, list) else shape)["counts"]
    edges = np.cumsum(_counts(counts))
    runs = edges[: len(edges) // 2 * 2].reshape(-1, 2) - (0, 1)  # the first and last pixel, counted down the columns
    columns, rows = np.divmod(runs[runs[:, 0] <= runs[:, 1]], height)
    if not len(rows):
        return Patch(0, 0, np.zeros((0, 0), bool))
    top, bottom = (0, height) if (columns[:, 0] < columns[:, 1]).any() else (int(rows.min()), int(rows.max()) + 1)
    left, wide, high = int(columns.min()), int(np.ptp(columns)) + 1, bottom - top
    lengths = np.diff(((columns - left) * high + rows - top + (0, 1)).ravel(), prepend=0, append=wide * high)
    return Patch(left, top, np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(wide, high).T)


def run_area(shape: dict[str, Any], width: int, height: int) -> float:
    """pycocotools would leave the pixels after runs that stop short as it found them in memory."""
    if list(shape["size"]) != [height, width]:
        raise ValueError(f"its run lengths are for {shape['size'][1]}×{shape['size'][0]}, not {width}×{height}")
    counts = _counts(shape["counts"])
    if sum(counts) != width * height or min(counts) < 0:
        raise ValueError(f"its run lengths do not add up to the photo's {width * height} pixels")
    return sum(counts[1::2])


def _counts(stored: list[int] | str | bytes) -> list[int]:
    """COCO writes five bits of a signed number to a character. From the fourth on, each adds to the last but one."""
    if isinstance(stored, list):
        return stored
    counts: list[int] = []
    value = shift = 0
    for code in stored.encode() if isinstance(stored, str) else stored:
        value, shift = value | ((code - 48) & 31) << shift, shift + 5
        if not (code - 48) & 32:
            counts.append(value - (1 << shift if (code - 48) & 16 else 0) + (counts[-2] if len(counts) > 2 else 0))
            value = shift = 0
    return counts
