"""The part of a data set that a trained model is scored on."""

from dataclasses import replace
from functools import reduce
from operator import add
from pathlib import Path
from typing import Any

from shuffleformer.console import say
from shuffleformer.datasets.dataset import Split
from shuffleformer.datasets.holdout.lineage import Lineage, held_out_part, unknown_caveat, with_caveats
from shuffleformer.datasets.options import Options
from shuffleformer.datasets.scanning.folder import Folder, data_folder
from shuffleformer.datasets.scanning.names import SPLITS, UNSPLIT, split_kind, split_within
from shuffleformer.datasets.scanning.split_folders import has_split_folders
from shuffleformer.datasets.source import open_source
from shuffleformer.store.spec import ModelSpec
from shuffleformer.tasks.registry import TASKS, options_for


def open_split(path: str | Path, split: str, model: ModelSpec, **said: Any) -> Split:
    """Labelled with the model's classes. `said` are the reader's options."""
    found = _for_model(path, options_for(model.task, classes=frozenset(model.classes), **said), split, model)
    return found if split_kind(split) == "train" else with_caveats(found, model)


def _for_model(path: str | Path, options: Options, split: str, model: ModelSpec) -> Split:
    kind, names = split_kind(split), [split, split_within(split) or split]
    root = data_folder(path)
    if not split_within(split) and (root / split).is_dir() and not has_split_folders(Folder(root)):
        return _for_model(root / split, options, "all", model)
    source = open_source(path, options, None if split == "all" else names)
    splits = {name: part.seen_with(model.pixels) for name, part in source.splits.items()}
    whole, is_whole = splits.get(UNSPLIT), split == "all"
    named = next(filter(None, map(splits.get, names)), whole if kind == "train" else None)
    pool = whole or splits.get("train")
    held = held_out_part(pool, model) if pool and (kind == "train" or (kind == "val" and not named)) else set()
    if held and kind == "val" and not whole:
        source.report()
    if held:
        verb = "scoring" if kind == "val" else "leaving out"
        say(f"This is the model's own training data: {verb} the {len(held)} images that were held out.")
    if pool and held:
        parts = [pool.subset(held if kind == "val" else set(range(len(pool))) - held)]
    elif named:
        parts = [named]
    elif is_whole or (kind == "val" and whole):
        parts, is_whole = list(filter(None, map(splits.get, (UNSPLIT, *SPLITS)))), True
    else:
        parts = []
    if not parts:
        raise source.missing(split)
    found = reduce(add, (TASKS[model.task].labels.for_model(part, model.classes, model.masks) for part in parts))
    is_unsure = is_whole and not Lineage(model).is_complete
    return replace(found, caveats=tuple(unknown_caveat("model"))) if is_unsure else found
