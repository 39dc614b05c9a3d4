"""Images and mask images, in parallel folders or side by side, paired by name."""

import os
from functools import reduce
from operator import add
from pathlib import Path
from typing import Self

from shuffleformer.datasets.boxes import Boxes
from shuffleformer.datasets.dataset import Split
from shuffleformer.datasets.images import ImageFiles
from shuffleformer.datasets.layouts.base import Layout, NamedSplits
from shuffleformer.datasets.layouts.outlines import OutlineLayout
from shuffleformer.datasets.masks.targets import MaskImages, Masks
from shuffleformer.datasets.options import Options
from shuffleformer.datasets.scanning.folder import FEW_FOLDERS, Folder
from shuffleformer.datasets.scanning.halves import Halves, halves_in, twins, with_masks
from shuffleformer.datasets.scanning.names import (
    DEFAULT_SUBSET,
    SPLITS,
    UNSPLIT,
    are_cases,
    by_split,
    says_masks,
    split_named,
    split_within,
)
from shuffleformer.datasets.scanning.pairing import by_stem, masks_among, masks_by_name, match_stems, stem_of
from shuffleformer.datasets.scanning.split_folders import has_split_folders, split_folders, undoubled
from shuffleformer.errors import UserError, some_of
from shuffleformer.images.listing import find_images

_NO_PAIRS = "has no masks that pair up with photos"


class MaskFolders(Layout):
    """The splits lie below the two folders, above them, or in their names."""

    name, title, gives, takes = "mask-folders", "photos and masks", (Masks, Boxes), ("folder",)
    expected = "Expected DATA/images/SPLIT/NAME.jpg with DATA/masks/SPLIT/NAME.png, or masks given as --labels."

    def __init__(self, folder: Folder, options: Options) -> None:
        super().__init__(folder, options)
        is_split = has_split_folders(folder)
        places = ((split, one) for split, own in _splits(folder).items() for one in own)
        self._places = [(split, undoubled(one)) for split, one in places if is_split or split_named(one.name)]
        self._parents = [folder, *(place for _, place in self._places)]
        first = next((place for wanted in SPLITS for split, place in self._places if split == wanted), None)
        self._shared = self._shared_place(first if first and is_split else folder)

    @classmethod
    def detect(cls, folder: Folder, options: Options) -> Self | str:
        """Classes may have the same file names too, so only a name such as masks makes the layout evident."""
        found = cls(folder, options)
        if options.labels:
            return found if folder.sample and Folder(options.labels).sample else _NO_PAIRS
        names = [masks.name for parent in found._parents for _, masks in twins(parent, options)]
        if shared := found._shared:
            proposed = masks_by_name(paths := list(shared.all_images()), shared.path)
            names += [name for name, pairs in proposed.items() if 3 * len(set(pairs.values())) > len(paths)]
            names += [masks.name for _, masks in twins(shared, options)]
        found.is_evident = any(map(says_masks, names))
        return found if names else _NO_PAIRS

    def yields_to(self, other: Layout) -> bool:
        """To formats that have folders of masks themselves, and to objects where boxes are asked for."""
        return bool(other.mask_folders()) or (self.options.targets is Boxes and isinstance(other, OutlineLayout))

    def mask_folders(self) -> list[Path]:
        pairs = (pair for parent in self._parents for pair in with_masks(twins(parent, self.options), self.options))
        return [masks.path for _, masks in pairs]

    def open(self) -> str | None:
        found = [(split, halves) for split, place in self._places for halves in halves_in(place, self.options)]
        outer = [
            halves for halves in halves_in(self.folder, self.options) if not (found and split_within(halves[0].name))
        ]
        if self.options.labels and not (found or outer):
            outer = [(self.folder.child("images") or self.folder, Folder(self.options.labels))]
        if any(path.name.startswith("panoptic") for _, masks in outer for path in masks.files(".json")):
            return "has COCO's panoptic images, which number the objects"
        found = [pair for halves in outer for pair in _by_split(*halves)] or found
        if not found and not (self._shared and self._lie_together(self._shared)):
            return _NO_PAIRS
        if all(split_within(images.name) for images, _ in outer) and (found or has_split_folders(self.folder)):
            # Any other split has its masks among its images, or is named as one without.
            done = {split for split, _ in found} | {masks.name for _, masks in outer}
            found += [(split, (place, place)) for split, place in self._places if split not in done]
        self.parts = by_split(found) or {UNSPLIT: [(self.folder, self.folder)]}
        return None

    def _shared_place(self, folder: Folder) -> Folder | None:
        """Where masks may lie among the images. In folders that may be classes, they must be asked for."""
        names = [inner.name for inner in folder.with_images(FEW_FOLDERS)]
        if folder is self.folder and folder.wrapped:
            return None
        if len(names) > 1 and not (self.options.targets or self.options.forced or are_cases(names)):
            return None
        return folder.with_images(1)[0] if names and not folder.has_own_images() else folder

    def _lie_together(self, place: Folder) -> bool:
        masks = masks_among(paths := list(place.all_images()), place.path)
        return 2 * len(set(filter(None, masks.values()))) > len(paths) - len(masks)

    def read(self, part: str) -> NamedSplits:
        if len(named := [images for images, _ in self.parts[part] if DEFAULT_SUBSET not in images.path.parts]) > 1:
            raise UserError(f"{named[0]} and {named[1]} are both of the split '{part}'. Rename or remove one.")
        pairs = (
            _pair_within(images) if images is masks else self._pair(images, masks) for images, masks in self.parts[part]
        )
        yield part, reduce(add, pairs)

    def _pair(self, image_folder: Folder, mask_folder: Folder) -> Split:
        images, masks = by_stem(image_folder.path), by_stem(mask_folder.path)
        images = {stem: path for stem, path in images.items() if not path.startswith(f"{mask_folder}{os.sep}")}
        if not images:
            raise UserError(f"{image_folder} has no images.\n{self.expected}")
        partners = match_stems(images, masks)
        _check_none([path for stem, path in images.items() if stem not in partners], f"mask in {mask_folder}")
        alone = sorted(masks[stem] for stem in masks.keys() - partners.values())
        _check_none(alone * mask_folder.path.is_relative_to(self.root), f"image in {image_folder}")
        self.ledger.leave("file", "masks of images outside the data", alone)
        mask_files = ImageFiles(mask_folder.path, (masks[partners[stem]] for stem in images))
        return Split(ImageFiles(image_folder.path, images.values()), MaskImages(mask_files))


def _splits(folder: Folder) -> dict[str, list[Folder]]:
    return split_folders(folder) if any(split_within(inner.name) in SPLITS for inner in folder.folders) else {}


def _by_split(images: Folder, masks: Folder) -> list[tuple[str, Halves]]:
    if not (ours := _splits(images)):
        return [(split_within(images.name) or UNSPLIT, (images, masks))]
    theirs = split_folders(masks)
    pairs = (
        (split, pair) for split, own in ours.items() for pair in zip(own, theirs.get(split, []) + own, strict=False)
    )
    return [(split, (undoubled(one), undoubled(other))) for split, (one, other) in pairs]


def _pair_within(place: Folder) -> Split:
    paths = list(find_images(folder := place.path, keep_aliases=True))
    masks = masks_among(paths, folder)
    strays = set(place.images()) - set(masks.values()) if place.folders and not place.has_own_images() else ()
    of_image: dict[str | None, list[str]] = {}
    for mask, image in masks.items():
        of_image.setdefault(image, []).append(mask)
    paths = [path for path in paths if path not in masks and path not in strays]
    _check_none([path for path in paths if path not in of_image], "mask")
    _check_none(of_image.get(None, []), f"image in {folder}")
    further = {first: rest for first, *rest in of_image.values() if rest}
    for first, rest in further.items():
        if not all(stem_of(other, "").startswith(stem_of(first, "")) for other in rest):
            raise UserError(f"{first} and {rest[0]} are masks of the same photo. Keep one kind.")
    images, mask_files = ImageFiles(folder, paths), ImageFiles(folder, (of_image[path][0] for path in paths))
    # When Roboflow resizes images, it leaves the masks of those without objects at the old size.
    is_roboflow = all(".rf." in path for path in paths)
    return Split(images, MaskImages(mask_files, further=further, blanks_fit=images if is_roboflow else None))


def _check_none(alone: list[str], partner: str) -> None:
    if alone:
        raise UserError(
            f"There is no {partner} for {some_of(alone, 3)}.\n"
            "Pairs have the same name, apart from the extension and an ending such as _mask."
        )
