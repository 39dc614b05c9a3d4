"""What the values in mask pictures stand for: from the user's flags, a list beside the data, or the values alone."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING

from shuffleformer.console import say
from shuffleformer.datasets.dataset import Split
from shuffleformer.datasets.masks.values import MaskValues
from shuffleformer.datasets.tables.class_lists import ClassList, read_class_list
from shuffleformer.errors import UserError, some_of
from shuffleformer.images.masks import MaskRules, Reading
from shuffleformer.tasks.segmentation.settings import SegmenterSettings

if TYPE_CHECKING:
    from shuffleformer.datasets.layouts.base import Layout

MAX_CLASSES = 4096
MAX_LEVELS = 32


def read_for_training(
    layout: "Layout", splits: Sequence[Split], config: SegmenterSettings
) -> tuple[MaskValues, list[str], MaskRules]:
    if config.binary_masks and (config.label_shift or config.color_table):
        raise UserError("--binary-masks cannot be combined with --label-shift or --color-table.")
    table = read_class_list(config.color_table) if config.color_table else None
    if table and not table.colors:
        raise UserError(f"{table.path} has no colours. Write a name and a colour on each line, as in 'sky 70 130 180'.")
    rules = MaskRules(
        ignore_index=255 if config.ignore_index is None else config.ignore_index,
        label_shift=config.label_shift,
        binary=config.binary_masks,
        colors=table.colors if table else None,
    )
    listed = _given_list(layout, config, table)
    found = [] if listed else layout.class_lists(int(config.label_shift))
    seen = _read_in_colours(splits, rules, [listed] if listed else found) or _read(splits, rules)
    if not rules.binary and (colours := seen.colours_of_classes()):
        if len(colours) > MAX_LEVELS or listed:
            raise UserError(
                "The masks' palettes differ, so only the colours identify the classes. Give --color-table FILE."
            )
        say(f"Masks   have palettes that differ, so each of their {len(colours)} colours is a class")
        seen = _read(splits, rules.model_copy(update={"colors": colours}))
        return seen, [f"#{bytes(colour).hex()}" for colour in colours], seen.rules
    rules = seen.rules
    listed = listed or next((one for one in found if _suits(one, seen)), None)
    if found and not listed and not seen.is_black_and_white():
        say(f"{found[0].path} lists {len(found[0].names)} classes, which do not fit the masks. It is not used.")
    elif listed and not (config.class_names or config.color_table):
        say(f"Names   from {listed.path}")

    count = len(listed.names) if listed else config.num_classes
    if count in (None, 2) and not (rules.colors or rules.label_shift) and _needs_cutting(seen, rules):
        say("Masks   black and white: two classes, thresholded at mid-grey")
        seen, rules = _read(splits, rules, "cut"), rules.model_copy(update={"binary": True})
        if seen.values != [0, 1]:
            raise UserError(
                f"The masks, such as {seen.witness[seen.values[0]]}, are all dark or all light.\n"
                "If they hold class numbers, save them as PNG: JPEG blurs those."
            )
        names = listed.names if listed else ["0", "1"] if config.binary_masks else ["background", "foreground"]
        return seen, names, rules
    if not (count or rules.binary or rules.colors or rules.label_shift) and seen.numbers_objects():
        say("Masks   hold instance ids, read as two classes. If each value is a class, give --num-classes")
        return seen, ["background", "foreground"], rules.model_copy(update={"binary": True})
    if not (count or rules.binary) and seen.is_blurred():
        raise UserError(
            f"The masks hold {len(seen.values)} values, most of them only along edges, as "
            f"{seen.witness[seen.values[len(seen.values) // 2]]} does.\n"
            "Save or resize them without anti-aliasing. If each value is a class, give --num-classes."
        )
    if not (rules.binary or seen.inexact) and (values := _values_of_classes(seen, rules, listed, count, config)):
        rules = rules.model_copy(update={"values": values, "label_shift": False})
        names = listed.names if listed else list(map(str, values))
        shown = [f"{value} is class {index}" for index, value in enumerate(values)]
        say(f"Masks   {some_of(shown, 12)}{'; 255 is ignored' if 255 in seen.values and 255 not in values else ''}")
        seen.check_range(rules, len(names), "Add its class, or give it as --ignore-index.")
        return seen, names, rules
    if listed and listed.values and not seen.looked_up:
        raise UserError(
            f"{listed.path} gives the values {some_of(listed.values)}, but the masks hold {some_of(seen.values)}.\n"
            "List every class. If 0 means unlabelled, add --label-shift."
        )
    return seen, _classes(listed, seen, rules, config), rules


def read_as_model(splits: Sequence[Split], classes: list[str], rules: MaskRules) -> MaskValues:
    seen = _read(splits, rules)
    if len(classes) == 2 and not (rules.values or rules.label_shift) and _needs_cutting(seen, rules):
        say("Masks   black and white: thresholded at mid-grey")
        seen = _read(splits, rules, "cut")
    seen.check_range(rules, len(classes), "Masks must use the same values as those that the model was trained on.")
    return seen


def _read(splits: Sequence[Split], rules: MaskRules, reading: Reading = "stored") -> MaskValues:
    return MaskValues([Split(split.images, replace(split.targets, reading=reading)) for split in splits], rules)


def _needs_cutting(seen: MaskValues, rules: MaskRules) -> bool:
    as_given = rules.binary and set(seen.values) <= {0, 1, 255, rules.ignore_index} and seen.is_consistent()
    return not as_given and rules.ignore_index not in set(seen.values) - {255} and seen.is_black_and_white()


def _given_list(layout: "Layout", config: SegmenterSettings, table: ClassList | None) -> ClassList | None:
    """The list that the user named, or that must be used where it exists."""
    first, root = int(config.label_shift), layout.root
    beside_data = [root / "classes.txt", *[root / "objectInfo150.txt"] * config.label_shift]
    path = config.class_names or next((path for path in beside_data if path.is_file() and not table), None)
    if path:
        return read_class_list(path, first)
    if table:
        return ClassList(table.path, table.names[first:], table.colors)
    if (root / "objectInfo150.txt").is_file():
        raise UserError(f"{root} is ADE20K, where 0 means unlabelled. Add --label-shift, or use --recipe ade20k.")
    return None


def _read_in_colours(splits: Sequence[Split], rules: MaskRules, lists: list[ClassList]) -> MaskValues | None:
    """By the first list whose colours the masks have. Masks of numbers may have such a list too, for its names."""
    problem = None
    for listed in lists:
        if listed.colors and not (rules.colors or rules.binary):
            try:
                seen = _read(splits, rules.model_copy(update={"colors": listed.colors}))
                if seen.looked_up:
                    return seen
            except UserError as error:
                problem = problem or UserError(f"{error}\nThe colours are those of {listed.path}.")
    if problem:
        with suppress(UserError):
            return _read(splits, rules)
        raise problem
    return None


def _suits(listed: ClassList, seen: MaskValues) -> bool:
    rules, count = seen.rules, len(listed.names)
    if rules.colors:
        return listed.colors == rules.colors
    if seen.is_black_and_white():
        return count == 2
    values = set(seen.values)
    if listed.values or _greys(listed):
        return values - {rules.ignore_index} <= set(listed.values or _greys(listed)) or seen.fits(rules, count)
    return seen.fits(rules, count) or count in (len(values), len(values - {rules.ignore_index}))


def _greys(listed: ClassList) -> list[int]:
    colors = listed.colors or []
    return [red for red, _, _ in colors] if all(len(set(color)) == 1 for color in colors) else []


def _values_of_classes(
    seen: MaskValues, rules: MaskRules, listed: ClassList | None, count: int | None, config: SegmenterSettings
) -> list[int] | None:
    """The value of each class, or nothing where values are indices."""
    counted = list(seen.classes(rules))
    if listed and not seen.looked_up:
        if listed.values:
            return listed.values if set(counted) <= set(listed.values) else None
        if set(seen.values) <= set(_greys(listed)) and max(seen.values) >= len(listed.names):
            return _greys(listed)
    if rules.label_shift or seen.looked_up or not counted:
        return None
    may_count = 255 in seen.values and rules.ignore_index == 255 and config.given().get("ignore_index") is None
    with_white = sorted([*counted, 255]) if may_count else counted
    from_one = counted == list(range(1, len(counted) + 1)) and 0 not in seen.values
    if count:
        if seen.fits(rules, count) or not (from_one or _are_spread(with_white)):
            return None
        return next((values for values in (counted, with_white) if len(values) == count), None)
    if _are_spread(with_white) and (len(counted) < 2 or _are_spread(counted)) and not seen.coloured:
        return with_white
    return counted if from_one and len(counted) > 1 else None


def _are_spread(values: list[int]) -> bool:
    """Chosen to be seen, unlike indices, which lie together."""
    if not 2 <= len(values) <= MAX_LEVELS or values[1] - values[0] == 1:
        return False
    gaps = {high - low for low, high in pairwise(values)}
    return min(gaps) >= 4 or (len(gaps) == 1 and len(values) > 2) or (values[-1] >= 32 and len(values) <= 16)


def _classes(listed: ClassList | None, seen: MaskValues, rules: MaskRules, config: SegmenterSettings) -> list[str]:
    seen.check_exact()
    if not rules.binary and 255 in seen.values and set(seen.values) <= {0, 255}:
        raise UserError(
            f"The masks hold only 0 and 255, as {seen.witness[255]} does, and 255 normally means 'ignore'.\n"
            "Add --binary-masks to make 255 the foreground."
        )
    names = list(listed.names) if listed else None
    if names and listed and listed.colors and not config.color_table:
        names = names[int(rules.label_shift) :]
    if names and rules.ignore_index == rules.label_shift + len(names) - 1 and config.num_classes != len(names):
        names.pop()  # the list ends with the ignored value, as in "void"
    if names and config.num_classes not in (None, len(names)):
        raise UserError(f"--num-classes is {config.num_classes}, but {len(names)} are named: {some_of(names)}.")
    found = 2 if rules.binary else min(max(seen.classes(rules).values(), default=0) + 1, MAX_CLASSES)
    count = len(names) if names else config.num_classes or found
    if count > MAX_CLASSES:
        raise UserError(f"A segmenter can have up to {MAX_CLASSES} classes, not {count}.")
    seen.check_range(
        rules, count, "If that value marks unlabelled pixels, give it as --ignore-index; or add its class."
    )
    if count < 2:
        raise UserError("The masks hold only one class, and a segmenter needs two or more.")
    if not seen.classes(rules, 0):
        raise UserError("Every pixel of every training mask is ignored. Check --ignore-index and --label-shift.")
    return names or [str(index) for index in range(count)]
