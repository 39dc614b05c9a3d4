"""Every image of a data set, of whatever split, with nothing held out."""

from dataclasses import dataclass, field
from functools import reduce
from operator import add
from pathlib import Path
from typing import Any

import numpy as np

from shuffleformer.console import say
from shuffleformer.datasets.dataset import Split
from shuffleformer.datasets.group_column import GroupColumn
from shuffleformer.datasets.images import Images
from shuffleformer.datasets.layouts.registry import has_labels
from shuffleformer.datasets.pixels import choose_pixel_rules
from shuffleformer.datasets.source import open_images, open_source
from shuffleformer.datasets.targets import ClassIds, LabelSets, Targets, from_labels
from shuffleformer.store.spec import ModelSpec
from shuffleformer.tasks.registry import TASKS, options_for


@dataclass(frozen=True)
class AuditData:
    root: Path
    images: Images
    targets: Targets | None  # none without labels, and for those that need a trained model and have none
    splits: np.ndarray  # each image's, by name; "" in unsplit data
    group_column: GroupColumn = field(default_factory=GroupColumn)
    unjudged: str = ""  # why there are no targets


def open_audit_data(path: Path, model: ModelSpec, **said: Any) -> AuditData:
    """Classes are the data's own, so that any model can look at it. Only a reviewer's are the model's."""
    labels, is_reviewed = TASKS[model.task].labels, TASKS[model.task].reviewer is not None
    options = options_for(model.task if is_reviewed else None, allow_unused=True, **said)
    if not is_reviewed and not has_labels(path, options):
        images = open_images(path)
        images = images.seen_with(model.pixels or choose_pixel_rules(images, None))
        return AuditData(path, images, None, np.full(len(images), ""), unjudged="there are none")
    if not (source := open_source(path, options)).splits:
        raise source.missing("train")
    say(f"Layout  {source}")
    pixels = model.pixels or choose_pixel_rules(next(iter(source.splits.values())).images, None)
    splits, targets = [split.seen_with(pixels) for split in source.splits.values()], None
    if is_reviewed:
        targets = reduce(add, (labels.for_model(split, model.classes, model.masks) for split in splits)).targets
    elif isinstance(splits[0].targets, ClassIds | LabelSets):
        targets = _with_all_classes(splits)
    images = reduce(add, (split.images for split in splits))
    names = np.repeat(list(source.splits), list(map(len, splits)))
    unjudged = "" if targets is not None else "that needs a model trained on such data. Give one with --model"
    return AuditData(source.root, images, targets, names, source.layout.group_column, unjudged)


def _with_all_classes(splits: list[Split]) -> Targets:
    labels: list[list[str]] = []
    for targets in (split.targets for split in splits):
        rows = (targets[i] for i in range(len(targets))) if isinstance(targets, LabelSets) else targets.ids[:, None]
        labels += ([targets.names[i] for i in row] for row in rows)
    return from_labels(labels, any(isinstance(split.targets, LabelSets) for split in splits))
