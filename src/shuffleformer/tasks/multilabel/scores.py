"""Average precision, F1 and thresholds, from (images, classes) of truths and of logits."""

import numpy as np

from shuffleformer.tasks.findings import Metrics
from shuffleformer.tasks.inference import percent
from shuffleformer.tasks.operating_points import auroc, cuts

THRESHOLD = 0.5
MIN_EXAMPLES = 10  # with and without a class, for it to get a threshold of its own


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits.astype(np.float64)))


def average_precision(truths: np.ndarray, logits: np.ndarray) -> float:
    """Without interpolation, as scikit-learn has it."""
    _, chosen, hits = cuts(truths, logits)
    return percent(np.diff(hits, prepend=0) @ (hits / chosen), hits[-1])


def best_threshold(truths: np.ndarray, logits: np.ndarray) -> float:
    """The probability with the best F1, half-way between two images. One half stays unless it is beaten."""
    if min(truths.sum(), (~truths).sum()) < MIN_EXAMPLES:
        return THRESHOLD
    levels, chosen, hits = cuts(truths, logits)
    f1 = (2 * hits / (chosen + truths.sum()))[:-1]
    if not len(f1) or f1.max() <= 2 * (truths & (logits >= 0)).sum() / ((logits >= 0).sum() + truths.sum()):
        return THRESHOLD
    return float(sigmoid(levels[f1.argmax() :][:2].mean()).clip(1e-6))


def best_thresholds(truths: np.ndarray, logits: np.ndarray) -> list[float]:
    return list(map(best_threshold, truths.T, logits.T))


def multilabel_metrics(
    truths: np.ndarray, logits: np.ndarray, guesses: np.ndarray, thresholds: np.ndarray, classes: list[str]
) -> Metrics:
    """The means are over the classes that some image has."""
    present, guessed, right = truths.sum(0), guesses.sum(0), (truths & guesses).sum(0)
    per_class: Metrics = {
        classes[i]: {
            "ap": average_precision(truths[:, i], logits[:, i]),
            "precision": percent(right[i], guessed[i]),
            "recall": percent(right[i], present[i]),
            "f1": percent(2 * right[i], present[i] + guessed[i]),
            "auroc": auroc(truths[:, i], logits[:, i]),
            "threshold": float(thresholds[i]),
            "samples": int(present[i]),
        }
        for i in np.flatnonzero(present + guessed)
    }
    scored = [row for row in per_class.values() if row["samples"]]
    means = {key: sum(row[key] for row in scored) / max(len(scored), 1) for key in ("ap", "f1")}
    loss = float(np.logaddexp(0, np.where(truths, -logits, logits)).sum(1).mean())
    return {"samples": len(truths), "map": means["ap"], "f1": means["f1"], "per_class": per_class, "loss": loss}
