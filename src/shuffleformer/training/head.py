"""A linear head, fitted to the frozen features of the training images."""

import numpy as np

from shuffleformer.datasets.dataset import Dataset
from shuffleformer.errors import UserError
from shuffleformer.study.features import FrozenFeatures
from shuffleformer.tasks.linear_head import FittedHead
from shuffleformer.tasks.registry import TASKS
from shuffleformer.training.plan import Plan

# More would cost memory, and add little to a head that training goes on with.
MAX_IMAGES = 20_000


def fit_head(plan: Plan, data: Dataset, features: FrozenFeatures, prior: np.ndarray) -> FittedHead:
    """The fit is pulled towards `prior`: the rows that are kept of a trained head, and otherwise zeros."""
    head, random = TASKS[data.task].head, np.random.default_rng(plan.config.seed)
    assert head is not None
    chosen = np.sort(random.permutation(len(data.train))[:MAX_IMAGES])
    seen = features.of(data.train.images, chosen.tolist(), head.framing(plan.config))
    if not len(seen.positions):
        raise UserError(f"None of the training images in {data.train.root} can be read.")
    return head.fit(plan.config, data, seen.positions, seen.pooled, prior)
