"""The one reader: from a path to its splits by name, and an account of all that was left out."""

import gc
import os
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from shuffleformer.console import say
from shuffleformer.datasets.boxes import Boxes
from shuffleformer.datasets.dataset import Split
from shuffleformer.datasets.images import ImageFiles, Images
from shuffleformer.datasets.layouts.base import Layout
from shuffleformer.datasets.layouts.class_folders import ClassFolders
from shuffleformer.datasets.layouts.label_table import LabelTable
from shuffleformer.datasets.layouts.registry import HIDING_IMAGES, LAYOUTS, detect, find_layout
from shuffleformer.datasets.ledger import Ledger
from shuffleformer.datasets.masks.objects import boxes_in_masks
from shuffleformer.datasets.masks.targets import MaskImages, Masks
from shuffleformer.datasets.options import Options
from shuffleformer.datasets.pixels import by_page, paged
from shuffleformer.datasets.scanning.folder import Folder, are_many, data_folder
from shuffleformer.datasets.scanning.leftovers import account_for_the_rest, check_has_images
from shuffleformer.datasets.scanning.names import UNSPLIT, split_within
from shuffleformer.datasets.scanning.other_labels import find_other_labels
from shuffleformer.datasets.scanning.pairing import masks_among
from shuffleformer.datasets.scanning.split_lists import by_inner_folders, find_split
from shuffleformer.datasets.targets import ClassIds
from shuffleformer.errors import UserError
from shuffleformer.images.listing import find_images


@dataclass(frozen=True)
class Source:
    layout: Layout
    splits: dict[str, Split]  # unsplit data has the one key UNSPLIT
    unread: list[str]  # the splits that were not wanted, and so not listed
    ledger: Ledger

    @property
    def root(self) -> Path:
        return self.layout.root

    def __str__(self) -> str:
        return f"{self.layout.title} in {self.root}"

    def report(self) -> None:
        """Say what was left out, or stop if that is too much. `open_source` does so if it finds a wanted split."""
        spared = "row" if self.layout.options.shares_labels else None
        lost = [entry for entry in self.ledger.left_out if entry.were_examples and entry.unit != spared]
        count, examples = sum(len(entry.items) for entry in lost), sum(map(len, self.splits.values()))
        if are_many(count, examples + count) and not self.layout.options.allow_unused:
            raise UserError(
                f"Besides {examples} usable examples, there are {max(lost, key=lambda entry: len(entry.items))}.\n"
                "Fix those, or add --allow-unused to go on without them."
            )
        self.ledger.say()

    def missing(self, split: str) -> UserError:
        fix = "Training needs one." if split == "train" else "Choose one with --split."
        fix += " If a file labels all the data, give it as --labels." * (
            split == "train" and "file" in self.layout.takes
        )
        present = ", ".join(filter(None, (*self.splits, *self.unread))) or ("unsplit data" if self.splits else "none")
        return UserError(f"{self.root} has no labels for a '{split}' split, only for: {present}. {fix}")


def open_source(path: str | Path, options: Options, wanted: Collection[str] | None = None) -> Source:
    """Splits that are not `wanted` may stay unread. By default all are tried, and train and val must be readable."""
    folder = Folder(data_folder(path))
    layout = find_layout(folder, options)
    if isinstance(layout, LabelTable) and layout.has_spare_images and options.labels:
        _check_has_classes(folder, options.labels)
    ledger, near = layout.ledger, layout.folder.within(2)[1:]
    ledger.use(*options.read_elsewhere)
    needed = {UNSPLIT, *(("train", "val") if wanted is None else wanted)}
    homes = {part: [one for one in near if part in (one.name, split_within(one.name))] for part in layout.parts}
    # Only a split in folders or shards of its own can be accounted for without reading it.
    spare = [part for part in layout.parts if part not in needed and (homes[part] or not folder.sample)]
    if needed.isdisjoint(layout.parts):  # they may lie within the training data
        spare = [part for part in spare if part != "train"]
    unread = spare if wanted is not None and len(layout.parts) > 1 else []
    unseen = {str(home) for part in unread for home in homes[part]}
    doubted = layout if isinstance(layout, ClassFolders) and not (layout.is_settled or options.is_resumed) else None
    if doubted and not doubted.has_classes():  # other labels then explain more than reading it would
        _check_no_other_labels(folder, doubted, unseen, ())
    splits = _read(layout, [part for part in layout.parts if part not in unread], needed)
    splits = _as_stated(layout, folder, splits) if options.find_split and folder.sample else splits
    if doubted:
        _check_no_other_labels(folder, doubted, unseen, {*ledger.used, *map(str, folder.tables)})
    if options.group not in ("none", "folder") and folder.sample:
        layout.groups.look_beside(folder, splits)
    files = chain.from_iterable(chain(split.images, split.targets.files()) for split in splits.values())
    skipped = [home for part in layout.parts if part not in splits for home in homes[part]]
    shards = (shard for part in unread if not homes[part] for shard in layout.parts[part])
    ledger.leave("file", "shards of splits that are not read", shards)
    account_for_the_rest(folder, files, skipped, ledger, None if layout.has_spare_images else layout.home)
    splits = {name: by_page(split) for name, split in splits.items()}
    if options.targets is Boxes and any(isinstance(split.targets, Masks) for split in splits.values()):
        found = boxes_in_masks(list(splits.values()), layout.class_lists(), options.classes, ledger)
        splits = dict(zip(splits, found, strict=True))
    layout.group_column = layout.groups.settle(splits)
    source = Source(layout, splits, unread, ledger)
    if wanted is None or not needed.isdisjoint(splits):
        source.report()
    return source


def _check_has_classes(folder: Folder, audit: Path) -> None:
    for found in detect(folder, Options(), [one for one in LAYOUTS if ClassIds not in one.gives]).values():
        if isinstance(found, Layout) and not found.sidecar and not found.open():
            raise UserError(
                f"{audit} can only correct class labels, but {folder} has {found.title}. Correct those in your tool."
            )


def _as_stated(layout: Layout, folder: Folder, splits: dict[str, Split]) -> dict[str, Split]:
    """With the split that is given beside the labels. An image that is also listed for a score is not trained on."""
    if (pool := "train" if "train" in splits else UNSPLIT) not in splits:
        return splits
    whole, rest = splits[pool], {name: split for name, split in splits.items() if name != pool}
    listed = () if isinstance(layout, ClassFolders) else rest.keys() & {"val", "test"}
    if scored := {str(image) for name in listed for image in rest[name].images}:
        # Where that would leave nothing, the run goes on with its warning of copies.
        whole = whole.subset(i for i, image in enumerate(whole.images) if str(image) not in scored) or whole
    if len(whole) < len(splits[pool]):
        say(f"{len(splits[pool]) - len(whole)} training photos are left out: they are also in the val or test split.")
    stated = {}
    if "val" not in (others := {*layout.parts, *rest} - {pool}):
        first = int(bool(pool) or isinstance(layout, ClassFolders))  # a class may be called test
        stated = find_split(whole, folder, layout.ledger, others) or by_inner_folders(whole, first)
    return {name: whole.subset(rows) for name, rows in stated.items()} | rest if stated else splits | {pool: whole}


def _check_no_other_labels(folder: Folder, layout: ClassFolders, skipped: set[str], cleared: Collection[str]) -> None:
    """Where the user has named the task, a file beside each image is taken to be for another."""
    check_has_images(folder)
    folders = list(folder.tree(skipped | layout.ledger.used))
    if found := find_other_labels(folders, sidecars=not layout.options.targets, cleared=cleared):
        with layout.as_way_out():
            raise UserError(found)


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Labels are millions of objects without cycles, which the garbage collector would walk again and again."""
    with ExitStack() as stack:
        if gc.isenabled():
            stack.callback(gc.enable)
        gc.disable()
        yield


def _read(layout: Layout, parts: list[str], needed: set[str]) -> dict[str, Split]:
    splits: dict[str, Split] = {}
    for part in sorted(parts, key=lambda part: part != "train"):
        try:
            with _without_collecting():
                splits.update(layout.read(part))
        except UserError as problem:  # a test split often has no labels
            if part in needed:
                raise
            layout.ledger.leave("split", "splits that cannot be read", [f"{part} ({str(problem).splitlines()[0]})"])
    kind = layout.options.targets
    if kind and any(isinstance(split.targets, Masks | Boxes) != (kind in (Masks, Boxes)) for split in splits.values()):
        flag = layout.options.flag_for(kind)
        raise UserError(f"The labels in {layout.root} are not for {flag}. Name others with --label-column.")
    if any(isinstance(split.targets, MaskImages) for split in splits.values()):
        layout.ledger.use(*(listed.path for listed in layout.class_lists()))  # the task says if they do not fit
    return splits


def open_images(path: str | Path, besides: Collection[str] = ()) -> Images:
    """Every image in a folder of any layout, or of none, with a page of a stack as one. Masks are no images.

    `besides` are other files in it, which the caller accounts for.
    """
    folder, ledger = Folder(data_folder(path)), Ledger(set(besides))
    layouts = [answer for answer in detect(folder, Options(), HIDING_IMAGES).values() if isinstance(answer, Layout)]
    for images in filter(None, (layout.embedded_images() for layout in layouts)):
        return images
    if not folder.sample and not besides:
        check_has_images(folder)
        raise UserError(f"{folder} has no images.")
    paths = list(find_images(folder.path))
    of_masks = tuple(os.path.join(place, "") for layout in layouts for place in layout.mask_folders())
    masks = {path for path in paths if path.startswith(of_masks)}
    masks.update(masks_among([path for path in paths if path not in masks], folder.path))
    ledger.leave("file", "masks", sorted(masks))
    account_for_the_rest(folder, paths, [], ledger, None)
    ledger.say()
    return paged(ImageFiles(folder.path, (path for path in paths if path not in masks)))
