"""Logistic regression on frozen features, with its regularisation chosen by cross-validation."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

FOLDS = 5
# Beyond this many images, one fold is enough to choose the penalty by.
IMAGES_FOR_ALL_FOLDS = 2_500
# Against the summed loss, for features of unit mean variance, from the strongest down.
PENALTIES = tuple(10 ** (exponent / 2) for exponent in range(7, -2, -1))
ITERATIONS = 40
# A strong penalty often ranks the classes best, but is timid. So each is judged at its best gain on the logits.
GAINS = tuple(2 ** (exponent / 4) for exponent in range(13))


@dataclass(frozen=True)
class Probe:
    weight: Tensor  # (classes, features), for the features as they were given
    bias: Tensor
    held_out: Tensor  # the images that some fold left out: all of them, if they are few or all folds are asked for
    held_out_logits: Tensor  # of their first view, each from a fit that had not seen it
    held_out_loss: float


class _Problem:
    """The features centred and turned to their principal axes, along which L-BFGS needs few steps.

    All share one scale: a scale for each would blow up the noise of those that hardly vary.
    """

    def __init__(self, features: Tensor, targets: Tensor, prior: Tensor, weights: Tensor) -> None:
        rows = features.flatten(0, 1)
        self.mean, scale = rows.mean(0), (rows.var(0, correction=0).mean() + 1e-12).sqrt()
        standard = (rows - self.mean) / scale
        spread, axes = torch.linalg.eigh((standard.T @ standard).double() / features.shape[1])
        kept = min(rows.shape)
        self.spread, self.basis = spread[-kept:].clamp(min=0).float(), axes[:, -kept:].float() / scale
        self.inputs = F.pad((features - self.mean) @ self.basis, (0, 1), value=1)
        self.offsets = F.linear(features, prior[:, :-1], prior[:, -1])
        self.targets, self.weights = targets, weights

    def losses(self, logits: Tensor, images: Tensor, smoothing: float = 0) -> Tensor:
        """For (images, views, classes), each image's weighted mean over its views."""
        targets = self.targets[images, None].expand(-1, logits.shape[1], *self.targets.shape[1:])
        if targets.ndim == 3:
            targets = targets * (1 - smoothing) + smoothing / 2
            losses = F.binary_cross_entropy_with_logits(logits, targets, reduction="none").sum(2)
        else:
            rows = logits.flatten(0, 1), targets.flatten()
            losses = F.cross_entropy(*rows, reduction="none", label_smoothing=smoothing).view_as(targets)
        return losses.mean(1) * self.weights[images]

    def unseen_logits(self, folds: list[tuple[Tensor, Tensor]], changes: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Of the images that each solved fold left out, and those images."""
        unseen = [images for _, images in folds[: len(changes)]]
        logits = [self.offsets[part] + self.inputs[part] @ new for part, new in zip(unseen, changes, strict=True)]
        return torch.cat(logits), torch.cat(unseen)

    def unseen_loss(self, folds: list[tuple[Tensor, Tensor]], changes: list[Tensor], gain: float) -> float:
        """Smoothed by about one mistake, or a few right answers would justify any gain."""
        logits, images = self.unseen_logits(folds, [gain * change for change in changes])
        return self.losses(logits, images, 1 / (len(images) + 2)).mean().item()

    @torch.enable_grad()
    def solve(self, images: Tensor, penalty: float, start: Tensor) -> Tensor:
        """The change to the prior. The bias is penalised only enough to stay finite for an absent class."""
        penalties = F.pad(torch.full_like(self.spread, penalty), (0, 1), value=0.01)[:, None]
        spread = F.pad(self.spread, (0, 1), value=len(images))[:, None]
        step = (penalties + 0.1 * spread / start.shape[1]).rsqrt()
        inputs, offsets, scaled = self.inputs[images], self.offsets[images], (start / step).requires_grad_()
        optimizer = torch.optim.LBFGS(
            [scaled], max_iter=ITERATIONS, tolerance_change=1e-4, history_size=10, line_search_fn="strong_wolfe"
        )

        def objective() -> Tensor:
            optimizer.zero_grad()
            change = scaled * step
            total = self.losses(offsets + inputs @ change, images).sum() + (penalties * change**2).sum() / 2
            total.backward()
            return total

        optimizer.step(objective)
        return scaled.detach() * step


def _folds(targets: Tensor, seed: int) -> Tensor:
    """Each image's fold. Dealt out class by class, so that every fold has its share of each."""
    order = np.random.default_rng(seed).permutation(len(targets))
    if targets.ndim == 1:
        order = order[np.argsort(targets.numpy()[order], kind="stable")]
    return torch.from_numpy(np.argsort(order) % FOLDS)


@torch.no_grad()
def fit_probe(
    features: Tensor,
    targets: Tensor,
    classes: int,
    *,
    prior: Tensor | None = None,
    weights: Tensor | None = None,
    seed: int = 0,
    all_folds: bool = False,
) -> Probe:
    """`features` is (images, width), or (images, views, width); an image's views stay in one fold.

    `targets` is a class for each image, or (images, classes) of 0 and 1 for several labels. The penalty pulls towards
    `prior`, (classes, width + 1) with the bias last, or else towards zero. `weights` has one for each image.
    """
    features = features.float() if features.ndim == 3 else features.float()[:, None]
    targets = targets.long() if targets.ndim == 1 else targets.float()
    weights = torch.ones(len(targets)) if weights is None else weights
    zeros = torch.zeros(classes, features.shape[2] + 1)
    priors = [zeros if prior is None else prior]
    # A few rows out of a larger head were never weighed against the new classes, and can mislead.
    if prior is not None and prior.any() and not prior.any(1).all():
        priors.append(zeros)
    fits = (_fit(_Problem(features, targets, rows, weights), rows, seed, all_folds) for rows in priors)
    return min(fits, key=lambda fitted: fitted.held_out_loss)


def _fit(problem: _Problem, prior: Tensor, seed: int, all_folds: bool) -> Probe:
    targets, classes = problem.targets, len(prior)
    everything = torch.arange(len(targets))
    fold_of = _folds(targets, seed)
    folds = [(everything[fold_of != i], everything[fold_of == i]) for i in fold_of.unique()]
    searched = folds if len(targets) <= IMAGES_FOR_ALL_FOLDS else folds[:1]
    changes = [torch.zeros(problem.inputs.shape[2], classes)] * len(searched)
    trials: list[tuple[float, float, float, list[Tensor]]] = []
    for penalty in PENALTIES:
        changes = [problem.solve(seen, penalty, start) for (seen, _), start in zip(searched, changes, strict=True)]
        loss, gain = min((problem.unseen_loss(searched, changes, gain), gain) for gain in GAINS)
        trials.append((loss, penalty, gain, changes))
        if len(trials) > 1 and trials[-1][0] > 1.01 * trials[-2][0]:
            break
    loss, penalty, gain, best = min(trials, key=lambda trial: trial[0])
    if all_folds:
        # From zero, since the first fold's solution has seen the images that the others leave out.
        best += [problem.solve(seen, penalty, torch.zeros_like(best[0])) for seen, _ in folds[len(searched) :]]
    logits, held_out = problem.unseen_logits(folds, [gain * change for change in best])

    change = gain * problem.solve(everything, penalty, changes[0])
    weight, order = (problem.basis @ change[:-1]).T, held_out.argsort()
    bias = prior[:, -1] + change[-1] - weight @ problem.mean
    return Probe(prior[:, :-1] + weight, bias, held_out[order], logits[order, 0], loss)
