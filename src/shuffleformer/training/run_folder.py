"""A run folder: its settings, metrics, resume state and models."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from shuffleformer.config.files import RUN_FORMAT_VERSION, read_config, to_yaml
from shuffleformer.config.settings import TrainConfig
from shuffleformer.errors import UserError, check_format_version
from shuffleformer.store.atomic import write_file
from shuffleformer.store.folders import serialize, write_model
from shuffleformer.store.spec import ModelSpec
from shuffleformer.tasks.base import Metrics


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser()
        self._config = self.path / "config.yaml"
        self._metrics = self.path / "metrics.jsonl"
        self._state = self.path / "state.safetensors"
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"--out {self.path} is a file. Give a folder.")

    def is_used(self) -> bool:
        ours = (self._config, self._metrics, self._state, self.path / "best", self.path / "last")
        return any(path.exists() for path in ours)

    def read_config(self) -> TrainConfig:
        return read_config(self._config)

    @contextmanager
    def writing(self, config: TrainConfig) -> Iterator[None]:
        """Keep other processes out. A new run that fails before saving anything leaves the folder free again."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock").acquire(blocking=False)
        except Timeout:
            raise UserError(
                f"Another process is training in {self.path}. Wait for it, or choose another --out."
            ) from None
        with lock:
            new = not self._config.exists()
            if new:
                write_file(self._config, to_yaml(config).encode())
            try:
                yield
            finally:
                if new and not self._state.exists():
                    self._config.unlink()

    def write_state(self, tensors: dict[str, Tensor], facts: dict[str, Any]) -> None:
        write_file(self._state, serialize(tensors, {"run": json.dumps({"format_version": RUN_FORMAT_VERSION} | facts)}))

    def read_state(self) -> tuple[dict[str, Tensor], dict[str, Any]] | None:
        if not self._state.exists():
            if self._metrics.exists():
                raise UserError(
                    f"{self._state} is gone, so the run cannot resume. Start a new one with --init {self.path}."
                )
            return None
        try:
            with safe_open(self._state, "pt") as file:
                facts = json.loads(file.metadata()["run"])
                check_format_version(self._state, facts["format_version"], RUN_FORMAT_VERSION)
                return {name: file.get_tensor(name) for name in file.keys()}, facts  # noqa: SIM118
        except SafetensorError as error:
            raise UserError(f"{self._state} is damaged ({error}). Start a new run with --init {self.path}.") from None

    def read_metrics(self) -> list[Metrics]:
        return [json.loads(line) for line in self._metrics.read_bytes().splitlines()] if self._metrics.exists() else []

    def record(self, metrics: Metrics, is_best: bool, spec: ModelSpec, network: nn.Module) -> None:
        """The metrics go last: an evaluation that has no line yet is done again on resuming."""
        for name in ("last", "best") if is_best else ("last",):
            write_model(self.path / name, spec, network)
        earlier = self._metrics.read_bytes() if self._metrics.exists() else b""
        write_file(self._metrics, earlier + json.dumps(metrics).encode() + b"\n")
