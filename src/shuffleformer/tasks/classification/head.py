"""A classifier's head: its fit to frozen features, its temperature, and its limits of `unsure`."""

from collections.abc import Callable
from dataclasses import fields

import numpy as np

from shuffleformer.console import say
from shuffleformer.datasets.dataset import Dataset, Split
from shuffleformer.store.calibration import Calibration
from shuffleformer.tasks.class_weights import class_weights
from shuffleformer.tasks.classification.confidence import fit_calibration
from shuffleformer.tasks.classification.settings import ClassifierSettings
from shuffleformer.tasks.framing import Framing
from shuffleformer.tasks.linear_head import Answers, FittedHead, LinearHead
from shuffleformer.tasks.operating_points import tuned_on
from shuffleformer.tasks.probe import Probe, fit_probe
from shuffleformer.tasks.temperature import MIN_IMAGES, Temperature, fit_temperature, log_softmax

MAX_SAMPLE, MIN_PER_CLASS = 1000, 5  # of each split, to calibrate on
RARE = 8  # times fewer images than the largest class. Short of that, a lift gained nothing in cross-validation
LIFTS = tuple(step / 20 for step in range(21))


class ClassifierHead(LinearHead):
    def framing(self, config: ClassifierSettings) -> Framing:
        return Framing(**{field.name: getattr(config, field.name) for field in fields(Framing)})

    def _probe(
        self,
        config: ClassifierSettings,
        data: Dataset,
        positions: np.ndarray,
        features: np.ndarray,
        targets: np.ndarray,
        prior: np.ndarray | None,
    ) -> Probe:
        weights, groups = class_weights(config.class_weights, data.classes, data.class_counts), data.studied.groups
        if prior is None and config.class_weights != "balanced":  # a teacher says what it sees of every class
            weights = None
        if weights is not None:  # of several labels the rarest counts
            weights = weights[targets] if targets.ndim == 1 else (targets * weights).max(1, initial=weights.min())
        groups = None if groups is None else groups[positions]
        return fit_probe(
            features, targets, len(data.classes), prior=prior, weights=weights, groups=groups, seed=config.seed
        )

    def fit(
        self,
        config: ClassifierSettings,
        data: Dataset,
        positions: np.ndarray,
        features: np.ndarray,
        prior: np.ndarray | None,
    ) -> FittedHead:
        labels = data.train.targets.ids[positions]
        fitted = self._probe(config, data, positions, features, labels, prior)
        labels = labels[fitted.held_out]
        shift = _lift_rare_classes(fitted.held_out_logits, labels, data.class_counts) * (
            config.class_weights == "balanced"
        )
        logits, rows = fitted.held_out_logits + shift, fitted.rows.copy()
        rows[:, -1] += shift
        right = _balanced_accuracy(logits, labels)
        if prior is not None and prior.any(1).all():
            kept = FittedHead(prior)
            if _balanced_accuracy(kept.logits(features[fitted.held_out]), labels) >= right:
                say("The head already knows every class, and is kept: fitting it again scored no better.")
                return kept
        say(
            f"{owner_of(prior)} is fitted to the features of {len(features)} images: "
            f"its cross-validated balanced accuracy is {right:.1%}."
        )
        some = np.random.default_rng(0).permutation(len(labels))[: 2 * MAX_SAMPLE]
        return FittedHead(rows, fit_temperature(logits[some], labels[some]))

    def calibrate(
        self, answer: Callable[[Split], Answers], data: Dataset, prior: Temperature, name: str
    ) -> Calibration | None:
        val, logits, features = answer(_sample(data.val))
        if len(val) < MIN_IMAGES:
            return None
        train, _, seen = answer(_sample(data.train))
        calibration = fit_calibration(logits, features, val.targets.ids, seen, train.targets.ids, prior)
        say(f"Calibrated {name}/: its temperature is {calibration.temperature:.2f}.")
        return calibration.model_copy(update=tuned_on(data, val.images))


def _lift_rare_classes(logits: np.ndarray, labels: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """A fit hugs its few examples of a rare class, and misses others. This bias mends that, by the unseen `logits`."""
    rarity = np.log(counts.max() / counts.clip(1)) * (RARE * counts < counts.max()) * (counts > 1)

    def loss(strength: float) -> float:
        return -np.average(
            log_softmax(logits + strength * rarity)[np.arange(len(labels)), labels], weights=1 / counts[labels]
        )

    return min(LIFTS, key=loss) * rarity if rarity.any() else rarity


def owner_of(prior: np.ndarray | None) -> str:
    return "The teacher's head" if prior is None else "The head"


def _balanced_accuracy(logits: np.ndarray, labels: np.ndarray) -> float:
    return float(np.average(logits.argmax(1) == labels, weights=1 / np.bincount(labels)[labels]))


def _sample(split: Split) -> Split:
    """One that has every class."""
    order = np.random.default_rng(0).permutation(len(split))
    ids = split.targets.ids[order]
    rarest = (order[ids == label][:MIN_PER_CLASS] for label in np.unique(ids))
    return split.subset(np.unique(np.concatenate([order[:MAX_SAMPLE], *rarest])).tolist())
