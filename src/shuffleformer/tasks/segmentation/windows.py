"""From a network's logits to a mask of any size, in memory that depends on the window and not on the image."""

from collections.abc import Iterator
from itertools import pairwise, product

import numpy as np


def spans(length: int, window: int) -> list[tuple[slice, float, float]]:
    """Windows along one axis, each with the stretch that it decides. They overlap by an eighth or more.

    A window decides up to the middle of each overlap, so no pixel is judged from the very edge of one.
    """
    if length <= window:
        return [(slice(0, length), 0, length)]
    count = 1 + -(-(length - window) // (window - window // 8))
    starts = np.linspace(0, length - window, count).round().astype(int).tolist()
    cuts = [0, *((before + window + after) / 2 for before, after in pairwise(starts)), length]
    return [(slice(start, start + window), *cut) for start, cut in zip(starts, pairwise(cuts), strict=True)]


def _samples(length: int, window: int, mask_length: int) -> Iterator[tuple[slice, slice, np.ndarray]]:
    """Each window, its part of the mask, and where in the window that part's pixel centres lie."""
    centres = (np.arange(mask_length) + 0.5) * length / mask_length
    for span, begin, end in spans(length, window):
        part = slice(*np.searchsorted(centres, [begin, end]))
        if part.stop > part.start:
            yield span, part, np.clip(centres[part] - 0.5 - span.start, 0, span.stop - span.start - 1)


def parts(
    image: np.ndarray, window: tuple[int, ...], mask_size: tuple[int, ...]
) -> Iterator[tuple[tuple[slice, slice], tuple[np.ndarray, np.ndarray, np.ndarray]]]:
    """Each window's part of the mask, and the arguments for which `Runner.labels_and_scores` gives it."""
    axes = (_samples(image.shape[axis], window[axis], mask_size[axis]) for axis in (0, 1))
    for (rows, mask_rows, ys), (columns, mask_columns, xs) in product(*axes):
        yield (mask_rows, mask_columns), (image[rows, columns], ys, xs)
