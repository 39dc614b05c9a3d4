"""Telling masks from images by what is in them, and finding the image of each."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import islice, product, takewhile
from operator import eq
from pathlib import Path
from typing import Any

import numpy as np

from shuffleformer.datasets.alignment import header_of
from shuffleformer.datasets.scanning.folder import SAMPLE
from shuffleformer.datasets.scanning.names import IMAGE_WORDS, MASK_WORD, MASK_WORDS, says_masks, words_of
from shuffleformer.errors import UserError
from shuffleformer.images.decoding import UnreadableImage, open_image
from shuffleformer.images.listing import find_images
from shuffleformer.images.sources import ImageSource

LOOKED_AT = 256  # rows and columns
_ROLE_WORDS = MASK_WORDS | IMAGE_WORDS | {"ground"}
_PIECE = re.compile(r"\d+|[^\W\d_]+|.", re.DOTALL)


def _mask_colours(source: ImageSource) -> set[int] | None:
    """The main colours of an image that is made of flat areas, or nothing for an image."""
    with open_image(source) as image:
        image.draft(None, (2 * LOOKED_AT, 2 * LOOKED_AT))
        whole = np.atleast_3d(np.asarray(image.convert("RGB") if image.mode in ("P", "1", "CMYK") else image))[..., :3]
    rows, columns = (np.arange(0, max(side - 1, 1), -(-side // LOOKED_AT)) for side in whole.shape[:2])
    packing = np.array([65536, 256, 1])[-whole.shape[2] :]
    here, right, below = (
        whole[np.ix_((rows + down) % whole.shape[0], (columns + across) % whole.shape[1])]
        for down, across in ((0, 0), (0, 1), (1, 0))
    )
    colours, counts = np.unique(packed := here @ packing, return_counts=True)
    rest = packed != colours[counts.argmax()]  # the background is flat in many an image too
    if len(colours) <= 24 or (len(colours) <= 1024 and ((here == right) & (here == below)).all(2)[rest].mean() > 0.6):
        return set(colours[np.argsort(-counts)[:4]].tolist())
    if whole.dtype != np.uint8 or np.ptp(here, axis=2).max() > 32:
        return None
    dark, light = (here[..., 0] < 32).sum(), (here[..., 0] > 223).sum()
    return {0, 255} if min(dark, light) > packed.size - dark - light else None  # with soft edges


def look_like_masks(sources: Iterable[ImageSource], *, strictly: bool = False) -> bool:
    """Strictly, they must also be black or show something, and in the same colours."""
    seen: list[set[int]] = []
    for source in sources:
        try:
            colours = _mask_colours(source)
        except UnreadableImage:
            continue
        if colours is None:
            return False
        seen.append(colours)
    if not strictly or not seen:
        return bool(seen)
    shared = max(Counter(colour for colours in seen for colour in colours).values())
    return (max(map(len, seen)) > 1 or set().union(*seen) == {0}) and 2 * shared > len(seen)


def are_masks(name: str, pairs: Iterable[tuple[str, str]]) -> bool:
    """Of masks with their images. Unless `name` says so, they must be of the images' size and unlike them."""
    masks, images = zip(*islice(pairs, 2 * SAMPLE), strict=True)
    if says_masks(name):
        return look_like_masks(masks)
    sizes = ([header and sorted(header.size) for header in map(header_of, half)] for half in (masks, images))
    return look_like_masks(masks, strictly=True) and eq(*sizes) and not look_like_masks(images)


def stem_of(path: str, folder: str | Path) -> str:
    stem, dot, suffix = (relative := path.removeprefix(str(folder)).lstrip(os.sep)).rpartition(".")
    return unicodedata.normalize("NFC", stem if dot and os.sep not in suffix else relative)


def by_stem(folder: Path) -> dict[str, str]:
    files: dict[str, str] = {}
    for path in find_images(folder, keep_aliases=True):
        if files.setdefault(stem := stem_of(path, folder), path) != path:
            raise UserError(f"{files[stem]} and {path} have the same name, so they cannot be paired. Rename one.")
    return files


def _without_roles(stem: str) -> str:
    """Without extensions too, as in a.jpg.png."""
    words = words_of(re.sub(r"\.(jpe?g|png|tiff?|bmp)$", "", stem, flags=re.IGNORECASE))
    return "/".join(word for word in words if word not in _ROLE_WORDS)


def _shared(names: list[list[str]]) -> int:
    """How many pieces they all begin with."""
    return len(list(takewhile(lambda pieces: len(set(pieces)) == 1, zip(*names, strict=False))))


def _without_common_ends(stems: Collection[str]) -> Callable[[str], str]:
    names = [_PIECE.findall(os.path.basename(stem)) for stem in stems]
    start = _shared(names)
    end = _shared([name[start:][::-1] for name in names])

    def core(stem: str) -> str:
        pieces = _PIECE.findall(os.path.basename(stem))
        return os.path.join(os.path.dirname(stem), "".join(pieces[start : len(pieces) - end]))

    return core


def match_stems(images: Collection[str], masks: Collection[str]) -> dict[str, str]:
    """Each image's mask: of the same name, or else apart from words such as _mask or from what all names share."""
    best = {stem: stem for stem in images if stem in masks}
    if len(best) == min(len(images), len(masks)):
        return best
    ways: list[tuple[Callable[[str], str], Callable[[str], str]]] = [(_without_roles, _without_roles)]
    ways += [(os.path.basename, os.path.basename)]  # masks in one folder, for images in several
    if len(masks) > 1:
        ways += [(str, mask_core := _without_common_ends(masks)), (_without_common_ends(images), mask_core)]
    for image_key, mask_key in ways:
        keyed = {mask_key(stem): stem for stem in masks}
        found = {stem: keyed[key] for stem in images if (key := image_key(stem)) in keyed}
        if len(keyed) == len(masks) and len(best) < len(found) == len(set(found.values())):
            best = found
    return best


def masks_among(paths: Sequence[str], folder: str | Path) -> dict[str, str | None]:
    """The masks that lie among images, each with its image if that can be told."""
    found: dict[str, str | None] = dict(_by_folder(paths))
    for name, pairs in masks_by_name(paths, folder).items():
        others = islice((path for path in paths if path not in pairs), SAMPLE)
        if are_masks(name, pairs.items()) and (any(pairs.values()) or not look_like_masks(others)):
            found = pairs | found
    return found


def masks_by_name(paths: Sequence[str], folder: str | Path) -> dict[str, dict[str, Any]]:
    """The files that may be masks, each with its image: by another extension, one more word, or a word for masks."""
    stems, first, found = {path: stem_of(path, folder) for path in paths}, dict[str, str](), defaultdict[str, Any](dict)
    for path, stem in stems.items():
        if (other := first.setdefault(stem, path)) != path:
            for one, partner in ((path, other), (other, path)):
                found[os.path.splitext(one)[1]][one] = partner
    for path, stem in stems.items():
        cut = max(stem.rfind("_"), stem.rfind("-"), stem.rfind("."), stem.rfind(" "))
        if cut > 0 and stem[:cut] in first and stem[cut + 1 :].isalpha():
            found[stem[cut:]][path] = first[stem[:cut]]
    if MASK_WORD.search("\n".join(first)):
        taken = {image for pairs in found.values() for image in pairs.values()}
        marked = {
            path: _without_roles(stem) for path, stem in stems.items() if MASK_WORD.search(stem) and path not in taken
        }
        images = {_without_roles(stem): path for path, stem in stems.items() if path not in marked}
        for path, key in marked.items() if images else ():  # a second mask of an image ends in a number
            found["mask"][path] = images.get(key) or images.get(re.sub(r"/\d+$", "", key))
    return found


def _by_folder(paths: Sequence[str]) -> dict[str, str]:
    """Where a folder has just two or three others, one may hold the masks of another."""
    inside: dict[str, dict[str, str]] = {}
    for path in paths:
        folder, _, name = path.rpartition(os.sep)
        inside.setdefault(folder, {})[name.rpartition(".")[0]] = path
    siblings: dict[str, list[dict[str, str]]] = {}
    for folder, files in inside.items():
        siblings.setdefault(os.path.dirname(folder), []).append(files)
    found: dict[str, str] = {}
    for few in (few for few in siblings.values() if 2 <= len(few) <= 3):
        flat = [files for files in few if look_like_masks(islice(files.values(), SAMPLE), strictly=True)]
        for masks, images in product(flat, [files for files in few if files not in flat]):
            pairs = {masks[mask]: images[image] for image, mask in match_stems(images, masks).items()}
            if 2 * len(pairs) > len(masks) and are_masks("", pairs.items()):
                found |= pairs
    return found
