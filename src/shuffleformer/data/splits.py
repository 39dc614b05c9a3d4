"""Finding the train and validation folders, or holding images out where there are none."""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from shuffleformer.data.images import visible_entries
from shuffleformer.errors import UserError

SPLITS = {"train": ("train", "training"), "val": ("val", "valid", "validation"), "test": ("test", "testing")}
MAX_HELD_OUT = 10_000


def data_folder(path: str | Path) -> Path:
    folder = Path(path).expanduser()
    if not folder.is_dir():
        fix = "If it is an archive, unpack it first." if folder.exists() else "Check the path."
        raise UserError(f"The data folder {folder} {'is a file' if folder.exists() else 'does not exist'}. {fix}")
    # Kaggle's ImageNet unpacks with its splits three folders down.
    return next(
        (inner for name in ("ILSVRC/Data/CLS-LOC", "Data/CLS-LOC") if (inner := folder / name).is_dir()), folder
    )


def subfolders(folder: Path) -> list[Path]:
    return [Path(entry.path) for entry in visible_entries(folder) if entry.is_dir()]


def split_kind(name: str) -> str | None:
    """train, val or test, under any of their spellings."""
    return next((kind for kind, spellings in SPLITS.items() if name.lower() in spellings), None)


def find_split(root: Path, split: str) -> Path | None:
    wanted = split_kind(split) or split
    found = [folder for folder in subfolders(root) if (split_kind(folder.name) or folder.name) == wanted]
    if len(found) > 1:
        raise UserError(f"{root} has both '{found[0].name}' and '{found[1].name}'. Rename or remove one.")
    return found[0] if found else None


def missing_split(root: Path, split: str) -> UserError:
    present = ", ".join(folder.name for folder in subfolders(root))
    fix = "Training needs one." if split == "train" else "Choose one with --split."
    return UserError(f"{root} has no '{split}' folder, only: {present}. {fix}")


def hold_out(groups: Sequence[int], fraction: float, seed: int) -> set[int]:
    """Seeded positions that take the same share of every group, and leave each at least one."""
    members: dict[int, list[int]] = {}
    for position, group in enumerate(groups):
        members.setdefault(group, []).append(position)
    fraction = min(fraction, MAX_HELD_OUT / len(groups))
    random = np.random.default_rng(seed)
    held: set[int] = set()
    for positions in members.values():
        count = min(max(round(fraction * len(positions)), 1), len(positions) - 1)
        held.update(random.permutation(positions)[:count].tolist())
    if not held:
        raise UserError("There are too few images to hold any out for validation. Add more, or a 'val' folder.")
    return held


def _name_digest(path: str, root: Path) -> str:
    return hashlib.sha256(Path(path).relative_to(root).as_posix().encode(errors="surrogateescape")).hexdigest()[:16]


def _content_digest(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:8]
    except OSError:
        return ""  # whoever decodes it will name it


def mark_held_out(paths: Iterable[str], root: Path) -> dict[str, str]:
    """Digests that find these files again after their folder has moved or grown, and give no name away."""
    return {_name_digest(path, root): _content_digest(path) for path in paths}


def find_held_out(paths: Sequence[str], root: Path, marks: dict[str, str]) -> list[int]:
    """The positions of the marked files, or nothing if this is some other data."""
    named = [(i, marks.get(_name_digest(path, root))) for i, path in enumerate(paths)] if marks else []
    found = [i for i, content in named if content is not None and content == _content_digest(paths[i])]
    return found if 2 * len(found) > len(marks) else []
