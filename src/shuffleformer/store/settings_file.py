"""A run's settings from a file: a user's --config, or the config.yaml that a run stored."""

from pathlib import Path

from shuffleformer.config.files import read_values
from shuffleformer.config.settings import TrainConfig
from shuffleformer.errors import UserError
from shuffleformer.store.migrations import upgrade_settings


def read_config(path: Path, *, to_resume: bool = False) -> TrainConfig:
    settings = upgrade_settings(*read_values(path), to_resume=to_resume)
    try:
        return TrainConfig.of(settings)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
