"""The boxes of the objects in masks: one for each connected area of a class."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from shuffleformer.console import Meter, say
from shuffleformer.datasets.boxes import OBJECT, Boxes
from shuffleformer.datasets.dataset import Split
from shuffleformer.datasets.ledger import Ledger
from shuffleformer.datasets.masks.shapes import class_name
from shuffleformer.datasets.masks.targets import BACKGROUND, NamedMasks
from shuffleformer.datasets.masks.values import MaskValues, align
from shuffleformer.datasets.tables.class_lists import ClassList
from shuffleformer.errors import UserError, some_of
from shuffleformer.images.components import connected_boxes
from shuffleformer.images.masks import MaskRules

FOREGROUND = "foreground"
MAX_INDEX = 63  # above it, values are greys that were chosen to be seen, and 255 is one of them


def boxes_in_masks(
    splits: Sequence[Split], lists: list[ClassList], known: Collection[str], ledger: Ledger
) -> list[Split]:
    """`known` are the classes of a model, which say how it read such masks."""
    if isinstance(first := splits[0].targets, NamedMasks):
        rules, names = MaskRules(), dict(enumerate(first.names))
        splits = align(splits, [[split.targets.areas(i)[0] for i in range(len(split))] for split in splits])
    else:
        seen = MaskValues(splits, MaskRules(colors=next((one.colors for one in lists if one.colors), None)))
        rules, names = seen.rules.model_copy(update={"ignore_index": -1}), _names(seen, lists, set(known))
        if seen.is_black_and_white():
            splits = [Split(split.images, replace(split.targets, reading="cut")) for split in splits]
        else:
            seen.check_exact()
        splits = align(splits, seen.sizes)
    names = {value: name for value, name in names.items() if class_name(name) != BACKGROUND}
    classes = list(dict.fromkeys(names.values()))
    if not classes:
        raise UserError(f"The masks of {splits[0].root} show no objects.")
    say(f"Boxes   one for each connected area in the masks, of {some_of(classes)}")
    numbers = {value: classes.index(name) for value, name in names.items()}
    with Meter("finding objects", sum(map(len, splits))) as meter:
        return [
            Split(split.images, Boxes.of(_objects(split, rules, numbers, ledger, meter), classes)) for split in splits
        ]


def _names(seen: MaskValues, lists: list[ClassList], known: set[str]) -> dict[int, str]:
    """Of the values that are objects."""
    values = [1] if seen.is_black_and_white() else seen.values
    if max(set(values) - {255}, default=0) <= MAX_INDEX:
        values = [value for value in values if value != 255]
    for listed in lists:
        if (
            set(values)
            <= (names := dict(zip(listed.values or range(len(listed.names)), listed.names, strict=True))).keys()
        ):
            return {value: name for value, name in names.items() if value}
    if not seen.looked_up and seen.colours_of_classes():
        raise UserError(
            "The masks' palettes differ, so only the colours identify the classes. List them in labelmap.txt."
        )
    is_one_class = known == {FOREGROUND} if known else max(values, default=0) == 1 or seen.numbers_objects()
    return {value: FOREGROUND if is_one_class else str(value) for value in values if value}


def _objects(split: Split, rules: MaskRules, numbers: dict[int, int], ledger: Ledger, meter: Meter) -> list[np.ndarray]:
    found = []
    for index in range(len(split)):
        mask, rows = split.targets.mask(index, rules), []
        for value in numbers.keys() & np.unique(mask).tolist():
            for left, top, right, bottom in connected_boxes(mask == value).tolist():
                if bottom - top > 1 or right - left > 1:
                    rows.append(((left, top, right, bottom), numbers[value], False, False))
                else:
                    ledger.leave("outline", "objects of one pixel", [split.targets.name(index)])
        found.append(np.array(sorted(rows), OBJECT))
        meter.advance(1, 1)
    return found
