"""Logistic regression on frozen features, with its L2 penalty chosen by cross-validation."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shuffleformer.tasks.intervals import sum_and_error
from shuffleformer.tasks.lbfgs import minimise

FOLDS = 5
# Beyond this many images, one fold is enough to choose the penalty by.
IMAGES_FOR_ALL_FOLDS = 2_500
# Against the summed loss, for features of unit mean variance, from the strongest down.
PENALTIES = tuple(10 ** (exponent / 2) for exponent in range(7, -2, -1))
# This one suits most data, and a choice on few groups is mostly noise. So another must win by these standard errors.
USUAL_PENALTY, LEAST_DEVIATIONS = 10, 1.5
ITERATIONS = 40
# A strong penalty is underconfident, and a weak one overconfident. So each is judged after temperature scaling.
GAINS = tuple(2 ** (exponent / 4) for exponent in range(-12, 13))

Folds = list[tuple[np.ndarray, np.ndarray]]  # the images that each fits to, and those that it leaves out


@dataclass(frozen=True)
class Probe:
    rows: np.ndarray  # (classes, features + 1) with the bias last, for the features as they were given
    held_out: np.ndarray  # the images that some fold left out: all of them, if they are few or all folds are asked for
    held_out_logits: np.ndarray  # each from a fit that had seen neither it nor its group
    held_out_loss: float


class _Trial(NamedTuple):
    losses: np.ndarray  # of each image that the searched folds leave out
    penalty: float
    gain: float
    changes: list[np.ndarray]  # of each searched fold


class _Problem:
    """The features centred and turned to their principal axes, along which L-BFGS needs few steps.

    All share one scale: a scale for each would blow up the noise of those that hardly vary.
    """

    def __init__(self, features: np.ndarray, targets: np.ndarray, prior: np.ndarray, weights: np.ndarray) -> None:
        self.mean, scale = features.mean(0), np.sqrt(features.var(0).mean() + 1e-12)
        standard = ((features - self.mean) / scale).astype(np.float64)
        is_wide = len(standard) < standard.shape[1]  # the smaller of the two products has the same spectrum
        spread, axes = np.linalg.eigh(standard @ standard.T if is_wide else standard.T @ standard)
        self.spread, axes = spread[spread > 1e-6], axes[:, spread > 1e-6]
        self.basis = ((standard.T @ axes / np.sqrt(self.spread) if is_wide else axes) / scale).astype(np.float32)
        self.inputs = np.pad((features - self.mean) @ self.basis, ((0, 0), (0, 1)), constant_values=1)
        self.offsets = features @ prior[:, :-1].T + prior[:, -1]
        self.exclusive = targets.ndim == 1
        wanted = targets[:, None] == np.arange(len(prior)) if self.exclusive else targets
        self.wanted, self.weights = wanted.astype(np.float32), weights.astype(np.float32)[:, None]

    def losses(self, logits: np.ndarray, images: np.ndarray, smoothing: float = 0) -> tuple[np.ndarray, np.ndarray]:
        """The weighted loss of each of these images, and its gradient."""
        wanted = self.wanted[images]
        wanted = wanted + smoothing * (1 / (logits.shape[1] if self.exclusive else 2) - wanted)
        if self.exclusive:
            logits = logits - logits.max(1, keepdims=True)
            totals = np.log(np.exp(logits).sum(1, keepdims=True))
            losses = wanted * (totals - logits)
        else:
            totals = np.logaddexp(0, logits)
            losses = totals - wanted * logits
        weights = self.weights[images]
        return (weights * losses).sum(1, dtype=np.float64), weights * (np.exp(logits - totals) - wanted)

    def unseen_logits(self, folds: Folds, changes: list[np.ndarray], gain: float) -> tuple[np.ndarray, np.ndarray]:
        """Of the images that each solved fold left out, and those images."""
        unseen = np.concatenate([images for _, images in folds[: len(changes)]])
        added = np.concatenate([self.inputs[images] @ new for (_, images), new in zip(folds, changes, strict=False)])
        return self.offsets[unseen] + gain * added, unseen

    def unseen_losses(self, folds: Folds, changes: list[np.ndarray], gain: float) -> np.ndarray:
        """Smoothed by about one mistake, or a few right answers would justify any gain."""
        logits, images = self.unseen_logits(folds, changes, gain)
        return self.losses(logits, images, 1 / (len(images) + 2))[0]

    def solve(self, images: np.ndarray, penalty: float, start: np.ndarray) -> np.ndarray:
        """The change to the prior. The bias is penalised only enough to stay finite for an absent class."""
        penalties = np.append(np.full_like(self.spread, penalty), 0.01)[:, None]
        step = (penalties + 0.1 * np.append(self.spread, len(images))[:, None] / start.shape[1]) ** -0.5
        inputs, offsets = self.inputs[images], self.offsets[images]

        def objective(scaled: np.ndarray) -> tuple[float, np.ndarray]:
            change = scaled * step
            losses, slope = self.losses(offsets + inputs @ change.astype(np.float32), images)
            gradient = inputs.T @ slope + penalties * change
            return losses.sum() + (penalties * change**2).sum() / 2, gradient * step

        return (minimise(objective, start / step, ITERATIONS) * step).astype(np.float32)


def _folds(targets: np.ndarray, groups: np.ndarray, seed: int) -> np.ndarray:
    """Each image's fold. Whole groups are dealt out class by class, so that every fold has its share of each."""
    _, firsts, group_of = np.unique(groups, return_index=True, return_inverse=True)
    if len(firsts) < 2:
        firsts = group_of = np.arange(len(groups))
    order = np.random.default_rng(seed).permutation(len(firsts))
    if targets.ndim == 1:
        order = order[np.argsort(targets[firsts][order], kind="stable")]
    return (np.argsort(order) % FOLDS)[group_of]


def fit_probe(
    features: np.ndarray,
    targets: np.ndarray,
    classes: int,
    *,
    prior: np.ndarray | None = None,
    weights: np.ndarray | None = None,
    groups: np.ndarray | None = None,
    seed: int = 0,
    all_folds: bool = False,
) -> Probe:
    """`features` is (images, width). The images of a group stay in one fold.

    `targets` is a class for each image, or (images, classes) of 0 and 1 for several labels. The penalty pulls towards
    `prior`, (classes, width + 1) with the bias last, or else towards zero. `weights` has one for each image.
    """
    features = features.astype(np.float32)
    weights = np.ones(len(targets)) if weights is None else weights
    groups = np.arange(len(targets)) if groups is None else groups
    fold_of = _folds(targets, groups, seed)
    folds = [(np.flatnonzero(fold_of != i), np.flatnonzero(fold_of == i)) for i in np.unique(fold_of)]
    zeros = np.zeros((classes, features.shape[1] + 1), np.float32)
    priors = [zeros if prior is None else prior]
    # A few rows out of a larger head were never weighed against the new classes, and can mislead.
    if prior is not None and prior.any() and not prior.any(1).all():
        priors.append(zeros)
    fits = (_fit(_Problem(features, targets, rows, weights), rows, folds, groups, all_folds) for rows in priors)
    return min(fits, key=lambda fitted: fitted.held_out_loss)


def _search(problem: _Problem, folds: Folds, groups: np.ndarray, start: np.ndarray) -> _Trial:
    changes, trials = [start] * len(folds), list[_Trial]()
    for penalty in PENALTIES:
        changes = [problem.solve(seen, penalty, last) for (seen, _), last in zip(folds, changes, strict=True)]
        scaled = (_Trial(problem.unseen_losses(folds, changes, gain), penalty, gain, changes) for gain in GAINS)
        trials.append(min(scaled, key=lambda trial: trial.losses.sum()))
        if penalty <= USUAL_PENALTY and trials[-1].losses.sum() > 1.01 * min(trial.losses.sum() for trial in trials):
            break
    usual = min(trials, key=lambda trial: abs(trial.penalty - USUAL_PENALTY))
    unseen_groups = groups[np.concatenate([unseen for _, unseen in folds])]

    def excess_at_worst(trial: _Trial) -> float:
        excess, error = sum_and_error(trial.losses - usual.losses, unseen_groups)
        return excess + LEAST_DEVIATIONS * error

    return min(trials, key=excess_at_worst)


def _fit(problem: _Problem, prior: np.ndarray, folds: Folds, groups: np.ndarray, all_folds: bool) -> Probe:
    count, width = problem.inputs.shape
    searched, zero = folds if count <= IMAGES_FOR_ALL_FOLDS else folds[:1], np.zeros((width, len(prior)), np.float32)
    losses, penalty, gain, best = _search(problem, searched, groups, zero)
    if all_folds:
        # From zero, since the first fold's solution has seen the images that the others leave out.
        best += [problem.solve(seen, penalty, zero) for seen, _ in folds[len(searched) :]]
    logits, held_out = problem.unseen_logits(folds, best, gain)

    change = gain * problem.solve(np.arange(count), penalty, best[0])
    weight, order = (problem.basis @ change[:-1]).T, held_out.argsort()
    rows = prior + np.column_stack([weight, change[-1] - weight @ problem.mean])
    return Probe(rows, held_out[order], logits[order], float(losses.mean()))
