"""Splits that are folders."""

from collections import Counter

from shuffleformer.datasets.scanning.folder import Folder
from shuffleformer.datasets.scanning.names import (
    DEFAULT_SUBSET,
    UNSPLIT,
    beside_split,
    by_split,
    split_kind,
    split_within,
)
from shuffleformer.errors import UserError


def has_split_folders(root: Folder) -> bool:
    """A folder named 'train' can also be a class, beside 'bus' and 'car', and so can bullet_train and test_tube."""
    named = [folder for folder in root.folders if split_kind(folder.name)]
    if named and (named == root.folders or any(len(folder.folders) > 1 for folder in named)):
        return True
    names = {folder: "train" if folder.name == DEFAULT_SUBSET else folder.name for folder in root.folders}
    kinds = {folder: kind for folder, name in names.items() if (kind := split_within(name)) and folder.sample}
    if "train" not in kinds.values():
        return False
    alike = Counter(rest for rest, _ in {(beside_split(folder.name), kind) for folder, kind in kinds.items()})
    others = [folder for folder in root.with_images(len(kinds) + 8) if folder not in kinds]
    if not others:
        return len({split_within(folder.name) for folder in kinds}) > 1 or len(kinds) == 1
    nested = any(len(undoubled(folder).with_images(2)) > 1 for folder in kinds)
    return nested and (max(alike.values()) > 1 or not any(folder.with_images(1) for folder in others))


def undoubled(folder: Folder) -> Folder:
    """Unpacking train.zip often gives train/train."""
    inner = folder.wrapped
    is_double = inner and (inner.name == folder.name or split_within(inner.name) == (split_within(folder.name) or ""))
    return undoubled(inner) if inner and is_double else folder


def split_folders(root: Folder) -> dict[str, list[Folder]]:
    """The folders with images by split, and any other by its own name, as train_old is beside train."""
    folders = [folder for folder in root.folders if folder.sample or split_kind(folder.name)]
    exact = {split_kind(folder.name) for folder in folders}

    def split_of(name: str) -> str:
        split = split_within(name)
        return split_kind(name) or (split if split and split not in exact else name)

    return by_split((split_of(folder.name), folder) for folder in folders)


def folders_by_split(root: Folder) -> dict[str, list[Folder]]:
    """Those of labels too, as train_labels beside train_images. Unsplit data is the root."""
    named = ((split_within(folder.name) or folder.name, folder) for folder in root.folders)
    return by_split(named) if has_split_folders(root) else {UNSPLIT: [root]}


def of_one_split(folders: list[Folder]) -> list[Folder]:
    """Only CVAT's default subset joins another folder."""
    if len(named := [folder for folder in folders if folder.name != DEFAULT_SUBSET]) > 1:
        first, second, *_ = named
        raise UserError(f"{first.path.parent} has both '{first.name}' and '{second.name}'. Rename or remove one.")
    return list(map(undoubled, folders))
