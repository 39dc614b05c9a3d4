"""Two folders side by side, one of images and one of their masks."""

import re
from collections.abc import Sequence
from itertools import chain, islice, permutations

from shuffleformer.datasets.options import Options
from shuffleformer.datasets.scanning.folder import FEW_FOLDERS, Folder
from shuffleformer.datasets.scanning.names import (
    beside_split,
    by_split,
    says_images,
    says_masks,
    split_kind,
    split_within,
)
from shuffleformer.datasets.scanning.pairing import are_masks, look_like_masks, match_stems, stem_of
from shuffleformer.datasets.scanning.split_folders import split_folders, undoubled
from shuffleformer.errors import UserError, some_of

NAMES_COMPARED = 32
_NOT_CLASSES = re.compile(r"inst|object|visuali[sz]|colou?r|rgb|overlay|depth|edge|boundar", re.IGNORECASE)

Halves = tuple[Folder, Folder]  # the images and the masks


def twins(parent: Folder, options: Options) -> list[Halves]:
    """The folders in it that may be such halves, by their names and those of their files."""
    if len(folders := parent.with_images()) > FEW_FOLDERS:
        folders = [folder for folder in folders if says_images(folder.name) or says_masks(folder.name)][:FEW_FOLDERS]
    pairs = [
        (one, other) for one, other in permutations(folders, 2) if split_within(one.name) == split_within(other.name)
    ]
    if chosen := options.labels:
        pairs = [pair for pair in pairs if beside_split(pair[1].name) == beside_split(chosen.name)]
    return list(filter(_are_usual, pairs)) or list(filter(_first_pairs, pairs))


def with_masks(pairs: Sequence[Halves], options: Options) -> list[Halves]:
    """Those of the twins whose pixels agree, or whose names are to be trusted."""
    if options.labels or all(map(_are_usual, pairs)):
        return list(pairs)
    flat = {folder for folder in set(chain(*pairs)) if look_like_masks(folder.sample)}
    # Drawings are as flat as masks, so that only their folder's name can tell.
    found = [pair for pair in pairs if pair[0] not in flat or says_images(pair[0].name) or split_kind(pair[0].name)]
    found = [pair for pair in found if pair[1] in flat and are_masks(pair[1].name, _first_pairs(pair))]
    return found or [pair for pair in pairs if (options.targets or options.forced) and says_masks(pair[1].name)]


def halves_in(parent: Folder, options: Options) -> list[Halves]:
    """One pair, or one for each split that their names say, as train_images and train_masks do."""
    found = []
    for pairs in by_split(
        (split_within(pair[0].name) or "", pair) for pair in with_masks(twins(parent, options), options)
    ).values():
        pairs = [pair for pair in pairs if not _NOT_CLASSES.search(pair[1].name)] or pairs
        pairs = [pair for pair in pairs if says_masks(pair[1].name)] or pairs
        pairs = [pair for pair in pairs if says_images(pair[0].name) or split_kind(pair[0].name)] or pairs
        if len(pairs) > 1:
            shown = some_of([f"{images} with {masks.name}" for images, masks in pairs], 3)
            raise UserError(f"Several folders pair up: {shown}.\nName the masks' folder with --labels.")
        found.append(_unwrapped(pairs[0]))
    return found


def _are_usual(pair: Halves) -> bool:
    return pair[0].name.lower() == "images" and pair[1].name.lower() in ("masks", "annotations")


def _unwrapped(pair: Halves) -> Halves:
    """Without a lone folder that only repeats what a half holds, as in annotations/trimaps."""
    inside = [half.wrapped and half.wrapped.name for half in pair]
    return pair if _are_usual(pair) and inside[0] == inside[1] else (_inner(pair[0]), _inner(pair[1]))


def _inner(folder: Folder) -> Folder:
    inner = undoubled(folder).wrapped
    return _inner(inner) if inner and (says_masks(inner.name) or says_images(inner.name)) else undoubled(folder)


def _first_pairs(pair: Halves) -> list[tuple[str, str]]:
    """Masks with their images, if most of the first names pair up."""
    halves = (undoubled(split_folders(half).get("train", [half])[0]) for half in _unwrapped(pair))
    images, masks = (
        {stem_of(path, half.path): path for path in islice(half.all_images(), NAMES_COMPARED)} for half in halves
    )
    pairs = [(masks[mask], images[image]) for image, mask in match_stems(images, masks).items()]
    return pairs if 2 * len(pairs) > len(masks) else []
