"""Any number of boxes for each image."""

from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from shuffleformer.config.settings import TrainConfig
from shuffleformer.console import say
from shuffleformer.datasets.boxes import Boxes
from shuffleformer.datasets.dataset import Dataset, Split
from shuffleformer.errors import UserError, some_of
from shuffleformer.images.decoding import UnreadableImage, upright_size
from shuffleformer.images.masks import MaskRules
from shuffleformer.store.spec import ModelSpec
from shuffleformer.tasks.detection.geometry import counted
from shuffleformer.tasks.detection.sizes import ObjectSizes

if TYPE_CHECKING:
    from shuffleformer.datasets.source import Source

TARGETS = Boxes
IMAGES_MEASURED = 1000


def strata(_source: "Source", whole: Split) -> list[int]:
    """Each image's rarest class. Those without objects have a number of their own."""
    counts = _counts(whole.targets)
    labels = (counted(whole.targets[i])["label"] for i in range(len(whole)))
    return [int(own[counts[own].argmin()]) if len(own) else len(counts) for own in labels]


def for_training(
    source: "Source", train: Split, val: Split, config: TrainConfig, _resumed: ModelSpec | None
) -> Dataset:
    classes = train.targets.names
    if config.num_classes not in (None, len(classes)):
        raise UserError(f"--num-classes is {config.num_classes}, but {source.root} has {len(classes)} classes.")
    val = Split(val.images, val.targets.renumbered(classes, {}, val.root, "the training data"))
    for name, split in (("training", train), ("validation", val)):
        if not _counts(split.targets).any():
            raise UserError(
                f"No {name} image of {split.root} has a box, apart from crowds and difficult objects.\n"
                "A detector needs images with objects for both training and validation. Label more of them."
            )
    counts = _counts(train.targets)
    if absent := [name for name, count in zip(classes, counts, strict=True) if not count]:
        say(f"{len(absent)} of the {len(classes)} classes have no training box: {some_of(absent)}")
    return Dataset(config.task, train, val, classes, counts, {}, measured=_measure(train))


def for_model(split: Split, classes: list[str], _rules: MaskRules) -> Split:
    return Split(split.images, split.targets.renumbered(classes, {}, split.root, "the model"))


def _counts(boxes: Boxes) -> np.ndarray:
    return np.bincount(counted(boxes.objects)["label"], minlength=len(boxes.names))


def _measure(train: Split) -> ObjectSizes:
    labelled = [i for i in range(len(train)) if len(counted(train.targets[i]))]
    objects, images = [], []
    for index in labelled[:: -(-len(labelled) // IMAGES_MEASURED)]:
        with suppress(UnreadableImage):  # training names it
            own = counted(train.targets[index])
            images += [upright_size(train.images[index])] * len(own)
            objects.append(own)
    if not objects:
        raise UserError(f"None of the training images with boxes in {train.root} can be read.")
    joined = np.concatenate(objects)
    return ObjectSizes((joined["box"][:, 2:] - joined["box"][:, :2]).clip(min=1), np.array(images), joined["label"])
