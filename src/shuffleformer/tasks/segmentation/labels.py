"""A class for each pixel."""

from collections import Counter
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from shuffleformer.config.settings import flag
from shuffleformer.console import Meter, say
from shuffleformer.datasets.dataset import Dataset, Split
from shuffleformer.datasets.masks.targets import DrawnMasks, MaskImages, Masks, NamedMasks
from shuffleformer.datasets.masks.values import Sizes, align
from shuffleformer.datasets.tables.class_lists import read_class_list
from shuffleformer.errors import UserError, did_you_mean, some_of
from shuffleformer.images.decoding import UnreadableImage
from shuffleformer.images.masks import MaskRules
from shuffleformer.store.spec import ModelSpec
from shuffleformer.tasks.pictures import is_prediction
from shuffleformer.tasks.segmentation.mask_classes import MAX_CLASSES, read_as_model, read_for_training
from shuffleformer.tasks.segmentation.objects import find_background
from shuffleformer.tasks.segmentation.settings import SegmenterSettings
from shuffleformer.tasks.segmentation.study import MaskStudy, study_masks

if TYPE_CHECKING:
    from shuffleformer.datasets.source import Source

TARGETS = Masks
_INDICES = MaskRules(ignore_index=65535)


class _PredictedMasks(MaskImages):
    """What `predict` wrote holds indices, whichever values the model's own masks had."""

    def mask(self, index: int, rules: MaskRules) -> np.ndarray:
        return super().mask(index, _INDICES)


def _is_predicted(source: object) -> bool:
    return isinstance(source, str) and is_prediction(source)


def strata(_source: "Source", whole: Split) -> list[int]:
    """Each mask's rarest class, where the format names it. Mask files would have to be read once more."""
    masks = whole.targets
    if not isinstance(masks, DrawnMasks):
        return [0] * len(whole)
    present = [np.flatnonzero(masks.areas(index)[1]).tolist() for index in range(len(whole))]
    occurs = Counter(chain(*present))
    rarest = [min(classes, key=lambda index: (occurs[index], -index)) for classes in present]
    # Each stratum gives at least one mask, so with many small ones the held-out share would be far off.
    return rarest if len(set(rarest)) <= len(whole) / 4 else [0] * len(whole)


def for_training(
    source: "Source", train: Split, val: Split, config: SegmenterSettings, resumed: ModelSpec | None
) -> Dataset:
    if isinstance(train.targets, NamedMasks):
        classes = resumed.classes if resumed else _own_names(source, train.targets, config)
        rules = resumed.masks if resumed else MaskRules(ignore_index=255 if len(classes) <= 255 else 65535)
        train, sizes, counts = _named(train, classes, "the run" if resumed else "--class-names")
        counts *= train.targets.visible_shares() if rules.smaller_on_top else 1
        train, val = align([train], [sizes])[0], _fitted(val, classes, rules, "the training data")
    else:
        splits = [train] if isinstance(val.targets, NamedMasks) else [train, val]
        if resumed:
            seen, classes, rules = read_as_model(splits, resumed.classes, resumed.masks), resumed.classes, resumed.masks
        else:
            seen, classes, rules = read_for_training(source.layout, splits, config)
        counts = seen.class_counts(rules, len(classes))
        train, *others = align(seen.splits, seen.sizes)
        val = others[0] if others else _fitted(val, classes, rules, "the training data")
    if absent := [name for name, count in zip(classes, counts, strict=True) if not count]:
        say(f"{len(absent)} of the {len(classes)} classes are in no training mask: {some_of(absent)}")
    background = _background(config.background, classes, rules, counts)
    is_settled = resumed or config.recipe == "ade20k"
    study = MaskStudy(background) if is_settled else study_masks(train.targets, rules, classes, background)
    return Dataset(config.task, train, val, classes, counts, {}, rules, measured=study)


def _background(given: str | None, classes: list[str], rules: MaskRules, counts: np.ndarray) -> int | None:
    if given is None:
        return find_background(classes, rules, counts)
    if given not in (*classes, "none"):
        raise UserError(
            f"--background must be none, or one of the classes: {some_of(classes)}.{did_you_mean(given, classes)}"
        )
    return classes.index(given) if given in classes else None


def for_model(split: Split, classes: list[str], rules: MaskRules) -> Split:
    return _fitted(split, classes, rules, "the model")


def _fitted(split: Split, classes: list[str], rules: MaskRules, known_to: str) -> Split:
    if isinstance(split.targets, NamedMasks):
        split, sizes, _ = _named(split, classes, known_to)
        return align([split], [sizes])[0]
    if isinstance(masks := split.targets, MaskImages) and all(map(_is_predicted, masks.images)):
        split, rules = Split(split.images, _PredictedMasks(masks.images)), _INDICES
    seen = read_as_model([split], classes, rules)
    return align(seen.splits, seen.sizes)[0]


def _own_names(source: "Source", masks: NamedMasks, config: SegmenterSettings) -> list[str]:
    for name in ("ignore_index", "label_shift", "binary_masks", "color_table"):
        if getattr(config, name) not in (None, type(config).model_fields[name].default):
            raise UserError(
                f"{flag(name)} is for masks of numbers or colours, and {source.layout.title} names its classes."
            )
    names = read_class_list(config.class_names).names if config.class_names else masks.names
    if config.num_classes not in (None, len(names)):
        raise UserError(f"--num-classes is {config.num_classes}, but {len(names)} are named: {some_of(names)}.")
    if not 2 <= len(names) <= MAX_CLASSES:
        raise UserError(f"A segmenter can have 2 to {MAX_CLASSES} classes, and {source.root} has {len(names)}.")
    return names


def _named(split: Split, classes: list[str], known_to: str) -> tuple[Split, Sizes, np.ndarray]:
    """With the given classes; and the size of each mask, and the pixels of each class."""
    masks = split.targets.renumbered(classes, split.root, known_to)
    sizes, counts = [], np.zeros(len(classes))
    with Meter("checking masks", len(split)) as meter:
        for index in range(len(split)):
            try:
                size, areas = masks.areas(index)
            except UnreadableImage as problem:
                raise UserError(f"Cannot use the mask {problem}.") from None
            sizes.append(size)
            counts += areas
            meter.advance(1, 1)
    return Split(split.images, masks), sizes, counts
