"""How far a score could move on other images of the same kind. Intervals are at 95% confidence, in percent."""

from collections.abc import Callable
from math import sqrt

import numpy as np

Z = 1.959964
RESAMPLES = 1000
MIN_PARTS = 5


def sum_and_error(values: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """The sum over the images, and its standard error if whole groups are drawn."""
    sums = np.bincount(np.unique(groups, return_inverse=True)[1], values)
    return float(sums.sum()), float(sums.std() * len(sums) ** 0.5)


def share_interval(hits: float, count: int) -> list[float]:
    """Wilson's, which stays honest at 0 and 100%."""
    middle, reach = hits + Z**2 / 2, Z * sqrt(hits * (count - hits) / count + Z**2 / 4)
    return [min(max(100 * (middle + side * reach) / (count + Z**2), 0.0), 100.0) for side in (-1, 1)]


def resampled_intervals(parts: np.ndarray, score: Callable[[np.ndarray], dict[str, float]]) -> dict[str, list[float]]:
    """The percentile bootstrap of scores that come from a sum of counts, one part for each image or group of them."""
    if len(parts) < MIN_PARTS:
        return {}
    draws = np.random.default_rng(0).multinomial(len(parts), np.full(len(parts), 1 / len(parts)), RESAMPLES)
    scores = [score(total) for total in np.tensordot(draws.astype(float), parts.astype(float), 1)]
    return {name: np.percentile([each[name] for each in scores], (2.5, 97.5)).tolist() for name in scores[0]}
