"""An image's identity, by content: it survives renaming, re-saving and resizing, though not cropping."""

import hashlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from PIL import Image

from shuffleformer.console import Meter
from shuffleformer.datasets.images import Images
from shuffleformer.images.decoding import UnreadableImage, read_image
from shuffleformer.machine import usable_cores

SIDE, BITS = 16, 128
# An image's `look` has a bit for each side of a fixed plane on which the edges of its thumbnail lie. Another image is
# the same if at most `radius` bits differ. Runs store these, so the way they are made must never change.
MARK = np.dtype([("digest", "<u8"), ("look", "u1", BITS // 8), ("colour", "u1", 3), ("radius", "i1")])
MAX_RADIUS, MARGIN = 26, 20
COLOUR_TOLERANCE = 8
# Between the thumbnails of two copies, in grey levels.
TYPICAL_TOLERANCE, WORST_TOLERANCE = 4, 16
NEIGHBOURS = 16
MAX_THREADS = 4  # each holds a whole image


@dataclass(frozen=True)
class Identities:
    marks: np.ndarray  # a MARK for each image. An unreadable one has a negative radius
    groups: np.ndarray  # for each image, the position of the first of its copies


def identify(images: Images) -> Identities:
    """Reads every image once. The time to compare them grows with the square of their number."""
    marks, thumbnails = _read_all(images)
    mirrors, mirrored = marks.copy(), thumbnails[:, :, ::-1]
    mirrors["look"] = _looks(mirrored)
    pairs = []
    for position, same, nearest in _compare(marks, thumbnails, marks, thumbnails):
        pairs += [(position, other) for other in same]
        # Where different images look alike, as digits do, a mark stops well short of the next.
        marks["radius"][position] = max(nearest - MARGIN, 0.4 * nearest)
    for position, same, _ in _compare(mirrors, mirrored, marks, thumbnails):
        pairs += [(position, other) for other in same]
    return Identities(marks, first_of_groups(len(marks), pairs))


def _compare(
    marks: np.ndarray, thumbnails: np.ndarray, others: np.ndarray, their_thumbnails: np.ndarray
) -> Iterator[tuple[int, list[int], float]]:
    """For each that is near any of `others` but its own: those that are the same, and how near the next one is."""
    for position, distances in enumerate(_distances(marks, others)):
        near = np.flatnonzero(distances <= MAX_RADIUS + MARGIN)
        near = near[_same_colour(others[near], marks[position]) & (others["radius"][near] >= 0)]
        near = near[np.argsort(distances[near], kind="stable")[:NEIGHBOURS]]
        if (near != position).any() and marks["radius"][position] >= 0:
            gaps = np.abs(their_thumbnails[near].astype(np.float32) - thumbnails[position])
            same = (np.sqrt(np.mean(gaps**2, (1, 2))) <= TYPICAL_TOLERANCE) & (gaps.max((1, 2)) <= WORST_TOLERANCE)
            yield position, near[same].tolist(), distances[near[~same]].min(initial=MAX_RADIUS + MARGIN)


def first_of_groups(count: int, pairs: Iterable[Iterable[int]]) -> np.ndarray:
    """For each position, the lowest that a chain of pairs leads to."""
    earlier = list(range(count))

    def first(position: int) -> int:
        while earlier[position] != position:
            earlier[position] = earlier[earlier[position]]
            position = earlier[position]
        return position

    for pair in pairs:
        older, newer = sorted(map(first, pair))
        earlier[newer] = older
    return np.fromiter(map(first, range(count)), np.int64, count)


def marks_of(images: Images) -> np.ndarray:
    """For looking images up among stored marks."""
    return _read_all(images)[0]


def digests_of(images: Images) -> np.ndarray:
    """The `digest` of each mark, which needs no decoding."""
    return np.array([_digest(images, index) for index in range(len(images))], np.uint64)


def among(marks: np.ndarray, known: np.ndarray, *, loosely: bool = False) -> np.ndarray:
    """Which of `marks` are images of `known`. `loosely` adds those that a re-saved one could be mistaken for."""
    found = np.isin(marks["digest"], known["digest"])
    known = known[known["radius"] >= 0]
    radii = MAX_RADIUS if loosely else known["radius"]
    rest = np.flatnonzero(~found & (marks["radius"] >= 0))
    for position, distances in zip(rest, _distances(marks[rest], known), strict=True):
        found[position] = _same_colour(known[distances <= radii], marks[position]).any()
    return found


def _same_colour(marks: np.ndarray, mark: np.ndarray) -> np.ndarray:
    return np.abs(marks["colour"].astype(np.int16) - mark["colour"]).max(1) <= COLOUR_TOLERANCE


def look_vectors(marks: np.ndarray) -> np.ndarray:
    """Of 1 and -1."""
    return np.unpackbits(marks["look"], axis=1) * np.float32(2) - 1


def _distances(marks: np.ndarray, others: np.ndarray) -> Iterator[np.ndarray]:
    """For each of `marks`, the bits in which its look differs from each other's."""
    ours, theirs = look_vectors(marks), look_vectors(others)
    for start in range(0, len(ours), 256):
        yield from (BITS - ours[start : start + 256] @ theirs.T) / 2


def _read_all(images: Images) -> tuple[np.ndarray, np.ndarray]:
    marks, thumbnails = np.zeros(len(images), MARK), np.zeros((len(images), SIDE, SIDE), np.uint8)
    pool = ThreadPoolExecutor(min(usable_cores(), MAX_THREADS))
    try:
        with Meter("identifying", len(images)) as meter:
            for index, (mark, thumbnail) in enumerate(pool.map(partial(_read, images), range(len(images)))):
                marks[index], thumbnails[index] = mark, thumbnail
                meter.advance(1, 1)
    finally:
        pool.shutdown(cancel_futures=True)
    marks["look"] = _looks(thumbnails) * (marks["radius"] >= 0)[:, None]
    return marks, thumbnails


def _digest(images: Images, index: int) -> int:
    return int(images.digest(index)[:16] or "0", 16)


def _read(images: Images, index: int) -> tuple[tuple, np.ndarray | int]:
    try:
        image = read_image(images[index], lambda size: min(size) / (8 * SIDE))
    except UnreadableImage:  # whoever trains on it or scores it will name it
        return (_digest(images, index), 0, 0, -1), 0
    small = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR)
    return (_digest(images, index), 0, np.asarray(small).mean((0, 1)).round(), MAX_RADIUS), np.asarray(
        small.convert("L")
    )


def _looks(thumbnails: np.ndarray) -> np.ndarray:
    steps = (np.diff(thumbnails.astype(np.float32), axis=axis).reshape(-1, SIDE * (SIDE - 1)) for axis in (1, 2))
    planes, offsets = _planes()
    return np.packbits(np.column_stack(list(steps)) @ planes.T > offsets, axis=1)


@cache
def _planes() -> tuple[np.ndarray, np.ndarray]:
    """From a hash, since NumPy does not promise the same random numbers. The offsets steady a blank image's look."""
    edges = 2 * SIDE * (SIDE - 1)
    bits = np.unpackbits(np.frombuffer(hashlib.shake_128(b"look").digest(BITS * (edges + 1) // 8), np.uint8))
    signs = bits.reshape(BITS, edges + 1) * np.float32(2) - 1
    return np.ascontiguousarray(signs[:, 1:]), signs[:, 0] * 20.5
