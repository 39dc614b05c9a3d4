"""The last layer's bias that makes each class as large as it is labelled.

Class weights multiply the odds that a network learns, so every border moves away from the rarer class. Dividing the
odds again would lose the classes that it is unsure of, such as thin ones.
"""

import numpy as np

VIEW_SIDE, MATCHED_LOGITS = 384, 2**23  # at most
SWEEPS, DAMPING = 8, 0.5
SLACK = 1  # of a bias, beyond what would undo its weight


def area_views(train: int, val: int) -> int:
    """The number of training images that the bias is fitted to."""
    return min(max(2 * val, 8), 32, train)


def matching_bias(logits: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For (classes, pixels) logits. The commonest class, and any that `truth` lacks, keep a bias of 0.

    No bias is positive, or the objects that are found would swell to make up for those that are missed.
    """
    counts, bias = np.bincount(truth, minlength=len(logits)), np.zeros(len(logits), np.float32)
    commonest, pixels = counts.argmax(), np.arange(len(truth))
    lowest = -np.log(np.maximum(weights / max(weights[commonest], 1e-9), 1)) - SLACK
    for _ in range(SWEEPS):
        shifted = logits + bias[:, None]
        winners, best = shifted.argmax(0), shifted.max(0)
        shifted[winners, pixels] = -np.inf
        second = shifted.max(0)
        for index in np.flatnonzero((counts > 0) & (np.arange(len(counts)) != commonest)):
            # A pixel goes to the class once its bias makes up for this lag.
            lags = np.where(winners == index, second, best) - logits[index]
            wanted = np.partition(lags, counts[index])[counts[index]]
            bias[index] += DAMPING * (np.clip(wanted, lowest[index], 0) - bias[index])
    return bias
