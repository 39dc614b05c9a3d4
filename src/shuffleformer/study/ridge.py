"""How well some features tell the classes: ridge regression, scored on each group by a fit to all the others.

That has a closed form, so it takes milliseconds, and no draw of folds adds noise to a comparison.
"""

import numpy as np

from shuffleformer.tasks.intervals import sum_and_error

PENALTIES = (0.1, 0.3, 1, 3)  # for features of unit mean length
# To be clearly better, an error must be lower by this share, and by this many standard errors.
LEAST_GAIN, LEAST_DEVIATIONS = 0.02, 1.3
# A fit that gets less than this share of the way from chance to all is blind. Beating it by luck is easy.
BLIND, DEVIATIONS_OVER_BLIND = 0.15, 2


class CrossValidation:
    def __init__(self, features: np.ndarray, wanted: np.ndarray, strata: np.ndarray, groups: np.ndarray) -> None:
        """`wanted` is (images, classes) of 0 and 1. Every stratum counts alike."""
        _, stratum, sizes = np.unique(strata, return_inverse=True, return_counts=True)
        weights = len(strata) / len(sizes) / sizes[stratum]
        self._groups, self._mean = np.unique(groups, return_inverse=True)[1], features.mean(0)
        self._scale = np.sqrt(features.var(0).sum() + 1e-12)
        self._inputs = self._standardised(features)
        roots = np.sqrt(weights)[:, None]
        spread, axes = np.linalg.eigh(roots * (self._inputs @ self._inputs.T) * roots.T)
        fits = (self._fit((roots * axes / (spread + penalty)) @ (roots * axes).T, wanted) for penalty in PENALTIES)
        self._inverse, self._duals, self._misses = min(fits, key=lambda fit: weights @ (fit[2] ** 2).sum(1))
        self.errors = weights * (self._misses**2).sum(1)
        self.guesses = (wanted - self._misses).argmax(1)
        self.accuracy = float(np.average(wanted[np.arange(len(wanted)), self.guesses], weights=weights))
        chance = float(np.average(wanted, 0, weights).max())
        self.is_blind = self.accuracy - chance < BLIND * (1 - chance)

    def _standardised(self, features: np.ndarray) -> np.ndarray:
        return np.pad((features.astype(np.float64) - self._mean) / self._scale, ((0, 0), (0, 1)), constant_values=1)

    def _fit(self, inverse: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        duals, misses = inverse @ wanted, np.empty(wanted.shape)
        for rows in (np.flatnonzero(self._groups == group) for group in range(self._groups.max() + 1)):
            misses[rows] = np.linalg.solve(inverse[np.ix_(rows, rows)], duals[rows])
        return inverse, duals, misses

    def guesses_for(self, rows: np.ndarray, features: np.ndarray) -> np.ndarray:
        """For other features of the images in `rows`, each from the fit without its group."""
        kernel = self._standardised(features) @ self._inputs.T
        own_group = self._groups[rows, None] == self._groups
        return (kernel @ self._duals - (kernel @ self._inverse * own_group) @ self._misses).argmax(1)

    def is_clearly_better(self, other: "CrossValidation") -> bool:
        """Both are of the same images."""
        gain, error = sum_and_error(other.errors - self.errors, self._groups)
        noise = error * (DEVIATIONS_OVER_BLIND if other.is_blind else LEAST_DEVIATIONS)
        return bool(gain > max(LEAST_GAIN * other.errors.sum(), noise))
