"""One class for each picture."""

from typing import TYPE_CHECKING

import numpy as np

from shuffleformer.config.settings import TrainConfig
from shuffleformer.datasets.dataset import Dataset, Split
from shuffleformer.datasets.targets import ClassIds, LabelSets
from shuffleformer.datasets.wordnet import match_words
from shuffleformer.errors import UserError, some_of
from shuffleformer.images.masks import MaskRules
from shuffleformer.store.spec import ModelSpec

if TYPE_CHECKING:
    from shuffleformer.datasets.source import Source

TARGETS = ClassIds


def strata(source: "Source", whole: Split) -> list[int]:
    _check(source, whole)
    return whole.targets.strata()


def for_training(
    source: "Source", train: Split, val: Split, config: TrainConfig, _resumed: ModelSpec | None
) -> Dataset:
    _check(source, train)
    classes = train.targets.names
    check_count(config, train)
    val = Split(val.images, _single(val).targets.renumbered(classes, {}, val.root, "the training data"))
    return Dataset(config.task, train, val, classes, np.bincount(train.targets.ids, minlength=len(classes)), {})


def for_model(split: Split, classes: list[str], _rules: MaskRules) -> Split:
    in_words = match_words(split.targets.names, classes)
    return Split(split.images, _single(split).targets.renumbered(classes, in_words, split.root, "the model"))


def check_count(config: TrainConfig, train: Split) -> None:
    if config.num_classes not in (None, count := len(train.targets.names)):
        raise UserError(f"--num-classes is {config.num_classes}, but {train.root} has {count} classes.")


def _check(source: "Source", train: Split) -> None:
    if len(names := _single(train).targets.names) < 2:
        raise UserError(
            f"{train.root} has one class, '{names[0]}', and a classifier needs two or more.\n{source.layout.expected}"
        )


def _single(split: Split) -> Split:
    if isinstance(sets := split.targets, LabelSets):
        index = int(np.diff(sets.ends).argmax())
        raise UserError(
            f"{split.images[index]} has the labels {some_of([sets.names[i] for i in sets[index]])}, "
            "but a classifier gives each image one.\nKeep one, or train with --task multilabel."
        )
    return split
