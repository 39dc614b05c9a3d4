"""Each vector's nearest others, in bounded memory."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

BLOCK_VALUES = 2**24
# Among more vectors than this, neighbours are picked along the leading principal axes alone.
EXACT_COUNT, SEARCH_WIDTH = 20_000, 128


class Neighbours(NamedTuple):
    positions: np.ndarray  # (vectors, count)
    cosines: np.ndarray


def blocks(rows: int, values_each: int) -> Iterator[slice]:
    step = max(BLOCK_VALUES // max(values_each, 1), 1)
    return (slice(start, start + step) for start in range(0, rows, step))


def nearest(vectors: np.ndarray, count: int) -> Neighbours:
    """By angle. With too few vectors, each gets all the others."""
    total, width = vectors.shape
    count = min(count, total - 1)
    vectors = _to_unit_length(vectors.astype(np.float32))
    searched = vectors
    if total > EXACT_COUNT and width > SEARCH_WIDTH:
        axes = np.linalg.eigh(vectors.T @ vectors)[1][:, -SEARCH_WIDTH:]
        searched = _to_unit_length(vectors @ np.ascontiguousarray(axes))
    found = Neighbours(np.empty((total, count), np.int64), np.empty((total, count), np.float32))
    for block in blocks(total, max(total, width)):
        cosines = searched[block] @ searched.T
        rows = np.arange(len(cosines))
        cosines[rows, rows + block.start] = -np.inf
        for rank in range(count):  # a few passes of argmax are quicker than one of argpartition
            found.positions[block, rank] = best = cosines.argmax(1)
            found.cosines[block, rank] = np.einsum("ij,ij->i", vectors[block], vectors[best])
            cosines[rows, best] = -np.inf
    return found


def _to_unit_length(vectors: np.ndarray) -> np.ndarray:
    vectors /= np.sqrt(np.einsum("ij,ij->i", vectors, vectors)).clip(min=1e-12)[:, None]
    return vectors
