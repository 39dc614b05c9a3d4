"""How one class's score ranks the images, and what a threshold on it gives. Nothing is scored where it was tuned."""

from collections.abc import Iterator
from math import floor, log10
from typing import Any

import numpy as np

from shuffleformer.datasets.dataset import Dataset
from shuffleformer.datasets.holdout.identity import digests_of
from shuffleformer.datasets.images import Images
from shuffleformer.store.calibration import Calibration
from shuffleformer.tasks.findings import Findings, OperatingPoint
from shuffleformer.tasks.inference import percent

FOLDS = 5
RECALLS = (80, 90, 95, 99)
# Of the classes that are shown.
COLORS: list[Any] = [
    tuple(bytes.fromhex(rgb))
    for rgb in ("2463c4", "e07b1a", "2a9d5c", "c8324b", "8a5cc8", "7a5230", "12a5b8", "5b6675")
]


def tuned_on(data: Dataset, images: Images) -> dict[str, bytes]:
    """A calibration's record of these validation images. Each gets a fold, which is that of its whole group."""
    ids = np.arange(len(data.val)) if data.studied.val_ids is None else data.studied.val_ids
    fold_of = dict(zip(map(str, data.val.images), np.unique(ids, return_inverse=True)[1] % FOLDS, strict=True))
    own = bytes(int(fold_of[str(image)]) for image in images)
    return {"tuned_on": digests_of(images).astype("<u4").tobytes(), "tuned_folds": own}


def tuned_folds(calibration: Calibration | None, images: Images) -> np.ndarray:
    """Each image's, or -1 if the calibration was not tuned on it."""
    if not (calibration and calibration.tuned_on):
        return np.full(len(images), -1)
    fold_of = dict(zip(np.frombuffer(calibration.tuned_on, "<u4").tolist(), calibration.tuned_folds, strict=True))
    return np.array([fold_of.get(digest, -1) for digest in digests_of(images).astype("<u4").tolist()])


def folds(fold_of: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The rows to tune on, and those to score with the result. Rows of the fold -1 take no part."""
    for fold in np.unique(fold_of[fold_of >= 0]):
        yield np.flatnonzero((fold_of >= 0) & (fold_of != fold)), np.flatnonzero(fold_of == fold)


def cuts(truths: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each distinct score, from the highest: itself, the images that reach it, and the hits among them."""
    order = np.argsort(-scores, kind="stable")
    lasts = np.flatnonzero(np.diff(scores[order], append=-np.inf))
    return scores[order][lasts], lasts + 1, truths[order].cumsum()[lasts]


def auroc(truths: np.ndarray, scores: np.ndarray) -> float | None:
    """In percent; nothing unless there are images with and without the class."""
    if truths.all() or not truths.any():
        return None
    _, chosen, hits = cuts(truths, scores)
    alarms = chosen - hits
    return percent(np.diff(alarms, prepend=0) @ (hits - np.diff(hits, prepend=0) / 2), hits[-1] * alarms[-1])


def threshold_for(recall: int, positives: np.ndarray) -> float:
    """What that percentage of further images of the class is expected to reach, rounded down to two digits."""
    score = max(float(np.sort(positives)[max((100 - recall) * (len(positives) + 1) // 100 - 1, 0)]), 1e-30)
    digits = 1 - floor(log10(score))
    return floor(score * 10**digits) / 10**digits


def _point(name: str, recall: int, truths: np.ndarray, scores: np.ndarray, fold_of: np.ndarray) -> OperatingPoint:
    chosen = np.zeros(len(truths), bool)
    for tuned, scored in folds(fold_of):
        chosen[scored] = scores[scored] >= threshold_for(recall, scores[tuned][truths[tuned]])
    hits = (chosen & truths).sum()
    rates = percent(hits, truths.sum()), percent(hits, chosen.sum())
    return OperatingPoint(name, recall, threshold_for(recall, scores[truths]), *rates)


def precision_against_recall(names: list[str], truths: np.ndarray, scores: np.ndarray, fold_of: np.ndarray) -> Findings:
    """From (images, classes) of each, for the rarest classes. An image of the fold -1 is a group of its own."""
    fold_of = np.where(fold_of < 0, np.argsort(np.argsort(truths.argmax(1), kind="stable")) % FOLDS, fold_of)
    counts = truths.sum(0)
    shown = sorted([i for i in np.argsort(counts, kind="stable") if 0 < counts[i] < len(truths)][: len(COLORS)])
    found = Findings()
    for i, color in zip(shown, COLORS, strict=False):
        _, chosen, hits = cuts(truths[:, i], scores[:, i])
        best_beyond = np.maximum.accumulate((hits / chosen)[::-1])[::-1]
        found.lines.append(
            (names[i], color, best_beyond[np.searchsorted(100 * hits, np.arange(101) * counts[i])].tolist())
        )
        # A recall of 90% can be aimed at from nine images on.
        reachable = (recall for recall in RECALLS if (100 - recall) * (counts[i] + 1) >= 100)
        if len(np.unique(fold_of[truths[:, i]])) > 1:
            own = truths[:, i], scores[:, i], fold_of
            found.operating_points += (_point(names[i], recall, *own) for recall in reachable)
    return found
