"""Reading every image, and what can be told without labels: copies, groups and outliers."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from shuffleformer.auditing.copies import SKETCH_SIDE, join_copies, sketch
from shuffleformer.console import Meter, say
from shuffleformer.datasets.dataset import Split
from shuffleformer.datasets.holdout.groups import Groups, copies_of
from shuffleformer.datasets.holdout.identity import identify
from shuffleformer.datasets.images import Images
from shuffleformer.datasets.targets import ClassIds, LabelSets
from shuffleformer.errors import UserError
from shuffleformer.images.decoding import UnreadableImage, read_image
from shuffleformer.loading.ahead import read_ahead
from shuffleformer.loading.schedule import in_order
from shuffleformer.study.features import FrozenFeatures
from shuffleformer.study.neighbours import nearest
from shuffleformer.study.study import Study

NEIGHBOURS = 5
MIN_FOR_OUTLIERS = 20


@dataclass(frozen=True)
class Features:
    """The arrays have a row for each readable image."""

    positions: np.ndarray  # in the data
    embeddings: np.ndarray
    earlier: np.ndarray  # features of an earlier stage, where the model gives them
    firsts: np.ndarray  # the row of the first of its copies
    groups: np.ndarray  # equal for copies, and for the images of one part, patient or clip
    digests: np.ndarray  # equal where the bytes are
    isolation: np.ndarray  # its angle to its neighbours, in deviations above the usual one
    unreadable: dict[int, str]  # the reason, by position
    notes: list[str]  # of the study


def extract_features(
    whole: Split, groups: Groups, features: FrozenFeatures, study: Study, finds_groups: bool
) -> Features:
    positions, sketches, unreadable = _read_all(whole.images, features.workers)
    if not positions:
        raise UserError(f"None of the {len(whole)} images can be read: {whole.images[0]}: {unreadable[0]}.")
    split = whole.subset(positions)
    strata = np.array(split.targets.strata() if isinstance(split.targets, ClassIds | LabelSets) else [0] * len(split))
    identities = identify(split.images)
    copies = copies_of(identities, strata)
    groups = replace(groups, ids=groups.ids[positions]).joining(copies)
    groups, notes = study.find_groups(split, strata, groups, identities.marks) if finds_groups else (groups, [])
    framing, view = study.choose_framing(split, strata, groups.ids, identities.marks)
    for note in (notes := notes + groups.notes() + view):
        say(note)
    seen = features.of(split.images, range(len(split)), framing)
    if features.unreadable:
        raise UserError(f"The data changed while it was read: {min(features.unreadable)}.")
    firsts, isolation = compare(seen.pooled, sketches, copies)
    firsts = copies_of(replace(identities, groups=firsts), strata)
    found = firsts, groups.joining(firsts).ids, identities.marks["digest"], isolation
    return Features(np.array(positions), seen.pooled, seen.earlier, *found, unreadable, notes)


def compare(embeddings: np.ndarray, sketches: np.ndarray, firsts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`firsts` with further copies, and each image's isolation. Known copies count once, and so keep no company."""
    distinct, row_of = np.unique(firsts, return_inverse=True)
    neighbours = nearest(embeddings[distinct], NEIGHBOURS)
    joined = join_copies(sketches[distinct], neighbours.positions)
    isolation = np.zeros(len(distinct))
    if len(distinct) >= MIN_FOR_OUTLIERS:
        angles = np.arccos(neighbours.cosines.mean(1).clip(-1, 1))
        excess = angles - np.median(angles)
        isolation = excess / max(1.4826 * float(np.median(np.abs(excess))), 1e-6)
    return distinct[joined][row_of], isolation[row_of]


def _read(images: Images, index: int) -> np.ndarray | str:
    try:
        return sketch(read_image(images[index], lambda size: min(size) / (8 * SKETCH_SIDE)))
    except UnreadableImage as problem:
        return str(problem).removeprefix(f"{images[index]}: ")


def _read_all(images: Images, workers: int) -> tuple[list[int], np.ndarray, dict[int, str]]:
    """The readable positions and their sketches; and the others' reasons."""
    sketches, unreadable = np.empty((len(images), SKETCH_SIDE, SKETCH_SIDE, 3), np.uint8), {}
    with Meter("reading", len(images)) as meter:
        for positions, values in read_ahead(partial(_read, images), in_order(len(images), 32), workers, lambda _: None):
            for position, value in zip(positions, values, strict=True):
                if isinstance(value, str):
                    unreadable[position] = value
                else:
                    sketches[position] = value
            meter.advance(len(positions), len(positions))
    readable = [i for i in range(len(images)) if i not in unreadable]
    return readable, sketches[readable], unreadable
