"""From what the user gave, and what the run folder already holds, to the settings of this run."""

import statistics
from pathlib import Path
from typing import Any

from shuffleformer.config.files import read_config
from shuffleformer.config.recipes import Situation, apply_recipe
from shuffleformer.config.settings import TrainConfig, flag
from shuffleformer.data.images import sample_sizes
from shuffleformer.errors import UserError
from shuffleformer.hardware import Hardware
from shuffleformer.models.factory import has_fixed_size
from shuffleformer.store.spec import ModelSpec
from shuffleformer.tasks.base import TrainingData

_FILE_SETTINGS = ("data", "unlabelled", "class_names", "color_table")
# These say where and how to compute, not what, so a resumed run may change them.
MACHINE_SETTINGS = ("out", "device", "precision", "workers", "accumulate", "cache_gb", "compile")


def gather_settings(settings: dict[str, Any], config: str | Path | None) -> TrainConfig:
    """The arguments over the config file, with local paths made absolute."""
    asked = TrainConfig.of({name: value for name, value in settings.items() if value is not None})
    if config is not None:
        asked = asked.with_defaults(**read_config(Path(config).expanduser()).given())
    places = {name: path for name in _FILE_SETTINGS if (path := getattr(asked, name))}
    models = {name: Path(model) for name in ("init", "teacher") if (model := getattr(asked, name))}
    places |= {name: path for name, path in models.items() if path.expanduser().exists()}
    return TrainConfig.of(asked.given() | {name: path.expanduser().resolve() for name, path in places.items()})


def as_resumed(asked: TrainConfig, stored: TrainConfig) -> TrainConfig:
    given = asked.given()
    if stored.data is None and "data" in given:  # a folder without classes became the unlabelled images
        given["unlabelled"] = given.pop("data")
    return TrainConfig.of(stored.given() | {name: given[name] for name in _movable(stored) if name in given})


def to_store(config: TrainConfig, stored: TrainConfig | None) -> TrainConfig:
    """A run remembers where its files have moved to, but not the machine settings of one sitting."""
    if stored is None:
        return config
    places = {name: getattr(config, name) for name in _movable(stored) if name not in MACHINE_SETTINGS}
    return TrainConfig.of(stored.given() | places)


def _movable(stored: TrainConfig) -> list[str]:
    """Files may move, the teacher too, since their contents are compared. They may not be added."""
    return [*MACHINE_SETTINGS, *(name for name in (*_FILE_SETTINGS, "teacher") if getattr(stored, name))]


def check_same_settings(asked: TrainConfig, stored: TrainConfig, images: int, way_out: str) -> None:
    given = asked.given()
    if "batch_size" in given:
        given["batch_size"] = min(asked.batch_size, images)
    changed = [
        f"{flag(name)} was {getattr(stored, name)}, now {value}"
        for name, value in given.items()
        if value != getattr(stored, name) and name not in ("data", *_movable(stored))
    ]
    if changed:
        raise UserError(
            f"{asked.out} cannot resume with other settings: {'; '.join(changed)}.\nLeave those out, or {way_out}."
        )


def check_shares(config: TrainConfig, ranks: int, must_be_even: bool) -> None:
    """A batch that the user chose must divide evenly. One that a recipe or an earlier sitting chose is weighted."""
    batch = config.batch_size
    if must_be_even and batch % ranks:
        nearest = [size for size in (batch // ranks * ranks, (batch // ranks + 1) * ranks) if size]
        raise UserError(
            f"--batch-size is for all {ranks} processes together, and they cannot share {batch} evenly. "
            f"Use {' or '.join(map(str, nearest))}."
        )
    if batch < ranks:
        raise UserError(f"{ranks} processes cannot share a batch of {batch}. Start fewer, or raise --batch-size.")


def resolve(asked: TrainConfig, data: TrainingData, start: ModelSpec | None, hardware: Hardware) -> TrainConfig:
    architecture = start.architecture if start else asked.model
    sizes = sample_sizes(data.train.paths)
    situation = Situation(
        images=len(data),
        short_side=statistics.median_low(min(size) for size in sizes),
        val_images=len(data.val),
        sizes_vary=max(map(min, sizes)) > 2 * min(map(min, sizes)),
        trained_task=start.task if start else None,
        on_cpu=hardware.device.type == "cpu",
        takes_any_size=not has_fixed_size(architecture),
        trained_size=start.preprocessing.input_size[1:] if start else None,
    )
    return apply_recipe(asked.with_defaults(model=architecture), situation)
