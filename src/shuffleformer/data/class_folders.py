"""Classification data: one folder per class, with or without splits above them."""

import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from shuffleformer.console import say
from shuffleformer.data.examples import Examples
from shuffleformer.data.imagenet import sort_flat_split
from shuffleformer.data.images import find_images, is_picture, natural_order, visible_entries
from shuffleformer.data.packed import PackedPaths
from shuffleformer.data.splits import split_kind, subfolders
from shuffleformer.errors import UserError, did_you_mean, some_of

LAYOUT = "Expected DATA/train/CLASS/*.jpg with DATA/val/CLASS/*.jpg, or just DATA/CLASS/*.jpg."


def has_splits(root: Path) -> bool:
    """A folder named 'train' can also be a class, beside 'bus' and 'car'. A split has folders inside."""
    folders = subfolders(root)
    named = [folder for folder in folders if split_kind(folder.name)]
    return bool(named) and (named == folders or any(len(subfolders(folder)) > 1 for folder in named))


def list_classes(folder: Path) -> dict[str, Sequence[str]]:
    """Each class's images, with the classes in natural order."""
    classes: dict[str, Sequence[str]] = {}
    loose = []
    for entry in visible_entries(folder):
        if not entry.is_dir():
            loose += [entry.name] if is_picture(entry.path) else []
        elif images := PackedPaths(find_images(entry.path)):
            # macOS and Linux spell accented names with different code points.
            name = unicodedata.normalize("NFC", entry.name)
            classes[name] = [*classes[name], *images] if name in classes else images
    if not classes and (listed := sort_flat_split(folder, loose)):
        classes, loose = dict(listed), []
    if not classes:
        raise UserError(f"{folder} has {'images but no class folders' if loose else 'no images'}.\n{LAYOUT}")
    if loose:
        say(f"Left out {len(loose)} images of {folder} that are in no class folder: {some_of(loose)}")
    return {name: classes[name] for name in sorted(classes, key=natural_order)}


def label_by_name(
    folder: Path, classes: Mapping[str, Sequence[str]], indices: Mapping[str, int], known_to: str
) -> Examples:
    """Labels come from the names, never from the order of the folders, so a missing class shifts nothing."""
    if unknown := [name for name in classes if name not in indices]:
        raise UserError(
            f"{folder} has classes that {known_to} does not have: {some_of(unknown)}.\n"
            f"Rename or remove those folders; the classes are {some_of(list(indices))}."
            + did_you_mean(unknown[0], indices)
        )
    paths = PackedPaths(path for images in classes.values() for path in images)
    return Examples(folder, paths, np.repeat([indices[name] for name in classes], list(map(len, classes.values()))))
