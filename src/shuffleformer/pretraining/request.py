"""From what the user gave, and what the run folder already holds, to the settings of a pretraining run."""

from pathlib import Path
from typing import Any

from shuffleformer.config.files import read_values
from shuffleformer.config.pretraining import PretrainConfig
from shuffleformer.config.settings import flag
from shuffleformer.errors import UserError
from shuffleformer.ranks import Ranks
from shuffleformer.store.reference import ModelRef
from shuffleformer.training.request import MACHINE_SETTINGS
from shuffleformer.training.run_folder import RunFolder

# These may move between two sittings, since their contents are compared.
_PLACES = ("data", "donor", "teacher")


def _read(path: Path) -> PretrainConfig:
    values, _ = read_values(path)
    try:
        return PretrainConfig.of({name: value for name, value in values.items() if value is not None})
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


class _PretrainFolder(RunFolder):
    def read_config(self) -> Any:
        if not self._config.exists() or b"fit_views" not in self._config.read_bytes():
            raise UserError(f"{self.path} holds files that are not those of a pretrain run. Choose another --out.")
        return _read(self._config)

    def _shown_settings(self) -> dict[str, Any]:
        config = self.read_config()
        return {"model": f"A ShuffleFormer from {config.donor}"} | config.model_dump(mode="json", exclude_none=True)


def _portable(config: PretrainConfig) -> dict[str, Any]:
    given = config.given()
    models = {name: ModelRef.parse(given[name]).portable() for name in ("donor", "teacher", "init") if name in given}
    return (
        given | models | ({"data": tuple(path.expanduser().resolve() for path in config.data)} if config.data else {})
    )


def settle(
    settings: dict[str, Any], config: str | Path | None, resume: bool, ranks: Ranks
) -> tuple[PretrainConfig, Any, RunFolder]:
    """The settings to run with, those to store, and the run folder."""
    from_file = _read(Path(config).expanduser()).given() if config else {}
    given = _portable(
        PretrainConfig.of(from_file | {key: value for key, value in settings.items() if value is not None})
    )
    if "out" not in given:
        raise UserError("Give --out, the run folder to write.")
    run = _PretrainFolder(given["out"])
    if not ranks.on_first(run.is_used):
        return PretrainConfig.of(given), PretrainConfig.of(given), run
    if not resume:
        raise UserError(f"{run.path} already holds a run. Add --resume to continue it, or choose another --out.")
    stored = ranks.on_first(run.read_config).model_dump()
    changed = [
        f"{flag(name)} was {stored[name]}, now {value}"
        for name, value in given.items()
        if value != stored[name] and name not in (*MACHINE_SETTINGS, *_PLACES)
    ]
    if changed:
        raise UserError(
            f"{run.path} cannot resume with other settings: {'; '.join(changed)}.\n"
            f"Leave those out, or start a new run from this one with --init {run.path / 'last'}."
        )
    moved = {name: given[name] for name in _PLACES if name in given}
    return PretrainConfig.of(stored | given), PretrainConfig.of(stored | moved), run
