"""A data set as the rest of the package sees it, whatever its layout was."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from shuffleformer.datasets.images import Images
from shuffleformer.datasets.targets import UNLABELLED, ClassIds
from shuffleformer.images.bands import PixelRules
from shuffleformer.images.masks import MaskRules
from shuffleformer.store.photo_record import PhotoRecord


@dataclass(frozen=True)
class Split:
    images: Images
    targets: Any  # the kind of Targets that the task has
    caveats: tuple[str, ...] = ()  # on a model's score of it

    @classmethod
    def unlabelled(cls, images: Images) -> Self:
        return cls(images, ClassIds(np.full(len(images), UNLABELLED), []))

    def __len__(self) -> int:
        return len(self.images)

    @property
    def root(self) -> Path:
        return self.images.root

    def __add__(self, other: "Split") -> "Split":
        """Both must have the same classes."""
        return Split(self.images + other.images, self.targets + other.targets)

    def subset(self, positions: Iterable[int]) -> Self:
        kept = sorted(positions)
        return self if len(kept) == len(self) else type(self)(self.images.take(kept), self.targets.take(kept))

    def seen_with(self, pixels: PixelRules) -> Self:
        return type(self)(self.images.seen_with(pixels), self.targets)

    def fingerprint(self) -> str:
        """Changes when a file is added, removed, renamed or changes its length; not when the folder moves."""
        digest = hashlib.sha256()
        for i, length in enumerate(self.images.lengths.tolist()):
            name = self.images.name(i).replace(os.sep, "/")
            digest.update(ascii((name, None if length < 0 else length, self.targets.stamp(i))).encode())
        return digest.hexdigest()


@dataclass(frozen=True)
class Studied:
    """What a new run found out before training."""

    settings: dict[str, Any] = field(default_factory=dict)
    enlargement: float = 1  # the pixels of the size that it chose, over the usual
    notes: list[str] = field(default_factory=list)
    groups: np.ndarray | None = None  # of the training images, for folds
    val_ids: np.ndarray | None = None  # the group of each validation image
    val_groups: int = 0  # their number, where more than copies make them


@dataclass(frozen=True)
class Dataset:
    """Without classes, `train` and `val` are unlabelled too."""

    task: str
    train: Split
    val: Split
    classes: list[str]
    class_counts: np.ndarray
    held_out: dict[str, str]
    masks: MaskRules | None = None
    photos: PhotoRecord | None = None
    unlabelled: Split | None = None
    found_as: str = ""  # the layout and its place, in words
    sizes: list[tuple[int, int]] = field(default_factory=list)  # width and height of some training images
    pixels: PixelRules = field(default_factory=PixelRules)
    studied: Studied = field(default_factory=Studied)
    measured: Any = None  # by the task, for its recipes

    def __len__(self) -> int:
        """The images of an epoch: the labelled ones, then the others."""
        return len(self.train) + len(self.unlabelled or ())

    @property
    def epoch_images(self) -> Images:
        return self.train.images + self.unlabelled.images if self.unlabelled else self.train.images

    def fingerprint(self) -> str:
        return "".join(part.fingerprint() for part in (self.train, self.val, self.unlabelled) if part)
