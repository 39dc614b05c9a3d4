"""A large image in overlapping tiles, and the objects of all tiles as one list."""

from collections.abc import Callable
from itertools import combinations, product

import numpy as np

from shuffleformer.tasks.detection.geometry import areas, clipped, intersections, ious, suppress

BORDER = 4  # a box that comes within so many pixels of a tile's inner edge may be cut by it
SAME_PIECE = 0.5  # the IoU of two pieces, within what both tiles see
LIKE_SCORES = 0.4  # a piece with less than this share of another's score does not enlarge it


def _spans(length: int, window: int, overlap: int) -> list[tuple[int, int]]:
    count = 1 + max(-(-(length - window) // (window - min(overlap, window // 2))), 0)
    starts = np.linspace(0, max(length - window, 0), count).round().astype(int).tolist()
    return [(start, min(start + window, length)) for start in starts]


def detect_in_tiles(
    detect: Callable[[np.ndarray], np.ndarray], image: np.ndarray, window: tuple[int, ...], overlap: int
) -> np.ndarray:
    """`detect` gives the objects of an image that is no larger than `window`, a height and a width.

    Tiles overlap by at least `overlap`, or by half.
    """
    height, width = image.shape[:2]
    spans = product(_spans(height, window[0], overlap), _spans(width, window[1], overlap))
    tiles = np.array([(left, top, right, bottom) for (top, bottom), (left, right) in spans])
    if len(tiles) == 1:
        return detect(image)
    # Where a tile sees an object whole. An edge of the image cuts nothing.
    interiors = np.where(tiles == (0, 0, width, height), (-np.inf, -np.inf, np.inf, np.inf), tiles)
    interiors += (BORDER, BORDER, -BORDER, -BORDER)
    whole, pieces = [], []
    for number, (left, top, right, bottom) in enumerate(tiles):
        found = detect(image[top:bottom, left:right])
        found["box"] += (left, top, left, top)
        boxes = found["box"][:, None]
        within = np.all(boxes[..., :2] >= interiors[:, :2], 2) & np.all(boxes[..., 2:] <= interiors[:, 2:], 2)
        whole.append(found[within[:, number]])
        pieces.append(found[~within.any(1)])  # the other cut ones are left to the tile that sees more of them
    return suppress(np.concatenate([*whole, _joined(pieces, tiles)]))


def _joined(pieces: list[np.ndarray], tiles: np.ndarray) -> np.ndarray:
    """The objects that no tile sees whole. Pieces belong together if they agree where their tiles overlap."""
    found, firsts = np.concatenate(pieces), np.cumsum([0, *map(len, pieces)])
    groups, overlap = np.arange(len(found)), intersections(tiles, tiles) > 0
    for a, b in (pair for pair in combinations(range(len(tiles)), 2) if overlap[pair]):
        shared, ours, theirs = clipped(tiles[a], tiles[b]), pieces[a], pieces[b]
        agree = ious(clipped(ours["box"], shared), clipped(theirs["box"], shared)) > SAME_PIECE
        agree &= ours["label"][:, None] == theirs["label"]
        agree &= np.abs(np.log(ours["score"][:, None] / theirs["score"])) < -np.log(LIKE_SCORES)
        for i, j in np.argwhere(agree):
            groups[groups == groups[firsts[b] + j]] = groups[firsts[a] + i]
    leaders = np.unique(groups)
    for leader in leaders:
        members = found[groups == leader]
        found["box"][leader] = (*members["box"][:, :2].min(0), *members["box"][:, 2:].max(0))
        found["score"][leader] = np.average(members["score"], weights=areas(members["box"]) + 1e-6)
    return found[leaders]
