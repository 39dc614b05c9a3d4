"""Which images of a run train and which validate, so that no score is of images that were learned."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from shuffleformer.console import say
from shuffleformer.datasets.dataset import Split
from shuffleformer.datasets.holdout.groups import Groups, copies_of
from shuffleformer.datasets.holdout.identity import MARK, Identities, among, identify
from shuffleformer.datasets.holdout.lineage import (
    MAX_IDENTIFIED,
    TOO_HIGH,
    Lineage,
    caveat,
    pack,
    unknown_caveat,
    unpack,
)
from shuffleformer.datasets.holdout.rules import hold_out, hold_out_groups, name_marks, named
from shuffleformer.datasets.images import Images
from shuffleformer.datasets.targets import ClassIds
from shuffleformer.errors import UserError, some_of
from shuffleformer.images.sources import as_view
from shuffleformer.store.photo_record import PhotoRecord

if TYPE_CHECKING:
    from shuffleformer.store.spec import ModelSpec

MAX_READS = 5_000  # to find copies in data that is too large to identify
COPIES = "copies of training images"
MIN_STACKS = 5
GROUPED = "in the same group as training images (one part, patient or clip, or very similar)"
LEARNED = "photos that the start model trained on, or look just like them"


@dataclass(frozen=True)
class Partition:
    train: Split
    val: Split
    held_out: dict[str, str] = field(default_factory=dict)
    photos: PhotoRecord | None = None
    kept: np.ndarray = field(default_factory=lambda: np.empty(0, int))  # where the training images were before
    val_groups: int = 0  # their number, where more than copies make them


def find_copies(
    train: Split, val: Split | None, strata: np.ndarray, groups: Groups
) -> tuple[Identities | None, Groups]:
    """Of `train` and then `val`, unless they are too many. The copies and stacks in `train` join the groups."""
    if len(images := train.images if val is None else train.images + val.images) > MAX_IDENTIFIED:
        return None, groups
    identities, count = identify(images), len(train)
    copies = copies_of(Identities(identities.marks[:count], identities.groups[:count]), strata)
    groups = groups.joining(np.concatenate([_with_stacks(train.images, copies), np.arange(count, len(images))]))
    return replace(identities, groups=copies) if val is None else identities, groups


def partition(
    train: Split,
    val: Split | None,
    strata: Sequence[int],
    fraction: float,
    seed: int,
    start: "ModelSpec | None",
    identities: Identities | None,
    groups: Groups,
) -> Partition:
    """Without `val`, that `fraction` of each stratum of `train` is held out. The run begins from the model `start`."""
    lineage, ids = Lineage(start, getattr(train.targets, "names", ())), groups.ids
    if val is not None:
        is_val = np.arange(len(ids)) >= len(train)
        # Where the user made the split, only a model that drew its own gives cause for doubt.
        is_safe = lineage.is_complete or not lineage.held_out
        parts = Partition(train, val)
    else:
        held, is_safe = _choose(train.images, strata, seed, fraction, identities, groups, lineage)
        is_val = np.isin(np.arange(len(train)), list(held))
        parts = _divide(train, held, seed)
    record = _record(parts.train, parts.val, identities, is_val, lineage, is_safe)
    is_grouped = bool(groups.by)
    caveats = caveat(parts.val.images, np.isin(ids[is_val], ids[~is_val]) & is_grouped, GROUPED)
    if val is None:
        caveats += _gaps(train, np.array(strata), is_val, groups)
    return replace(
        parts,
        photos=record.model_copy(update={"caveats": record.caveats + caveats}),
        kept=np.flatnonzero(~is_val),
        val_groups=len(np.unique(ids[is_val])) * is_grouped,
    )


def _gaps(whole: Split, strata: np.ndarray, is_val: np.ndarray, groups: Groups) -> list[str]:
    """What the score cannot say."""
    sentences = []
    if (
        isinstance(whole.targets, ClassIds)
        and whole.targets.names
        and len(unseen := np.setdiff1d(strata, strata[is_val]))
    ):
        names = some_of([whole.targets.names[i] for i in unseen])
        sentences.append(f"No image of {names} could be held out, so the score does not cover that.")
    if groups.is_partial:
        sentences.append(f"Many images are very similar, but only some were compared, {TOO_HIGH}. Give --group.")
    for sentence in sentences:
        say(f"Warning: {sentence}")
    return sentences


def as_stored(
    train: Split, val: Split | None, strata: Sequence[int], fraction: float, seed: int, model: "ModelSpec"
) -> Partition:
    """A stopped run's, by the names that its model stored. It decodes nothing: the fingerprint notices any change."""
    if val is not None:
        return Partition(train, val, {}, model.photos)
    if not 0 < len(held := set(named(train.images, model.held_out))) < len(train):
        held = hold_out(strata, fraction, seed)
    return replace(_divide(train, held, seed), photos=model.photos)


def _divide(whole: Split, held: set[int], seed: int) -> Partition:
    say(f"No validation folder: holding out {len(held)} of {len(whole)} images, chosen with seed {seed}.")
    val = whole.subset(held)
    return Partition(whole.subset(set(range(len(whole))) - held), val, name_marks(val.images))


def _choose(
    images: Images,
    strata: Sequence[int],
    seed: int,
    fraction: float,
    identities: Identities | None,
    groups: Groups,
    lineage: Lineage,
) -> tuple[set[int], bool]:
    """What to hold out, and whether the start model's record can tell if it has trained on any of that."""
    nothing = np.zeros(len(images), bool)
    kept = np.isin(np.arange(len(images)), list(lineage.held_out_of(images, identities.marks if identities else None)))
    if identities is None:  # too many to read
        if kept.any() and not kept.all():
            return set(np.flatnonzero(kept).tolist()), True
        if not groups.by:
            return hold_out(strata, fraction, seed), lineage.is_complete
        digests, learned, doubtful = np.arange(len(images)), nothing, nothing
    else:
        digests, learned = identities.marks["digest"], among(identities.marks, lineage.trained)
        doubtful = among(identities.marks, lineage.trained, loosely=True) if lineage.is_complete else ~nothing
    # Each attempt gives up some caution, and the record will say what that let through.
    for attempt, barred in enumerate((learned | (doubtful & ~kept), learned, nothing)):
        if held := hold_out_groups(strata, fraction, seed, groups.ids, digests, kept, barred):
            if kept.any() and not attempt:
                say("The start model's validation images stay held out. No image that it trained on is added.")
            return held, lineage.is_complete or bool(identities and not attempt)
    if groups.is_given:
        raise UserError("No group can be held out, since each class has only one. Check --group, or give --val.")
    return hold_out(strata, fraction, seed), lineage.is_complete


def _with_stacks(images: Images, groups: np.ndarray) -> np.ndarray:
    """The pages of a stack are much alike, so they go together too, if that leaves enough stacks to choose from."""
    stacks = defaultdict(list)
    for position, view in enumerate(map(as_view, images)):
        if view.page is not None:
            stacks[str(view.source)].append(position)
    groups = groups.copy()
    for pages in stacks.values() if len(stacks) >= MIN_STACKS else ():
        groups[np.isin(groups, groups[pages])] = groups[pages].min()
    return groups


def _record(
    train: Split, val: Split, identities: Identities | None, is_val: np.ndarray, lineage: Lineage, is_safe: bool
) -> PhotoRecord:
    if identities is None:
        trained, validated = lineage.trained, np.empty(0, MARK)
        looked_at = val.images.take(range(0, len(val), -(-len(val) // MAX_READS)))
        caveats = _exact_copies(train.images, val.images)
        caveats += caveat(looked_at, lineage.has_trained_on(looked_at), LEARNED)
    else:
        marks, groups = identities.marks, identities.groups
        copied = np.isin(groups[is_val], groups[~is_val])
        learned = among(marks[is_val], lineage.trained)
        trained, validated = np.concatenate([marks[~is_val], lineage.trained]), marks[is_val][~copied & ~learned]
        caveats = caveat(val.images, copied, COPIES) + caveat(val.images, learned, LEARNED)
    return PhotoRecord(
        trained=pack(trained),
        validated=pack(validated),
        complete=identities is not None and lineage.is_complete,
        caveats=caveats + ([] if is_safe else unknown_caveat("start model")),
    )


def _exact_copies(train: Images, val: Images) -> list[str]:
    """In large data. A copy has the same length, so few files are read: as many as the limit allows."""
    order = np.argsort(train.lengths, kind="stable")
    lengths, reads = train.lengths[order], 0
    digests: dict[int, set[str]] = {}
    copied = {}
    for index in np.random.default_rng(0).permutation(len(val)).tolist():
        length = int(val.lengths[index])
        rivals = order[np.searchsorted(lengths, length) : np.searchsorted(lengths, length, "right")]
        cost = bool(len(rivals)) + (0 if length in digests else len(rivals))
        if reads + cost > MAX_READS:
            break
        reads += cost
        if length not in digests:
            digests[length] = {train.digest(rival) for rival in rivals.tolist()} - {""}
        copied[index] = bool(len(rivals)) and val.digest(index) in digests[length]
    if len(copied) < len(val):
        say(f"The data is large, so only {len(copied)} of the {len(val)} validation images were checked for copies.")
    return caveat(val.take(list(copied)), np.array(list(copied.values())), COPIES, "validation images checked")


def admit_unlabelled(extra: Split, photos: PhotoRecord | None) -> tuple[Split, PhotoRecord | None]:
    """Further images without the copies of validation images, and the record with them."""
    if photos is None:
        return extra, None
    if len(extra) > MAX_IDENTIFIED:
        return extra, photos.model_copy(update={"complete": False})
    marks = identify(extra.images).marks
    new = ~among(marks, unpack(photos.validated))
    trained = pack(np.concatenate([unpack(photos.trained), marks[new]]))
    return extra.subset(np.flatnonzero(new).tolist()), photos.model_copy(update={"trained": trained})
