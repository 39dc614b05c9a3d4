"""Which images show one part, patient or clip, as far as a column, their folders or their names say."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import PurePath
from typing import Self

import numpy as np

from shuffleformer.console import say
from shuffleformer.datasets.group_column import GroupColumn
from shuffleformer.datasets.holdout.identity import Identities, first_of_groups
from shuffleformer.datasets.images import Images
from shuffleformer.datasets.targets import ClassIds, Targets
from shuffleformer.errors import UserError, did_you_mean, some_of

_THINGS = "patient|subject|person|participant|case|study|slide|lesion|specimen|serial|part|clip|video"
# Each one's first group, in an image's path within the data. All that fit hold together.
_EVIDENT = (
    re.compile(r"([^/]+)_(?:jpe?g|png|bmp|tiff?|webp)\.rf\.\w+\.\w+$", re.IGNORECASE),  # Roboflow's copies
    re.compile(rf"(?<![a-z])((?:{_THINGS})[ _-]?(?:id)?[ _-]?\d+)", re.IGNORECASE),
    re.compile(r"(.*[^/])(?:[_-]frame[_-]?|_(?:mp4|mov|avi)-)\d+[^/]*$", re.IGNORECASE),
)
LEAST_EVIDENT = 5  # groups, to choose a validation set from
SAMPLE = 200
# Near-copies of so many files that fill a class, or of so many that are most of one, are a fixed camera's scene.
SCENE_FILLING, SCENE_LEADING = 5, 10


@dataclass(frozen=True)
class Groups:
    ids: np.ndarray  # for each image, the position of the first of its group
    by: tuple[str, ...] = ()  # what tells them, in words; nothing where they are only copies
    is_given: bool = False  # by the user
    is_partial: bool = False  # the images were too many to compare them all

    def joining(self, ids: np.ndarray) -> Self:
        return replace(self, ids=joined(self.ids, ids))

    def with_look_alikes(self, positions: np.ndarray, clusters: np.ndarray) -> Self:
        """`clusters` has, for each of `positions`, the index in it of another."""
        ids = np.arange(len(self.ids))
        ids[positions] = positions[clusters]
        return replace(self.joining(ids), by=(*self.by, "similarity"))

    def notes(self) -> list[str]:
        count = len(np.unique(self.ids))
        line = f"Groups  {count}, by {' and '.join(self.by)}. Each stays together when images are held out"
        return [line] if self.by else []


def joined(*groupings: np.ndarray) -> np.ndarray:
    """The finest groups that part none of these."""
    firsts = (first[inverse] for ids in groupings for first, inverse in [np.unique(ids, True, True)[1:]])
    pairs = (np.column_stack([np.arange(len(ids)), ids])[ids != np.arange(len(ids))].tolist() for ids in firsts)
    return first_of_groups(len(groupings[0]), chain.from_iterable(pairs))


def _fills_stratum(groups: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """For each image, whether all of its stratum is one group."""
    names, counts = np.unique(np.unique(np.column_stack([strata, groups]), axis=0)[:, 0], return_counts=True)
    return np.isin(strata, names[counts == 1])


def for_folds(groups: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """A class that is one group is parted after all: no fit could know it, and would look worse than it is."""
    return np.where(_fills_stratum(groups, strata), -1 - np.arange(len(groups)), groups)


def copies_of(identities: Identities, strata: np.ndarray) -> np.ndarray:
    """Before a fixed camera all good parts look the same, and are still different parts. There only bytes count."""
    copies, digests = identities.groups, identities.marks["digest"]
    files, sizes = defaultdict(set), Counter(zip(copies.tolist(), strata.tolist(), strict=True))
    for key, digest in zip(zip(copies.tolist(), strata.tolist(), strict=True), digests.tolist(), strict=True):
        files[key].add(digest)
    totals = Counter(strata.tolist())
    scenes = [
        copy
        for (copy, stratum), size in sizes.items()
        if 2 * size > totals[stratum]
        and len(files[copy, stratum]) >= (SCENE_FILLING if size == totals[stratum] else SCENE_LEADING)
    ]
    first, inverse = np.unique(digests, True, True)[1:]
    return np.where(np.isin(copies, scenes), first[inverse], copies)


def named_groups(images: Images, choice: str, column: GroupColumn, labels: Targets) -> Groups:
    """`choice` is --group, and `labels` are those of the first images. What merely names the classes is no group."""
    groups = _named(images, choice, column, getattr(labels, "names", ()))
    if groups.by and not groups.is_given and isinstance(labels, ClassIds):
        names_classes = _fills_stratum(groups.ids[: len(labels.ids)], labels.ids).mean() > 0.5
        return Groups(np.arange(len(images))) if names_classes else groups
    return groups


def _named(images: Images, choice: str, column: GroupColumn, classes: Collection[str]) -> Groups:
    alone, is_given = Groups(np.arange(len(images))), choice != "auto"
    if choice == "none":
        return alone
    if column.heading:
        keys: list = [column.cells.get(str(image)) for image in images]
        return Groups(
            _checked(keys, images, f"the column '{column.heading}'"), (f"the column '{column.heading}'",), is_given
        )
    if not is_given:
        return _evident(images, alone)
    if choice == "folder":  # one patient's folder may lie in several classes
        keys = [
            tuple(part for part in PurePath(name).parts[:-1] if part not in classes) or None for name in _names(images)
        ]
        return Groups(_checked(keys, images, "a folder of their own"), ("folder",), True)
    pattern = _as_pattern(choice, column)
    keys = [(match := pattern.search(PurePath(name).name)) and match[1] for name in _names(images)]
    return Groups(_checked(keys, images, f"a name that matches {choice}"), ("name",), True)


def _names(images: Images, step: int = 1) -> list[str]:
    """Without the page of a stack."""
    return [re.sub(r", page \d+$", "", images.name(i)).replace(os.sep, "/") for i in range(0, len(images), step)]


def _ids(keys: Sequence[Hashable]) -> np.ndarray:
    """An image without a key is a group of its own."""
    firsts: dict[Hashable, int] = {}
    return np.array([firsts.setdefault(key, i) if key else i for i, key in enumerate(keys)])


def _checked(keys: Sequence[Hashable], images: Images, source: str) -> np.ndarray:
    if len(bare := [images.name(i) for i, key in enumerate(keys) if not key]) == len(keys):
        raise UserError(f"Cannot group the images: none has {source}, for example {bare[0]}. Check --group.")
    if bare:
        say(f"{len(bare)} images lack {source}, and each is a group of its own: {some_of(bare, 3)}")
    return _ids(keys)


def _as_pattern(choice: str, column: GroupColumn) -> re.Pattern[str]:
    try:
        if (pattern := re.compile(choice)).groups:
            return pattern
        problem = "has no parentheses around the group's id"
    except re.error as error:
        problem = f"is invalid ({error})"
    columns = f" The columns are {some_of(column.headings, 12)}.{did_you_mean(choice, column.headings)}"
    raise UserError(
        f"--group '{choice}' is not a column, and as a regular expression it {problem}.\n"
        f"Give a column, folder, none, or a pattern such as '^(.+)_\\d+'.{columns * bool(column.headings)}"
    )


def _evident(images: Images, groups: Groups) -> Groups:
    some = _names(images, -(-len(images) // SAMPLE))
    for pattern in (pattern for pattern in _EVIDENT if any(map(pattern.search, some))):
        ids = _ids([(match := pattern.search(name)) and match[1].casefold() for name in _names(images)])
        if LEAST_EVIDENT <= len(np.unique(ids)) < len(ids):
            groups = replace(groups.joining(ids), by=("name",))
    return groups
