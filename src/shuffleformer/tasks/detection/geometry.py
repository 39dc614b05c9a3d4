"""From a network's places to objects. A box is left, top, right and bottom."""

import numpy as np

FOUND = np.dtype([("box", "<f4", 4), ("label", "<i4"), ("score", "<f4")])

STRIDES = (8, 16, 32)
USUAL_CELLS = 4  # the side of a level's usual object, in its cells
MAX_LOG_SIZE = 4  # keeps a wild output finite
LEAST_SCORE = 0.02
SAME_OBJECT, SAME_BOX = 0.45, 0.9  # the IoU from which boxes of one class, and of two, are taken for one object
VOTING = 0.55  # the IoU from which a suppressed box has a say in the one that is kept


def grid(height: int, width: int) -> np.ndarray:
    """The x and y of the middle of each place in an image of this size, and its stride."""
    levels = []
    for stride in STRIDES:
        rows, columns = np.indices((-(-height // stride), -(-width // stride))).reshape(2, -1) + 0.5
        levels.append(stride * np.stack([columns, rows, np.ones_like(rows)], 1))
    return np.concatenate(levels, dtype=np.float32)


def decode(outputs: np.ndarray, height: int, width: int) -> np.ndarray:
    """The candidates in one image's (places, classes + 4) outputs. There are at most half as many as places."""
    scores = 1 / (1 + np.exp(-outputs[:, :-4].clip(min=-30)))
    places, labels = np.nonzero(scores > LEAST_SCORE)
    best = np.argsort(-scores[places, labels], kind="stable")[: len(outputs) // 2]
    places, labels = places[best], labels[best]
    cells, raw = grid(height, width)[places], outputs[places, -4:]
    centres = cells[:, :2] + raw[:, :2] * cells[:, 2:]
    halves = np.exp(raw[:, 2:].clip(max=MAX_LOG_SIZE)) * cells[:, 2:] * USUAL_CELLS / 2
    found = np.empty(len(places), FOUND)
    found["box"] = np.hstack([centres - halves, centres + halves])
    found["label"], found["score"] = labels, scores[places, labels]
    return found


def counted(objects: np.ndarray) -> np.ndarray:
    """Those of these labelled objects that a detector is to find."""
    return objects[~(objects["crowd"] | objects["difficult"])]


def areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2] - boxes[..., 0]).clip(min=0) * (boxes[..., 3] - boxes[..., 1]).clip(min=0)


def clipped(boxes: np.ndarray, region: np.ndarray | tuple[float, ...]) -> np.ndarray:
    left, top, right, bottom = region
    return boxes.clip((left, top, left, top), (right, bottom, right, bottom))


def intersections(some: np.ndarray, others: np.ndarray) -> np.ndarray:
    """(some, others)."""
    across, down = (
        np.minimum(some[:, None, i + 2], others[:, i + 2]) - np.maximum(some[:, None, i], others[:, i]) for i in (0, 1)
    )
    return np.maximum(across, 0) * np.maximum(down, 0)


def ious(some: np.ndarray, others: np.ndarray) -> np.ndarray:
    shared = intersections(some, others)
    return shared / np.maximum(areas(some)[:, None] + areas(others) - shared, 1e-9)


def suppress(found: np.ndarray) -> np.ndarray:
    """One for each object, the best first. Its box is the mean of those that agree on it, weighted by their scores."""
    found = found[np.argsort(-found["score"], kind="stable")]
    boxes, labels, weights = found["box"].copy(), found["label"].copy(), found["score"] ** 2
    left, kept = np.arange(len(found)), []
    while len(left):
        kept.append(best := left[0])
        overlaps, same = ious(boxes[best, None], boxes[left])[0], labels[left] == labels[best]
        overlaps[0] = 1  # also for an empty box
        # A vote fades towards its limit, so that an engine's rounding cannot make the box jump.
        votes = np.maximum(overlaps - VOTING, 0) * same * weights[left]
        found["box"][best] = votes @ boxes[left] / votes.sum()
        left = left[overlaps < np.where(same, SAME_OBJECT, SAME_BOX)]
    return found[kept]
