"""Any number of classes for each picture."""

from typing import TYPE_CHECKING

import numpy as np

from shuffleformer.config.settings import TrainConfig
from shuffleformer.datasets.dataset import Dataset, Split
from shuffleformer.datasets.targets import ClassIds, LabelSets
from shuffleformer.images.masks import MaskRules
from shuffleformer.store.spec import ModelSpec
from shuffleformer.tasks.classification.labels import check_count

if TYPE_CHECKING:
    from shuffleformer.datasets.source import Source

TARGETS = LabelSets


def _sets(split: Split) -> LabelSets:
    if isinstance(one := split.targets, ClassIds):
        return LabelSets(one.ids, np.arange(len(split) + 1), one.names)
    return split.targets


def strata(_source: "Source", whole: Split) -> list[int]:
    return _sets(whole).strata()


def for_training(
    _source: "Source", train: Split, val: Split, config: TrainConfig, _resumed: ModelSpec | None
) -> Dataset:
    sets = _sets(train)
    check_count(config, train)
    val = Split(val.images, _sets(val).renumbered(sets.names, {}, val.root, "the training data"))
    counts = np.bincount(sets.ids, minlength=len(sets.names))
    return Dataset(config.task, Split(train.images, sets), val, sets.names, counts, {})


def for_model(split: Split, classes: list[str], _rules: MaskRules) -> Split:
    return Split(split.images, _sets(split).renumbered(classes, {}, split.root, "the model"))
