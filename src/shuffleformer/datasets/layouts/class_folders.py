"""One folder per class, with or without splits above them."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import chain
from typing import Self

import numpy as np

from shuffleformer.datasets.dataset import Split
from shuffleformer.datasets.images import ImageFiles
from shuffleformer.datasets.layouts.base import Layout, NamedSplits
from shuffleformer.datasets.masks.targets import Masks
from shuffleformer.datasets.options import Options
from shuffleformer.datasets.packed import Packed
from shuffleformer.datasets.scanning.folder import FEW_FOLDERS, Folder
from shuffleformer.datasets.scanning.names import (
    DERIVED,
    UNSPLIT,
    are_cases,
    beside_split,
    says_images,
    says_masks,
    split_kind,
    split_within,
)
from shuffleformer.datasets.scanning.pairing import look_like_masks, masks_among, stem_of
from shuffleformer.datasets.scanning.split_folders import has_split_folders, of_one_split, split_folders, undoubled
from shuffleformer.datasets.tables.cells import malformed, read_table
from shuffleformer.datasets.targets import ClassIds, LabelSets
from shuffleformer.errors import UserError, some_of
from shuffleformer.images.listing import Walk, natural_order

IMAGENET_SOLUTION = "LOC_val_solution.csv"
_PART = re.compile(r"(.*[\W_])?(fold|split|part|batch|shard|chunk|set|images?)[\W_]*\d+", re.IGNORECASE)
_NO_CLASS = re.compile("unlabell?ed|no_label", re.IGNORECASE)  # the second is CVAT's


class ClassFolders(Layout):
    name, title, gives = "class-folders", "class folders", (ClassIds, LabelSets)
    expected = "Expected DATA/train/CLASS/*.jpg with DATA/val/CLASS/*.jpg, or just DATA/CLASS/*.jpg."

    @classmethod
    def detect(cls, folder: Folder, options: Options) -> Self:
        """Any folder matches, and gives way to the other layouts. `read` says what it lacks."""
        for place in (folder, _unwrapped(folder)):
            nested = (inner.with_images(1) for inner in place.folders if split_within(inner.name))
            if has_split_folders(place) and (not _are_classes(place, options) or any(nested)):
                return cls(place, options, split_folders(place))
        return cls(place, options, {UNSPLIT: [place]})

    @cached_property
    def _first(self) -> Folder:
        first = (self.parts.get("train") or next(iter(self.parts.values())))[0]
        return first if UNSPLIT in self.parts else _unwrapped(undoubled(first), if_named=True)

    @property
    def is_settled(self) -> bool:
        return _are_classes(self._first, self.options)

    def _class_folders(self) -> list[Folder]:
        return [inner for inner in self._first.with_images() if not _NO_CLASS.fullmatch(inner.name)]

    def has_classes(self) -> bool:
        names = [inner.name for inner in self._class_folders()]
        return len(names) > 1 and not _objection(names)

    def yields_to(self, other: Layout) -> bool:
        """Objects that are listed beside each image do not say whether they or the folders are to be learned."""
        if not other.sidecar or not self.has_classes():
            return True
        folders = self._class_folders()[:16]
        have_files = all(any(folder.first_files(other.sidecar, 1)) for folder in folders[:2])
        return not have_files or are_cases([folder.name for folder in folders])

    @contextmanager
    def as_way_out(self) -> Iterator[None]:
        """Around a doubt about other labels."""
        try:
            yield
        except UserError as problem:
            if self.has_classes():
                gap = " " if "\n" in str(problem) else "\n"
                raise UserError(f"{problem}{gap}If the folders are the classes, add --layout class-folders.") from None
            raise

    def read(self, part: str) -> NamedSplits:
        folders = self.parts[part]
        folders = [_unwrapped(folder, if_named=True) for folder in of_one_split(folders)] if part else folders
        if not (is_settled := _are_classes(folders[0], self.options)):
            _check_anomalies(self.folder)
        classes: dict[str, Sequence[str]] = {}
        for name, paths in chain.from_iterable(map(self._list_classes, folders)):
            # macOS and Linux spell accented names with different code points.
            name = unicodedata.normalize("NFC", name)
            classes[name] = [*classes[name], *paths] if name in classes else paths
        for name in filter(_NO_CLASS.fullmatch, list(classes) if not is_settled else ()):
            if len(classes) > 2:
                self.ledger.leave("file", f"photos in '{name}', which is not a class", classes.pop(name))
        if not classes or (list(classes) == ["images"] and not is_settled):
            found = "images but no class folders" if folders[0].sample else "no images"
            raise UserError(f"{folders[0]} has {found}.\n{self.expected}")
        classes = {name: classes[name] for name in sorted(classes, key=natural_order)}
        if not is_settled and (seen := _objection(list(classes)) or _masks_seen(classes)):
            raise UserError(
                f"{folders[0]} does not seem to hold classes: {seen}.\n"
                "If these folders are classes, add --layout class-folders."
            )
        ids = np.repeat(np.arange(len(classes)), list(map(len, classes.values())))
        root = folders[0].path if len(folders) == 1 else self.root
        yield part, Split(ImageFiles(root, chain(*classes.values())), ClassIds(ids, list(classes)))

    def _list_classes(self, folder: Folder) -> list[tuple[str, Sequence[str]]]:
        walk = Walk(folder.path)
        classes: list[tuple[str, Sequence[str]]] = []
        for inner in walk.subfolders():
            masks = masks_among(paths := list(walk.images(inner)), inner)
            self.ledger.leave("file", f"masks (to train on them, add {self.options.flag_for(Masks)})", masks)
            if images := Packed(path for path in paths if path not in masks):
                classes.append((inner.name, images))
        return classes or self._imagenet_classes(folder)

    def _imagenet_classes(self, folder: Folder) -> list[tuple[str, Sequence[str]]]:
        """Kaggle ships ImageNet's validation images in one folder, with a table that lies up to four above it."""
        images, places = list(folder.images()), [folder.path.absolute(), *folder.path.absolute().parents[:4]]
        path = next((place / IMAGENET_SOLUTION for place in places if (place / IMAGENET_SOLUTION).is_file()), None)
        if not path and images and stem_of(images[0], folder.path).startswith("ILSVRC2012_val_"):
            raise UserError(
                f"{folder} is ImageNet's flat validation folder. Put Kaggle's {IMAGENET_SOLUTION} beside it."
            )
        if not path or not images:
            return []
        table = read_table(path)
        self.ledger.use(path)
        # Each prediction string is a class and a box, repeated for each object.
        with malformed(path):
            labels = {name: text.split()[0] for name, text in zip(*table.columns, strict=True) if text}
        if unlisted := [image for image in images if stem_of(image, folder.path) not in labels]:
            raise UserError(f"{path} gives no class for {some_of(unlisted, 3)}.")
        return [(labels[stem_of(image, folder.path)], [image]) for image in images]


def _are_classes(folder: Folder, options: Options) -> bool:
    """Whether the user or a model says that the folders in it are classes, whatever else they look like."""
    unknown = (inner for inner in folder.folders if unicodedata.normalize("NFC", inner.name) not in options.classes)
    return options.forced or bool(options.classes and folder.with_images(1) and not any(one.sample for one in unknown))


def _check_anomalies(root: Folder) -> None:
    for place in root.within(1, 64):
        train, test = place.child("train"), place.child("test")
        learned = [inner.name.lower() for inner in train.with_images(2)] if train else []
        if learned in (["good"], ["ok"], ["normal"]) and test and len(test.with_images(2)) > 1:
            raise UserError(
                f"{train} has only good parts. That is data for anomaly detection, which is not supported.\n"
                "To learn the defects, put photos of each kind into a folder of its own, beside the good ones."
            )


def _unwrapped(folder: Folder, if_named: bool = False) -> Folder:
    """A lone folder is a wrapper if it holds folders, and a class if it holds only images."""
    inner = folder.wrapped
    if inner is None or not inner.with_images(1) or (if_named and not says_images(inner.name)):
        return folder
    return inner if has_split_folders(inner) else _unwrapped(inner)


def _objection(names: list[str]) -> str | None:
    """What their names show, if these would be the classes of a wrong model. A train or a valid one can be a class."""
    kinds = {name: kind for name in names if (kind := split_within(name))}
    splits = [name for name in kinds if split_kind(name) and name.lower() not in ("train", "training", "valid")]
    if any(len({kinds[other] for other in kinds if beside_split(other) == beside_split(name)}) > 1 for name in kinds):
        splits = list(kinds)
    if splits := splits or list(filter(_NO_CLASS.fullmatch, names)):
        return f"{some_of(splits)} {'is named like a split' if len(splits) == 1 else 'are named like splits'}"
    if len(names) > 1 and all(map(_PART.fullmatch, names)):
        return f"{some_of(names)} are named like parts of one data set, whose labels were not found"
    derived = [name for name in names if says_masks(name) or DERIVED.search(name)]
    if len(names) <= FEW_FOLDERS and derived and (images := list(filter(says_images, names))):
        return f"'{derived[0]}' is named like the masks of '{images[0]}', but holds none that pair up with them"
    return None


def _masks_seen(classes: dict[str, Sequence[str]]) -> str | None:
    for name in filter(says_masks, classes):
        others = [paths for other, paths in classes.items() if other != name][:4]
        if look_like_masks(classes[name][:4]) and not all(look_like_masks(paths[:4]) for paths in others):
            return f"'{name}' holds masks, whose photos were not found by name"
    return None
