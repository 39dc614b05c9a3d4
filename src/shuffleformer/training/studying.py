"""A new run's hold-out and study: the groups, the split along them, and a framing from the training images."""

import statistics
from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from shuffleformer.config.settings import TrainConfig
from shuffleformer.config.sizes import SIZES
from shuffleformer.datasets.dataset import Split, Studied
from shuffleformer.datasets.group_column import GroupColumn
from shuffleformer.datasets.holdout.groups import for_folds, named_groups
from shuffleformer.datasets.holdout.partition import Partition, find_copies, partition
from shuffleformer.errors import UserError
from shuffleformer.images.decoding import sample_sizes
from shuffleformer.ranks import ALONE, Ranks
from shuffleformer.store.spec import ModelSpec, has_fixed_size
from shuffleformer.study.features import FrozenFeatures
from shuffleformer.study.study import Study
from shuffleformer.tasks.framing import CPU_SIDE, Framing, size_for_trained_weights
from shuffleformer.tasks.registry import TASKS

GENERAL_CLASSES = 1000  # a model with as many is a general one, and its view was not chosen for any user's images
NO_WEIGHTS = "Input   the recipe's crop and size, since comparing others needs trained weights"


@dataclass(frozen=True)
class Studying:
    """The means. Without trained weights there are no features."""

    features: FrozenFeatures | None = None
    on_cpu: bool = True
    ranks: Ranks = ALONE

    def divide(
        self,
        config: TrainConfig,
        start: ModelSpec | None,
        train: Split,
        val: Split | None,
        strata: list[int],
        column: GroupColumn,
    ) -> tuple[Partition, Studied]:
        """The first rank studies for all. `config` names the task."""
        if len(set(self.ranks.gather(len(train)))) > 1:
            raise UserError("The machines do not have the same data and teacher. Give each the same files.")
        has_head = bool(TASKS[config.task].head and train.targets.names)
        frames = bool(self.features and has_head and config.given().get("recipe", "finetune") == "finetune")
        if start and start.is_dense and TASKS[config.task].head:
            raise UserError(f"--init is for {start.kind.purpose}, and cannot start a classifier. Give a classifier.")
        usual, free = self._usual(start, train) if start and frames else (Framing((CPU_SIDE,) * 2), set())
        given = self._given(config, start) if start and frames else {}
        if start and has_fixed_size(start.architecture):  # the features are at one size: the given, or its own
            usual = replace(usual, image_size=config.given().get("image_size", Framing.of(start).image_size))
            given.pop("image_size", None)
        # Groups are found in the usual framing, so that a run's own settings give the same split again.
        study, framing = Study.of(train.images, self.features, usual, free), replace(usual, **given)
        notes: list[str] = []

        named = named_groups(train.images + val.images if val else train.images, config.group, column, train.targets)
        identities, groups = find_copies(train, val, np.array(strata), named)
        marks = identities.marks if identities else None
        if config.group == "auto" and (frames or not val):  # with a given split, they matter only to a head's folds
            groups, notes = self.ranks.on_first(partial(study.find_groups, train, np.array(strata), groups, marks, val))
        parts = partition(train, val, strata, config.val_fraction, config.seed, start, identities, groups)
        folds = for_folds(groups.ids[parts.kept], np.array(strata)[parts.kept])
        val_ids = np.delete(groups.ids, parts.kept)
        studied = Studied(notes=notes + groups.notes(), groups=folds, val_ids=val_ids, val_groups=parts.val_groups)
        if not frames:
            return parts, replace(
                studied, notes=studied.notes + [NO_WEIGHTS] * (has_head and not start and config.crop)
            )
        own = np.array(strata)[parts.kept], groups.ids[parts.kept], None if marks is None else marks[parts.kept]
        study = replace(study, framing=framing, free=study.free - given.keys())
        chosen, notes = self.ranks.on_first(partial(study.choose_framing, parts.train, *own))
        growth = prod(chosen.image_size) / prod(framing.image_size)
        settings = asdict(chosen)
        if "crop" in given and not usual.crop:  # the recipe says how much
            del settings["eval_crop"]
        found: dict[str, Any] = {"settings": settings, "enlargement": growth if growth > 1.5 else 1}
        return parts, replace(studied, notes=studied.notes + notes, **found)

    def _usual(self, start: ModelSpec, train: Split) -> tuple[Framing, set[str]]:
        """With the fields that are free. A start that learned images like these keeps its view."""
        own, free = Framing.of(start), {"image_size", "crop", "pooling", "flip"}
        if 0 < len(start.classes) < GENERAL_CLASSES or not own.crop or start.classes == train.targets.names:
            return own, {"flip"}
        free -= set() if start.architecture in SIZES else {"pooling"}
        free -= {"image_size"} if has_fixed_size(start.architecture) else set()
        short_side = statistics.median_low(map(min, sample_sizes(train.images)))
        return Framing(size_for_trained_weights(short_side, own.image_size, self.on_cpu)), free

    def _given(self, config: TrainConfig, start: ModelSpec) -> dict[str, Any]:
        said = config.given()
        given = {field.name: said[field.name] for field in fields(Framing) if field.name in said}
        if given.get("pooling", "avg") != "avg" and start.architecture not in SIZES:
            raise UserError(f"--pooling is a ShuffleFormer setting, which {start.architecture} does not have.")
        return {"crop": True} | given if {"crop_area", "eval_crop"} & said.keys() else given
