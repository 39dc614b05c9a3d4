"""A list of labelled files, whatever the label is."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, Self, TypeVar

from shuffleformer.console import say
from shuffleformer.data.splits import find_held_out, hold_out, mark_held_out

Label = TypeVar("Label")


@dataclass(frozen=True)
class Examples(Generic[Label]):
    """The images under `root`, each with its label."""

    root: Path
    paths: list[str]
    labels: list[Label]

    def __len__(self) -> int:
        return len(self.paths)

    def subset(self, positions: Iterable[int]) -> Self:
        kept = sorted(positions)
        return type(self)(self.root, [self.paths[i] for i in kept], [self.labels[i] for i in kept])

    def split(self, groups: list[int], fraction: float, seed: int) -> tuple[Self, Self, dict[str, str]]:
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
        digest = hashlib.sha256()
        for path, label in zip(self.paths, self.labels, strict=True):
            sizes = [os.path.getsize(file) for file in (path, label) if isinstance(file, str) and os.path.exists(file)]
            digest.update(ascii((path.removeprefix(str(self.root)).lstrip(os.sep), sizes)).encode())
        return digest.hexdigest()
