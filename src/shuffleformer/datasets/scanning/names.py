"""What the name of a folder or file says: a split, images or masks."""

import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

UNSPLIT = ""
SPLITS = {"train": ("train", "training"), "val": ("val", "valid", "validation"), "test": ("test", "testing")}
# Each stands in for a split that the data lacks. The first three are the Hub's words.
_STAND_INS = {"dev": "val", "eval": "test", "evaluation": "test", "trainval": "train"}
_OTHER_SPLITS = (*_STAND_INS, "pred", "predict", "prediction", "unlabeled", "unlabelled", "holdout")
_SPLIT_WORDS = {word: kind for kind, words in SPLITS.items() for word in words} | {word: word for word in _OTHER_SPLITS}
DEFAULT_SUBSET = "default"  # CVAT's, for the images that were put in no other
MASK_WORDS = {
    *("mask", "masks", "label", "labels", "lbl", "annotation", "annotations", "annot", "anno", "ann", "gt", "gts"),
    *("groundtruth", "truth", "truths", "seg", "segs", "segmentation", "segmentations", "trimap", "trimaps"),
    *("manual", "target", "targets", "semantic"),
}
IMAGE_WORDS = {
    *("image", "images", "img", "imgs", "photo", "photos", "picture", "pictures", "frame", "frames"),
    *("input", "inputs", "rgb", "sat", "raw", "original", "originals"),
}
MASK_WORD = re.compile(rf"(?<![a-z])({'|'.join(sorted(MASK_WORDS))})(?![a-z])", re.IGNORECASE)
DERIVED = re.compile("visuali[sz]|preview|thumb|overlay|depth|instance", re.IGNORECASE)
IMAGE_SUFFIX = re.compile(r"\.(jpe?g|jfif|png|bmp|gif|tiff?|webp|avif|jp2|p[pg]m|hei[cf]|dcm)$", re.IGNORECASE)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_]+")
_RUN_TOGETHER = re.compile(
    r"(train|training|val|valid|validation|test)(sets?|lists?|splits?|files|data|annot|masks?|labels?|images?|imgs?)"
)


def words_of(name: str) -> list[str]:
    """trainImages_2017 is train, images and 2017."""
    words: list[str] = []
    for word in map(str.lower, _WORD.findall(name)):
        words += match.groups() if (match := _RUN_TOGETHER.fullmatch(word)) else [word]
    return words


def split_kind(name: str) -> str | None:
    """train, val or test, under any of their spellings."""
    return next((kind for kind, spellings in SPLITS.items() if name.lower() in spellings), None)


@lru_cache(4096)
def split_within(name: str) -> str | None:
    """The split that a part of the name says, as in seg_train, val2017 or dev_set. train_val gives trainval."""
    return "".join(sorted({_SPLIT_WORDS[word] for word in words_of(name) if word in _SPLIT_WORDS})) or None


def split_named(*names: str) -> str:
    """The first split that any of the names says."""
    is_default = any(DEFAULT_SUBSET in words_of(name) for name in names)
    return next(filter(None, map(split_within, names)), DEFAULT_SUBSET if is_default else UNSPLIT)


def split_of_file(path: Path, root: Path) -> str:
    """By its own name, or else by its folders'."""
    return split_named(path.stem, *path.relative_to(root).parts[:-1])


def by_split(items: Iterable[tuple[str, T]]) -> dict[str, list[T]]:
    """The items under the usual names of their splits. UNSPLIT is never a key beside others."""
    parts: dict[str, list[T]] = {}
    for split, item in items:
        parts.setdefault(split, []).append(item)
    for name, split in _STAND_INS.items():
        if name in parts and split not in parts:
            parts[split] = parts.pop(name)
    if DEFAULT_SUBSET in parts:
        default = parts.pop(DEFAULT_SUBSET)
        parts.setdefault("train" if any(parts) else UNSPLIT, []).extend(default)
    if UNSPLIT in parts and len(parts) > 1:
        parts["unsplit" if "train" in parts else "train"] = parts.pop(UNSPLIT)
    return parts


def beside_split(name: str) -> tuple[str, ...]:
    return tuple(word for word in words_of(name) if word not in _SPLIT_WORDS)


def says_split(name: str) -> bool:
    """That it tells the splits apart, as data_split does."""
    return not {"split", "splits", "partition", "partitions"}.isdisjoint(words_of(name))


def says_masks(name: str) -> bool:
    words = set(words_of(name))
    return bool(words & MASK_WORDS) and not words & {"with", "without", "no", "not", "non"}


def says_images(name: str) -> bool:
    return bool(set(words_of(name)) & IMAGE_WORDS) and not says_masks(name)


def are_cases(names: list[str]) -> bool:
    """Whether folders are numbered like patients or videos, and so are no classes."""
    numbered = [name for name in names if re.search(r"\d", name) and not re.fullmatch(r"\d+|n\d{8}|\d+\..+", name)]
    return 2 * len(numbered) > len(names) and not any(
        word in name.lower() for name in names for word in ("class", "grade")
    )
