"""A multi-label classifier's head: its fit to frozen features, and its thresholds."""

from collections.abc import Callable

import numpy as np

from shuffleformer.console import say
from shuffleformer.datasets.dataset import Dataset, Split
from shuffleformer.store.calibration import Calibration
from shuffleformer.tasks.classification.head import ClassifierHead, owner_of
from shuffleformer.tasks.classification.settings import ClassifierSettings
from shuffleformer.tasks.linear_head import Answers, FittedHead
from shuffleformer.tasks.multilabel.scores import THRESHOLD, best_thresholds
from shuffleformer.tasks.operating_points import tuned_on
from shuffleformer.tasks.temperature import Temperature


class MultiLabelHead(ClassifierHead):
    def fit(
        self,
        config: ClassifierSettings,
        data: Dataset,
        positions: np.ndarray,
        features: np.ndarray,
        prior: np.ndarray | None,
    ) -> FittedHead:
        say(f"{owner_of(prior)} is fitted to the features of {len(features)} images.")
        targets = data.train.targets.matrix(positions)
        return FittedHead(self._probe(config, data, positions, features, targets, prior).rows)

    def calibrate(
        self, answer: Callable[[Split], Answers], data: Dataset, prior: Temperature, name: str
    ) -> Calibration:
        val, logits, _ = answer(data.val)
        thresholds = best_thresholds(val.targets.matrix(range(len(val))), logits)
        moved = sum(threshold != THRESHOLD for threshold in thresholds)
        say(f"Thresholds of {name}/: {moved} of {len(thresholds)} moved from 0.5, for a better F1 in validation.")
        return Calibration(
            thresholds=thresholds,
        ).model_copy(update=tuned_on(data, val.images))
