"""What the user asks for, and what the run folder already holds."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shuffleformer.config.settings import TrainConfig, flag
from shuffleformer.errors import UserError
from shuffleformer.store.reference import ModelRef
from shuffleformer.store.settings_file import read_config
from shuffleformer.tasks.registry import TASKS

_MODEL_SETTINGS = ("model", "init", "teacher")
# These say where and how to compute, not what, so a resumed run may change them.
MACHINE_SETTINGS = ("out", "device", "precision", "workers", "accumulate", "cache_gb", "compile")


def gather_settings(settings: dict[str, Any], config: str | Path | None) -> TrainConfig:
    """The arguments over the config file, with local paths made absolute."""
    asked = TrainConfig.of({name: value for name, value in settings.items() if value is not None})
    if config is not None:
        asked = asked.with_defaults(**read_config(Path(config).expanduser()).given())
    return _portable(asked)


def _portable(config: TrainConfig) -> TrainConfig:
    given = config.given()
    files = {name: Path(os.path.realpath(path.expanduser())) for name, path in config.files().items()}
    models = {name: ModelRef.parse(given[name]).portable() for name in _MODEL_SETTINGS if given.get(name)}
    return config.replacing(**files, **models)


@dataclass(frozen=True)
class Request:
    asked: TrainConfig
    stored: TrainConfig | None = None  # of the run that is to go on

    @property
    def settings(self) -> TrainConfig:
        """All that is known before the data has been seen."""
        if self.stored is None:
            for task in (task for task in TASKS.values() if self.asked.recipe in task.implied):
                return self.asked.with_defaults(task=task.name, **task.implied[self.asked.recipe])
            return self.asked
        given = self.asked.given()
        if self.stored.data is None and "data" in given:  # a folder without classes became the unlabelled images
            given["unlabelled"] = given.pop("data")
        return self.stored.replacing(**{name: given[name] for name in self._movable() if name in given})

    def _movable(self) -> list[str]:
        """Files may move, the teacher too, since their contents are compared. They may not be added."""
        assert self.stored is not None
        return [*MACHINE_SETTINGS, *self.stored.files(), *["teacher"] * bool(self.stored.teacher)]

    def to_store(self, config: TrainConfig) -> TrainConfig:
        """A run remembers where its files have moved to, but not the machine settings of one sitting."""
        if self.stored is None:
            return config
        moved = {name: getattr(config, name) for name in self._movable() if name not in MACHINE_SETTINGS}
        return self.stored.replacing(**moved)

    def check_same_settings(self, images: int, way_out: str) -> None:
        if self.stored is None:
            return
        given, stored = self.asked.given(), _portable(self.stored)
        if "batch_size" in given:
            given["batch_size"] = min(self.asked.batch_size, images)
        changed = [
            f"{flag(name)} was {getattr(stored, name)}, now {value}"
            for name, value in given.items()
            if value not in (None, getattr(stored, name)) and name not in ("data", *self._movable())
        ]
        if changed:
            raise UserError(
                f"{self.asked.out} cannot resume with other settings: {'; '.join(changed)}.\n"
                f"Leave those out, or {way_out}."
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
