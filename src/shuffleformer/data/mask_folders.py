"""Segmentation data: images and masks in parallel folders, paired by name and checked before use."""

import os
import unicodedata
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from shuffleformer.console import Meter
from shuffleformer.data.examples import Examples
from shuffleformer.data.images import UnreadableImage, find_images, upright_size
from shuffleformer.data.masks import IGNORE, MaskRules
from shuffleformer.data.packed import PackedPaths
from shuffleformer.data.splits import find_split, split_kind, subfolders
from shuffleformer.errors import UserError, some_of

LAYOUT = "Expected DATA/images/SPLIT/NAME.jpg with DATA/masks/SPLIT/NAME.png (or annotations/ for masks/)."


def _halves(folder: Path) -> tuple[Path, Path] | None:
    named = {child.name.lower(): child for child in subfolders(folder)}
    masks = [named[name] for name in ("annotations", "masks") if name in named]
    if "images" not in named or not masks:
        return None
    # annotations/ often holds only JSON or XML when there is a masks/ too.
    masks = [half for half in masks if next(find_images(half), None)] or masks[:1]
    if len(masks) > 1:
        raise UserError(f"{folder} has pictures in both '{masks[0].name}' and '{masks[1].name}'. Rename one.")
    return named["images"], masks[0]


@dataclass(frozen=True)
class MaskFolders:
    """A data set's root, with the splits either below images/ and masks/ or above them."""

    root: Path

    @classmethod
    def find(cls, folder: Path) -> "MaskFolders | None":
        # An archive such as ADE20K's unpacks into a folder of its own.
        for root in [folder, *(inside if len(inside := subfolders(folder)) == 1 else [])]:
            if _halves(root) or any(_halves(child) for child in subfolders(root) if split_kind(child.name)):
                return cls(root)
        return None

    @classmethod
    def require(cls, folder: Path) -> "MaskFolders":
        if found := cls.find(folder):
            return found
        raise UserError(f"{folder} does not hold images with masks.\n{LAYOUT}")

    @property
    def splits_folder(self) -> Path:
        halves = _halves(self.root)
        return halves[0] if halves else self.root

    def has_splits(self) -> bool:
        return any(split_kind(child.name) for child in subfolders(self.splits_folder))

    def pairs(self, split: str | None) -> Examples | None:
        """The pairs of one split, or of the whole data where `split` is None."""
        halves = _halves(self.root)
        if split is None:
            return halves and _pair(*halves)
        folder = find_split(self.splits_folder, split)
        if folder is None:
            return None
        images, masks = (folder, find_split(halves[1], split)) if halves else _halves(folder) or (folder, None)
        if masks is None:
            raise UserError(f"{images} has no folder of masks to go with it.\n{LAYOUT}")
        return _pair(images, masks)


def _by_stem(folder: Path) -> dict[str, str]:
    files: dict[str, str] = {}
    for path in find_images(folder):
        stem = unicodedata.normalize("NFC", os.path.splitext(os.path.relpath(path, folder))[0])
        if files.setdefault(stem, path) != path:
            raise UserError(f"{files[stem]} and {path} have the same name, so they cannot be paired. Rename one.")
    return files


def _pair(image_folder: Path, mask_folder: Path) -> Examples:
    images, masks = _by_stem(image_folder), _by_stem(mask_folder)
    if not images:
        raise UserError(f"{image_folder} has no images.\n{LAYOUT}")
    for ours, theirs, partner in (
        (images, masks, f"mask in {mask_folder}"),
        (masks, images, f"image in {image_folder}"),
    ):
        if alone := [path for stem, path in ours.items() if stem not in theirs]:
            raise UserError(
                f"There is no {partner} for {some_of(alone, 3)}.\nPairs have the same name, but for the extension."
            )
    return Examples(image_folder, PackedPaths(images.values()), PackedPaths(masks[stem] for stem in images))


@dataclass
class MaskSurvey:
    """Which values the masks hold: the pixels of each, and one file that has it."""

    rules: MaskRules
    pixels: Counter[int] = field(default_factory=Counter)
    witness: dict[int, str] = field(default_factory=dict)

    def add(self, examples: Examples) -> None:
        with Meter("checking masks", len(examples)) as meter:
            for image, mask in zip(examples.paths, examples.labels, strict=True):
                self._add_pair(image, mask)
                meter.advance(1, 1)

    def _add_pair(self, image: str, mask: str) -> None:
        try:
            values = self.rules.read_values(mask)
        except UnreadableImage as problem:
            raise UserError(f"Cannot use the mask {problem}.") from None
        with suppress(UnreadableImage):  # a damaged photo is named when it is decoded
            if (size := upright_size(image)) != values.shape[::-1]:
                raise UserError(
                    f"{mask} is {values.shape[1]}×{values.shape[0]}, but {image} is {size[0]}×{size[1]} when upright. "
                    "They must have the same size."
                )
        for value, count in zip(*np.unique(values, return_counts=True), strict=True):
            self.pixels[int(value)] += int(count)
            self.witness.setdefault(int(value), mask)

    def classes(self) -> dict[int, int]:
        """The class of each value that counts."""
        values = np.array(sorted(self.pixels))
        kept = values[~self.rules.ignores(values)]
        return dict(zip(kept.tolist(), self.rules.to_classes(kept).tolist(), strict=True))

    def class_counts(self, num_classes: int) -> np.ndarray:
        classes = self.classes()
        return np.bincount(list(classes.values()), [self.pixels[value] for value in classes], num_classes)

    def looks_binary(self) -> bool:
        return not self.rules.binary and 255 in self.pixels and self.pixels.keys() <= {0, 255}

    def check_range(self, num_classes: int, fix: str) -> None:
        if not self.classes():
            raise UserError(f"Every pixel of every mask is ignored: they hold only {some_of(sorted(self.pixels))}.")
        for value, index in self.classes().items():
            if not IGNORE < index < num_classes:
                first = int(self.rules.label_shift)
                allowed = "0, 1 or 255" if self.rules.binary else f"{first} to {num_classes - 1 + first}"
                raise UserError(f"{self.witness[value]} has the value {value}, but the classes are {allowed}.\n{fix}")
