"""A segmenter's classes at other positions than its pixels'."""

from collections.abc import Callable
from typing import Any

import numpy as np

VALUES_AT_ONCE = 2**21
_UNDECIDED = -1


def likeliest(
    logits: Any,
    ys: np.ndarray,
    xs: np.ndarray,
    send: Callable[[np.ndarray], Any] = np.asarray,
    fetch: Callable[[Any], np.ndarray] = np.asarray,
) -> np.ndarray:
    """The argmax of (H, W, classes) logits that are interpolated bilinearly at the rows `ys` and columns `xs`.

    A class that wins at four neighbouring pixels wins between them, so only the borders are interpolated.
    `send` and `fetch` turn numpy's arrays into those of `logits`, and back.
    """
    height, width, classes = logits.shape
    winners = np.pad(fetch(logits.argmax(2)).astype(np.int32), (0, 1), "edge")
    corner = winners[:-1, :-1]
    unanimous = (corner == winners[1:, :-1]) & (corner == winners[:-1, 1:]) & (corner == winners[1:, 1:])
    decided = np.where(unanimous, corner, _UNDECIDED)

    def interpolated(y: np.ndarray, x: np.ndarray) -> Any:
        top, left = y.astype(int), x.astype(int)
        rows = (top, 1 - (y - top)), (np.minimum(top + 1, height - 1), y - top)
        columns = (left, 1 - (x - left)), (np.minimum(left + 1, width - 1), x - left)
        return sum(
            logits[send(row), send(column)] * send((row_share * column_share).astype(np.float32))[:, None]
            for row, row_share in rows
            for column, column_share in columns
        )

    labels = np.empty((len(ys), len(xs)), np.int16 if classes < 2**15 else np.int32)
    strip_rows, step = max(VALUES_AT_ONCE // len(xs), 1), max(VALUES_AT_ONCE // classes, 1)
    for first in range(0, len(ys), strip_rows):
        strip, strip_ys = labels[first : first + strip_rows], ys[first : first + strip_rows]
        strip[:] = decided[strip_ys.astype(int)][:, xs.astype(int)]
        rows, columns = np.nonzero(strip == _UNDECIDED)
        for start in range(0, len(rows), step):
            row, column = rows[start : start + step], columns[start : start + step]
            strip[row, column] = fetch(interpolated(strip_ys[row], xs[column]).argmax(1))
    return labels


def confidence(
    logits: Any, ys: np.ndarray, xs: np.ndarray, fetch: Callable[[Any], np.ndarray] = np.asarray
) -> np.ndarray:
    """The highest probability, from 0 to 255, at the pixels of (H, W, classes) logits that are nearest to these."""
    height, width, classes = logits.shape
    scores, rows = np.empty((height, width), np.uint8), max(VALUES_AT_ONCE // 8 // (width * classes), 1)
    for first in range(0, height, rows):
        planes = np.moveaxis(fetch(logits[first : first + rows]), 2, 0).copy()  # numpy is slow along a short axis
        scores[first : first + rows] = np.rint(255 / np.exp(planes - planes.max(0)).sum(0))
    return scores[:, xs.round().astype(int)][ys.round().astype(int)]
