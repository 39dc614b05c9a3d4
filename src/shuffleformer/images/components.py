"""The connected objects of a mask. A corner joins, so that a thin slanted crack is one object.

SciPy has this, but would add 140 MB to an install of 330.
"""

import numpy as np


def _runs(inside: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where each row's stretches of pixels start and end, in a flat array with one more column; and their objects."""
    stride = inside.shape[1] + 1
    edges = np.flatnonzero(np.diff(np.pad(inside, ((0, 0), (0, 1))).ravel(), prepend=False))
    starts, ends = edges[::2], edges[1::2]
    firsts = np.searchsorted(ends, starts + stride)  # of those that touch it in the next row
    counts = np.searchsorted(starts, ends + stride, "right") - firsts
    upper = np.repeat(np.arange(len(starts)), counts)
    lower = firsts[upper] + np.arange(len(upper)) - (counts.cumsum() - counts)[upper]
    roots = np.arange(len(starts))
    while len(upper):
        np.minimum.at(roots, np.maximum(upper, lower), np.minimum(upper, lower))
        while (roots != (shorter := roots[roots])).any():
            roots = shorter
        is_apart = roots[upper] != roots[lower]
        upper, lower = roots[upper[is_apart]], roots[lower[is_apart]]
    return starts, ends, np.unique(roots, return_inverse=True)[1]


def connected(inside: np.ndarray) -> tuple[np.ndarray, int]:
    """Each pixel's object, from 1 in the order of their first pixels, and their number."""
    starts, ends, objects = _runs(inside)
    labels = np.zeros(inside.shape, np.int32)
    labels[inside] = np.repeat(objects.astype(np.int32) + 1, ends - starts)
    return labels, int(objects.max(initial=-1)) + 1


def connected_boxes(inside: np.ndarray) -> np.ndarray:
    """Each object's left, top, right and bottom."""
    starts, ends, objects = _runs(inside)
    rows, columns = np.divmod(starts, inside.shape[1] + 1)
    boxes = np.tile([inside.size, inside.size, 0, 0], (objects.max(initial=-1) + 1, 1))
    np.minimum.at(boxes[:, :2], objects, np.column_stack([columns, rows]))
    np.maximum.at(boxes[:, 2:], objects, np.column_stack([columns + ends - starts, rows + 1]))
    return boxes
