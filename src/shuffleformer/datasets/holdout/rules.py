"""The rules for holding images out where the data has no validation split, and finding them again by name."""

import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from shuffleformer.datasets.images import Images
from shuffleformer.errors import UserError

MAX_HELD_OUT = 10_000


def _quotas(strata: Sequence[int], fraction: float) -> dict[int, int]:
    """The same share of every stratum, which leaves each at least one."""
    fraction = min(fraction, MAX_HELD_OUT / len(strata))
    return {stratum: min(max(round(fraction * size), 1), size - 1) for stratum, size in Counter(strata).items()}


def hold_out(strata: Sequence[int], fraction: float, seed: int) -> set[int]:
    """By position, which reads no file. One more image reshuffles its whole stratum."""
    members = defaultdict(list)
    for position, stratum in enumerate(strata):
        members[stratum].append(position)
    random = np.random.default_rng(seed)
    held: set[int] = set()
    for stratum, count in _quotas(strata, fraction).items():
        held.update(random.permutation(members[stratum])[:count].tolist())
    if not held:
        raise UserError("There are too few images to hold any out for validation. Add more, or a 'val' folder.")
    return held


def hold_out_groups(
    strata: Sequence[int],
    fraction: float,
    seed: int,
    groups: np.ndarray,
    digests: np.ndarray,
    kept: np.ndarray,
    barred: np.ndarray,
) -> set[int]:
    """Whole groups: those with a `kept` image, then those with the lowest seeded digests, but none with a `barred` one.

    A group's place in that order depends on no other, so growing data moves only the few at the edge of a quota.
    """
    members = defaultdict(list)
    for position, group in enumerate(groups.tolist()):
        members[group].append(position)

    def order(group: list[int]) -> tuple[bool, bytes]:
        return not kept[group].any(), hashlib.sha256(f"{seed} {digests[group].min()}".encode()).digest()

    wanted, sizes = _quotas(strata, fraction), Counter(strata)
    taken: Counter[int] = Counter()
    held: set[int] = set()

    def take(group: list[int], is_wanted: Callable[[Counter[int]], bool]) -> None:
        adds = Counter(strata[position] for position in group)
        if is_wanted(adds) and all(taken[stratum] + count < sizes[stratum] for stratum, count in adds.items()):
            held.update(group)
            taken.update(adds)

    def fits(adds: Counter[int]) -> bool:
        return all(count <= 2 * (wanted[stratum] - taken[stratum]) for stratum, count in adds.items())

    free = [group for group in sorted(members.values(), key=order) if not barred[group].any()]
    for group in free:
        take(group, bool if kept[group].any() else fits)
    # A class whose groups are all too large for its quota gives its smallest.
    for group in sorted(free, key=len) if len(taken) < len(sizes) else ():
        take(group, lambda adds: not all(taken[stratum] for stratum in adds))
    return held


def name_marks(images: Images) -> dict[str, str]:
    """Digests of each name and its bytes, so that a shared model gives no file name away."""
    return {_name_digest(images, i): images.digest(i)[:8] for i in range(len(images))}


def named(images: Images, marks: dict[str, str]) -> list[int]:
    return [i for i in range(len(images)) if _name_digest(images, i) in marks]


def marked(images: Images, marks: dict[str, str]) -> set[int]:
    """The files with those bytes. Only if some have been renamed or removed are the others read."""
    found = {i for i in named(images, marks) if marks[_name_digest(images, i)] == images.digest(i)[:8]}
    missing = set(marks.values()) - {marks[_name_digest(images, i)] for i in found} - {""}
    for index in range(len(images) if missing else 0):
        if index not in found and (content := images.digest(index)[:8]) in missing:
            found.add(index)
            missing.remove(content)
    return found


def _name_digest(images: Images, index: int) -> str:
    return hashlib.sha256(images.name(index).replace(os.sep, "/").encode(errors="surrogateescape")).hexdigest()[:16]
