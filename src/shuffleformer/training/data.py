"""From a run's settings to its data: what trains, what validates, and with which classes."""

import os
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from shuffleformer.config.settings import TrainConfig
from shuffleformer.console import say
from shuffleformer.datasets.dataset import Dataset, Split, Studied
from shuffleformer.datasets.group_column import GroupColumn
from shuffleformer.datasets.holdout.partition import Partition, admit_unlabelled, as_stored
from shuffleformer.datasets.layouts.class_folders import ClassFolders
from shuffleformer.datasets.layouts.registry import has_labels
from shuffleformer.datasets.options import Options
from shuffleformer.datasets.pixels import choose_pixel_rules
from shuffleformer.datasets.scanning.folder import data_folder
from shuffleformer.datasets.scanning.names import UNSPLIT
from shuffleformer.datasets.source import Source, open_images, open_source
from shuffleformer.datasets.targets import ClassIds
from shuffleformer.errors import UserError
from shuffleformer.images.decoding import sample_sizes
from shuffleformer.images.listing import find_images
from shuffleformer.images.sources import as_view
from shuffleformer.store.migrations import earlier_run
from shuffleformer.store.reference import ModelRef
from shuffleformer.store.saved import find_saved
from shuffleformer.store.spec import ModelSpec
from shuffleformer.tasks.registry import TASKS, check_settings, options_for, task_of
from shuffleformer.training.studying import Studying

WITHOUT_WEIGHTS = Studying()


def open_dataset(
    config: TrainConfig,
    start: ModelSpec | None = None,
    resumed: ModelSpec | None = None,
    studying: Studying = WITHOUT_WEIGHTS,
) -> Dataset:
    """A new run may `start` from a model. One that goes on has the split and the rules of the model that it saved."""
    if not resumed and (sibling := earlier_run(config.out)):
        resumed = find_saved(ModelRef.parse(sibling)).spec
    elsewhere = (config.out, *(path for name, path in config.files().items() if name not in ("data", "labels")))
    options = options_for(
        config.task if "task" in config.given() else None,
        read_elsewhere=tuple(filter(None, elsewhere)),
        classes=frozenset(resumed.classes if resumed else ()),
        is_resumed=resumed is not None,
        shares_labels=bool(config.val and config.labels),
        **config.model_dump(
            include={"layout", "labels", "file_column", "label_column", "group", "find_split", "allow_unused"}
        ),
    )
    data, extra = config.data, config.unlabelled
    if data and config.teacher and not extra and not has_labels(data, replace(options, targets=None)):
        data, extra = None, data
    if data:
        dataset = _labelled(data, options, config, start, resumed, studying)
        dataset = _with_unlabelled(dataset, extra) if extra else dataset
    elif extra:
        dataset = _without_labels(extra, config, start, resumed)
    else:
        raise UserError("Give --data, the folder of images.")
    sizes = sample_sizes(dataset.train.images)
    try:
        sample_sizes(dataset.val.images, 1)
    except UserError as problem:
        raise UserError(f"There is nothing to validate on. {problem}") from None
    return replace(dataset, sizes=sizes)


def _labelled(
    data: Path,
    options: Options,
    config: TrainConfig,
    start: ModelSpec | None,
    resumed: ModelSpec | None,
    studying: Studying,
) -> Dataset:
    has_own_val = not config.val and not (resumed and resumed.held_out)
    source = open_source(data, options, ("train", "val") if has_own_val else ("train",))
    if not (train := source.splits.get("train") or source.splits.get(UNSPLIT)):
        raise source.missing("train")
    val = source.splits.get("val") if has_own_val else None
    for name in (name for name, split in source.splits.items() if split is not train and split is not val):
        use = " Score it with eval --split test." if name == "test" else ""
        say(f"The split '{name}', of {len(source.splits[name])} images, has no part in this run.{use}")
    task = config.task if options.targets else task_of(train.targets)
    check_settings(config, task)
    if config.val:
        train, val = _with_given_val(source, train, config.val, replace(options, targets=TASKS[task].labels.TARGETS))
    pixels, labels = resumed.pixels if resumed else choose_pixel_rules(train.images, config.bands), TASKS[task].labels
    train, val = train.seen_with(pixels), val and val.seen_with(pixels)
    config = config.replacing(task=task)
    strata = labels.strata(source, train) if TASKS[task].head or not val else [0] * len(train)
    parts, studied = _divide(train, val, strata, source.layout.group_column, config, start, resumed, studying)
    dataset = labels.for_training(source, parts.train, parts.val, config, resumed)
    found: dict[str, Any] = {"held_out": parts.held_out, "photos": parts.photos, "studied": studied}
    return replace(dataset, task=task, pixels=pixels, found_as=str(source), **found)


def _divide(
    train: Split,
    val: Split | None,
    strata: list[int],
    column: GroupColumn,
    config: TrainConfig,
    start: ModelSpec | None,
    resumed: ModelSpec | None,
    studying: Studying,
) -> tuple[Partition, Studied]:
    if resumed:
        return as_stored(train, val, strata, config.val_fraction, config.seed, resumed), Studied()
    return studying.divide(config, start, train, val, strata, column)


def _with_given_val(source: Source, train: Split, place: Path, options: Options) -> tuple[Split, Split]:
    """It may have any layout, or take its labels from the same table."""
    folder = data_folder(place).resolve()
    if isinstance(source.layout, ClassFolders) and train.root.resolve() in (folder, *folder.parents):
        raise UserError(f"--val {place} lies among the classes in {train.root}. Give --data the training folder alone.")
    same = replace(options, read_elsewhere=tuple(path for path in options.read_elsewhere if path != place))
    found = open_source(folder, _options_for_val(folder, train, same))
    if not (val := next(filter(None, map(found.splits.get, ("val", "test", "train", UNSPLIT))), None)):
        raise UserError(f"--val {place} has no labelled images.")
    say(f"Layout  {found}, for validation")
    if (own := found.layout.group_column).heading == source.layout.group_column.heading:
        source.layout.group_column.cells |= own.cells
    if not (rest := _without(train, val.images)):
        raise UserError(f"--val {place} holds all of the training images. Give a folder of other images.")
    return rest, val


def _options_for_val(folder: Path, train: Split, options: Options) -> Options:
    """What was said of the training data holds here too, as far as it fits."""
    ways = [
        replace(options, labels=None),
        replace(options, layout="auto", labels=None, file_column=None, label_column=None),
    ]
    if labels := options.labels:
        photos = list(find_images(folder))
        names = {Path(str(source)).stem for source in _without(train, photos).images}
        # The label of train/1.jpg is not that of val/1.jpg. A COCO or YAML file matches any folder, so it comes last.
        are_distinct = names.isdisjoint(Path(path).stem for path in photos)
        if are_distinct or labels.is_dir():
            ways.insert(0 if are_distinct and labels.suffix.lower() not in (".json", ".yaml", ".yml") else 2, options)
        elif not any(has_labels(folder, way, usable=True) for way in ways):
            raise UserError(
                f"Photos in {folder} have the names of training photos, so {labels} cannot label both.\n"
                "Give them a table of their own, in their folder."
            )
    return next((way for way in ways if has_labels(folder, way, usable=True)), options)


def _without(split: Split, *others: Any) -> Split:
    def place(source: Any) -> str:
        return os.path.realpath(str(as_view(source).source))

    places = set(map(place, chain(*others)))
    return split.subset(i for i, source in enumerate(split.images) if place(source) not in places)


def _without_labels(folder: Path, config: TrainConfig, start: ModelSpec | None, resumed: ModelSpec | None) -> Dataset:
    if TASKS[config.task].labels.TARGETS is not ClassIds:
        raise UserError("Without labels the result is a backbone. Leave --task out, then fine-tune it with --init.")
    check_settings(config, config.task)
    say("There are no labels, so the result is a backbone for --init.")
    photos = open_images(folder)
    pixels = resumed.pixels if resumed else choose_pixel_rules(photos, config.bands)
    val = Split.unlabelled(open_images(config.val).seen_with(pixels)) if config.val else None
    train = Split.unlabelled(photos.seen_with(pixels))
    train = _without(train, val.images) if val else train
    config = config.replacing(val_fraction=config.val_fraction / 2)
    parts, _ = _divide(train, val, [0] * len(train), GroupColumn(), config, start, resumed, WITHOUT_WEIGHTS)
    dataset = Dataset(config.task, parts.train, parts.val, [], np.zeros(0), parts.held_out)
    return replace(dataset, photos=parts.photos, pixels=pixels)


def _with_unlabelled(dataset: Dataset, folder: Path) -> Dataset:
    """Without any file of the labelled data: above all its validation images, which would flatter the score."""
    extra = Split.unlabelled(open_images(folder).seen_with(dataset.pixels))
    files = (chain(split.images, split.targets.files()) for split in (dataset.train, dataset.val))
    new, photos = admit_unlabelled(_without(extra, *files), dataset.photos)
    if len(new) < len(extra):
        say(f"Left out {len(extra) - len(new)} images of {extra.root} that belong to the labelled data.")
    return replace(dataset, unlabelled=new, photos=photos)
