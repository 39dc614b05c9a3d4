"""A list of labelled files, whatever the label is."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from shuffleformer.console import say
from shuffleformer.data.images import find_images
from shuffleformer.data.packed import PackedPaths
from shuffleformer.data.splits import find_held_out, hold_out, mark_held_out
from shuffleformer.errors import UserError

UNLABELLED = -1


@dataclass(frozen=True)
class Examples:
    """The images under `root`, with an array of their classes or with the paths of their masks."""

    root: Path
    paths: PackedPaths
    labels: Any

    def __len__(self) -> int:
        return len(self.paths)

    def subset(self, positions: Iterable[int]) -> Self:
        kept = sorted(positions)
        labels = self.labels[kept] if isinstance(self.labels, np.ndarray) else PackedPaths(self.labels[i] for i in kept)
        return type(self)(self.root, PackedPaths(self.paths[i] for i in kept), labels)

    def split(self, groups: Sequence[int], fraction: float, seed: int) -> tuple[Self, Self, dict[str, str]]:
        """The training part, the held-out part, and the marks by which `held_out_part` finds that again."""
        held = hold_out(groups, fraction, seed)
        say(f"No validation folder: holding out {len(held)} of {len(self)} images, chosen with seed {seed}.")
        val = self.subset(held)
        return self.subset(set(range(len(self))) - held), val, mark_held_out(val.paths, self.root)

    def held_out_part(self, marks: dict[str, str]) -> Self | None:
        found = find_held_out(self.paths, self.root, marks)
        if not found:
            return None
        say(f"This is the model's own training data: scoring the {len(found)} images that were held out.")
        return self.subset(found)

    def fingerprint(self) -> str:
        """Changes when a file is added, removed, renamed or changes its length; not when the folder moves."""
        digest, root = hashlib.sha256(), str(self.root)
        for path, label in zip(self.paths, self.labels, strict=True):
            label = _length(label) if isinstance(label, str) else int(label)
            digest.update(ascii((path.removeprefix(root).lstrip(os.sep), _length(path), label)).encode())
        return digest.hexdigest()


def _length(path: str) -> int | None:
    with suppress(OSError):
        return os.path.getsize(path)
    return None


def unlabelled_images(folder: Path) -> Examples:
    paths = PackedPaths(find_images(folder))
    if not paths:
        raise UserError(f"{folder} has no images.")
    return Examples(folder, paths, np.full(len(paths), UNLABELLED))
