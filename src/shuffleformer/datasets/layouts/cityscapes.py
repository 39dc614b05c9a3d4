"""Cityscapes, with the 19 classes of its benchmark; and CVAT's export in its form, with the task's own."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from shuffleformer.datasets.boxes import Boxes
from shuffleformer.datasets.dataset import Split
from shuffleformer.datasets.images import ImageFiles
from shuffleformer.datasets.layouts.base import Layout, NamedSplits
from shuffleformer.datasets.masks.targets import Masks, NamedMasks, StoredMasks
from shuffleformer.datasets.masks.values import count_values
from shuffleformer.datasets.options import Options
from shuffleformer.datasets.scanning.folder import Folder
from shuffleformer.datasets.scanning.names import UNSPLIT
from shuffleformer.datasets.scanning.split_folders import has_split_folders, of_one_split, split_folders
from shuffleformer.datasets.tables.cells import malformed, read_lines
from shuffleformer.errors import UserError, some_of
from shuffleformer.images.decoding import UnreadableImage
from shuffleformer.images.listing import find_images
from shuffleformer.images.masks import IGNORE, MaskRules

# By label id, in the order of the training ids. Every other id up to 33 is ignored.
CLASSES = {
    **{7: "road", 8: "sidewalk", 11: "building", 12: "wall", 13: "fence", 17: "pole", 19: "traffic light"},
    **{20: "traffic sign", 21: "vegetation", 22: "terrain", 23: "sky", 24: "person", 25: "rider", 26: "car"},
    **{27: "truck", 28: "bus", 31: "train", 32: "motorcycle", 33: "bicycle"},
}
_ENDINGS = {"_labelIds.png": list(CLASSES), "_labelTrainIds.png": list(range(len(CLASSES)))}


@dataclass(frozen=True)
class LabelIds(StoredMasks, NamedMasks):
    last_id: int

    def used(self) -> Iterable[int]:
        return range(len(self.names))

    def _ids(self, index: int) -> np.ndarray:
        ids = MaskRules().read_values(self.images[index])
        if ids.dtype != np.uint8 or ((ids > self.last_id) & (ids < 255)).any():
            raise UnreadableImage(f"{self.name(index)}: it holds ids that no class has")
        return ids

    def areas(self, index: int) -> tuple[tuple[int, int], np.ndarray]:
        values, counts = count_values(ids := self._ids(index))
        return (ids.shape[1], ids.shape[0]), np.bincount(self.numbers[values] + 1, counts, len(self.names) + 1)[1:]

    def mask(self, index: int, rules: MaskRules) -> np.ndarray:
        return self.numbers.astype(np.int32)[self._ids(index)]


class Cityscapes(Layout):
    name, title, gives, has_spare_images = "cityscapes", "Cityscapes", (Masks, Boxes), True
    expected = "Expected DATA/leftImg8bit/SPLIT/CITY/*_leftImg8bit.png with DATA/gtFine/SPLIT/CITY/*_labelIds.png."

    @classmethod
    def detect(cls, folder: Folder, options: Options) -> Self | str:
        # Each of its archives may have been unpacked into a folder of its own.
        near = {inner.name.lower(): inner for inner in reversed(folder.within(2)[1:])}
        images, masks = near.get("leftimg8bit"), near.get("gtfine") or near.get("gtcoarse")
        if not images or not masks:
            return "has no folders leftImg8bit and gtFine"
        ours, theirs = (
            split_folders(half) if has_split_folders(images) else {UNSPLIT: [half]} for half in (images, masks)
        )
        return cls(folder, options, {split: (ours[split], theirs[split]) for split in ours if split in theirs})

    def mask_folders(self) -> list[Path]:
        return [inner.path for inner in self.folder.within(2) if inner.name.lower() in ("gtfine", "gtcoarse")]

    def read(self, part: str) -> NamedSplits:
        images, masks = (of_one_split(half) if part else half for half in self.parts[part])
        paths = [path for folder in images for path in find_images(folder.path)]
        mask_files = [path for folder in masks for path in find_images(folder.path, keep_aliases=True)]
        ending = next((ending for ending in _ENDINGS if any(path.endswith(ending) for path in mask_files)), None)
        if not ending or not paths:
            raise UserError(f"{(masks if paths else images)[0]} lacks its images.\n{self.expected}")
        of_frame = {_frame(path, masks, 2): path for path in mask_files if path.endswith(ending)}
        if alone := [path for path in paths if _frame(path, images, 1) not in of_frame]:
            raise UserError(f"There is no *{ending} in {masks[0]} for {some_of(alone, 3)}.")
        names, ids = list(CLASSES.values()), _ENDINGS[ending]
        if own := next(self.folder.documents("label_colors.txt"), None):  # line n is 'r g b name' for id n
            self.ledger.use(own)
            with malformed(own):
                names = [line.split(None, 3)[3] for line in read_lines(own) if not line.startswith("#")]
            ids = list(range(len(names)))
        numbers = np.full(max(len(ids), 256), IGNORE)
        numbers[ids] = np.arange(len(names))
        files = ImageFiles(masks[0].path, (of_frame[_frame(path, images, 1)] for path in paths))
        targets = LabelIds(names, files, ids[-1] if own else max(CLASSES), numbers=numbers)
        yield part, Split(ImageFiles(images[0].path, paths), targets)


def _frame(path: str, folders: list[Folder], words: int) -> str:
    """Its path within the split, less the last words, which say what the file is."""
    start = next(filter(path.startswith, (os.path.join(folder.path, "") for folder in folders)))
    return path.removeprefix(start).rsplit("_", words)[0]
