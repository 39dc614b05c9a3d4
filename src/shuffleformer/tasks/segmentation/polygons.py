"""One polygon for each object, which holds the centres of exactly its pixels. A pixel's corners are whole numbers."""

import numpy as np


def outlines(
    labels: np.ndarray, kept: np.ndarray, corner: tuple[int, int]
) -> tuple[np.ndarray, list[list[int]], list[list[list[float]]]]:
    """The number, the box and the polygon of each `kept` object of `labels`, whose top left lies at `corner`.

    A polygon reaches each hole by a cut of no width, as COCO's and CVAT's must.
    """
    if not kept.any():
        return np.zeros(0, int), [], []
    points, starts = _rings(kept[labels])
    ends = np.append(starts[1:], len(points))
    following = np.arange(1, len(points) + 1)
    following[ends - 1] = starts
    steps = points[following] - points
    is_corner = np.empty(len(points), bool)
    is_corner[following] = steps[:, 0] * steps[following, 1] != steps[:, 1] * steps[following, 0]

    # A ring's highest point lies on a pixel's top edge. Below it is the object, or else a hole in it.
    tops = np.lexsort((points[:, 1], np.repeat(starts, ends - starts)))[starts]
    numbers = labels[points[tops, 1].astype(int), points[tops, 0].astype(int)]
    is_outer, holes = numbers > 0, tops[numbers == 0]
    boxes = np.hstack([np.minimum.reduceat(points, starts) + corner, np.maximum.reduceat(points, starts) + corner])

    # The cut runs from a hole's top straight up to the next ring. Both of its ends are passed twice.
    by_column = np.lexsort(points.T[::-1])
    above = by_column[by_column.argsort()[holes] - 1]
    twice = np.concatenate([holes, above])
    is_corner[twice] = True
    points, following, is_corner = (np.concatenate([one, one[twice]]) for one in (points, following, is_corner))
    following[np.concatenate([above, holes])] = np.arange(len(points) - len(twice), len(points))

    polygons = _walk((points + corner).tolist(), following.tolist(), is_corner.tolist(), starts[is_outer].tolist())
    return numbers[is_outer], boxes[is_outer].astype(int).tolist(), polygons


def _rings(inside: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The x and y of all outlines' points, each the middle of a pixel's edge, and where each outline starts."""
    import contourpy

    padded = np.pad(inside, 1)
    rows, columns = (_telling(lines) for lines in (padded, padded.T))
    grid = padded[rows][:, columns]
    tracer = contourpy.contour_generator(columns - 0.5, rows - 0.5, grid, line_type="ChunkCombinedOffset")
    points, offsets = (np.asarray(chunks[0]) for chunks in tracer.lines(0.499))  # under a half, so that a corner joins
    points = np.delete(points, offsets[1:] - 1, 0)  # each ring's last is its first again
    return (2 * points).round() / 2, offsets[:-1].astype(int) - np.arange(len(offsets) - 1)


def _telling(lines: np.ndarray) -> np.ndarray:
    """Those that differ from a neighbour. The tracer takes 28 bytes a pixel, and needs no others."""
    changes = np.flatnonzero((lines[1:] != lines[:-1]).any(1))
    return np.union1d(changes, changes + 1)


def _walk(
    points: list[list[float]], following: list[int], is_corner: list[bool], starts: list[int]
) -> list[list[list[float]]]:
    polygons = []
    for start in starts:
        polygon, here = [], start
        while True:
            if is_corner[here]:
                polygon.append(points[here])
            if (here := following[here]) == start:
                break
        polygons.append(polygon)
    return polygons
