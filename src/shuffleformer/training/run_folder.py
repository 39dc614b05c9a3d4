"""A run folder: its settings, metrics, resume state and models."""

import json
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from math import fsum
from pathlib import Path
from typing import Any

import safetensors.numpy
from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open

from shuffleformer.atomic import write_file
from shuffleformer.config.files import RUN_FORMAT_VERSION, to_yaml
from shuffleformer.config.settings import TEACHER_SETTINGS, TrainConfig
from shuffleformer.console import say
from shuffleformer.datasets.dataset import Dataset
from shuffleformer.errors import UserError, check_format_version, reading_stored
from shuffleformer.outputs import Outputs
from shuffleformer.report.events import EventLog
from shuffleformer.report.page import examples_page, write_report
from shuffleformer.spreadsheets import to_csv
from shuffleformer.store.card import all_scores
from shuffleformer.store.checksums import is_intact, seal
from shuffleformer.store.migrations import adopt_outputs, upgrade_progress
from shuffleformer.store.saved import CONFIG, MARKS, WEIGHTS
from shuffleformer.store.settings_file import read_config
from shuffleformer.tasks.findings import Metrics, Picture
from shuffleformer.tasks.registry import TASKS, foreign_settings
from shuffleformer.training.progress import Progress

REPORT_SECONDS = 60
EXAMPLES, HELD_OUT = "examples.html", "held_out.csv"


def _stamp(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_ino, path.stat().st_mtime_ns) if path.exists() else None


# All that a head fitted to frozen features depends on.
_HEAD_SETTINGS = {
    *("data", "val", "labels", "file_column", "label_column", "layout", "bands", "task", "model", "init", "freeze"),
    *("val_fraction", "group", "image_size", "eval_crop", "pooling", "class_weights", "calibrate", "seed"),
}


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser()
        self._config = self.path / "config.yaml"
        self._metrics = self.path / "metrics.jsonl"
        self._state = self.path / "state.safetensors"
        self._events = EventLog(self.path)
        self._reported_at = time.monotonic()
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"--out {self.path} is a file. Give a folder.")
        if (self.path / CONFIG).exists():
            raise UserError(f"--out {self.path} has a {CONFIG}, as a model folder does. Choose another.")
        # As they were before anything was decided from them. Only the lock keeps them so.
        self._was_used, self._state_read = self.is_used(), _stamp(self._state)

    def is_used(self) -> bool:
        ours = (self._config, self._metrics, self._state, self.path / "best", self.path / "last")
        return any(path.exists() for path in ours)

    def read_config(self) -> TrainConfig:
        if not self._config.exists() or b"format_version" not in self._config.read_bytes():
            raise UserError(f"{self.path} holds files that a run would replace, but no run. Choose another --out.")
        return read_config(self._config, to_resume=True)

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
            if self.is_used() != self._was_used or _stamp(self._state) != self._state_read:
                raise UserError(f"Another run has written to {self.path} meanwhile. Choose another --out, or --resume.")
            if new:
                Outputs(self.path, "report.html", EXAMPLES, HELD_OUT, MARKS)
            else:
                adopt_outputs(self._config, "report.html")
            self.check_best()
            if new or self.read_config().model_dump() != config.model_dump():  # or it would gain newer settings' keys
                write_file(self._config, to_yaml(config).encode())
            try:
                yield
            finally:
                self._events.close()
                if new and not self._state.exists():
                    self._config.unlink()
                    for name in filter(Outputs(self.path).may_write, (EXAMPLES, HELD_OUT, MARKS)):
                        (self.path / name).unlink(missing_ok=True)

    def show_data(self, data: Dataset, examples: list[Picture]) -> None:
        """At once, while a wrong reading still costs nothing. These files stay with the run: a report is handed on."""
        outputs = Outputs(self.path)
        if data.photos and outputs.may_write(MARKS):
            outputs.write(MARKS, data.photos.model_dump_json().encode())
        if data.held_out and outputs.may_write(HELD_OUT):
            outputs.write(HELD_OUT, to_csv([["path"], *([data.val.images.name(i)] for i in range(len(data.val)))]))
        if examples and not self._metrics.exists() and outputs.may_write(EXAMPLES):
            page = outputs.write(EXAMPLES, examples_page(self.path.resolve().name, examples))
            say(f"Check   some training examples in {page}")

    def write_state(self, tensors: dict[str, Any], progress: Progress) -> None:
        """Without tensors it only says what a finished run was made from, and needs no torch."""
        metadata = {"run": json.dumps({"format_version": RUN_FORMAT_VERSION} | progress.model_dump())}
        if tensors:
            from shuffleformer.store.model_folder import serialize

            write_file(self._state, serialize(tensors, metadata))
        else:
            write_file(self._state, seal(safetensors.numpy.save({}, metadata)))

    def read_state(self) -> tuple[dict[str, Any], Progress] | None:
        if not self._state.exists():
            if self._metrics.exists():
                raise UserError(
                    f"{self._state} is gone, so the run cannot resume. Start a new one with --init {self.path}."
                )
            return None
        fix = f"Start a new run with --init {self.path}."
        try:
            if not is_intact(self._state):
                raise SafetensorError("it does not match its checksum")
            with reading_stored(self._state, fix), safe_open(self._state, "numpy") as file:
                facts = json.loads(file.metadata()["run"])
                check_format_version(self._state, facts["format_version"], RUN_FORMAT_VERSION)
                progress = Progress(**upgrade_progress(facts))
                if file.keys():
                    return import_module("safetensors.torch").load(self._state.read_bytes()), progress
                return ({}, progress) if self._metrics.exists() else None
        except SafetensorError as error:
            raise UserError(f"{self._state} is damaged ({error}). {fix}") from None

    def check_best(self) -> None:
        """A resumed run replaces its best model only by a better one, so it might end without any."""
        weights = self.path / "best" / WEIGHTS
        is_there = weights.is_file() and weights.with_name(CONFIG).is_file()
        if self.read_metrics() and not (is_there and is_intact(weights)):
            raise UserError(
                f"The best model of the run, {weights.parent}, is {'damaged' if is_there else 'gone'}.\n"
                f"Restore it, or start a new run with --init {self.path / 'last'}"
            )

    def _shown_settings(self) -> dict[str, Any]:
        """Those that bear on this run, as plain values."""
        config = self.read_config()
        if not config.total_steps(1):
            return config.model_dump(mode="json", include=_HEAD_SETTINGS, exclude_none=True)
        idle = {*foreign_settings(config.task), *(() if config.teacher else (*TEACHER_SETTINGS, "teacher_head"))}
        return config.model_dump(mode="json", exclude=idle, exclude_none=True)

    def discard_state(self) -> None:
        self._state.unlink(missing_ok=True)

    def keep_weights_once(self, best: Metrics, progress: Progress) -> None:
        """For a finished run whose backbone has not changed. Where links cannot be made, it has only best/."""
        self.write_state({}, progress)
        if self.read_metrics()[-1]["step"] == best["step"]:
            shutil.rmtree(last := self.path / "last", ignore_errors=True)
            with suppress(OSError):
                last.symlink_to("best", target_is_directory=True)

    def read_metrics(self) -> list[Metrics]:
        lines = self._metrics.read_bytes().splitlines() if self._metrics.exists() else []
        with reading_stored(self._metrics, f"Restore it, or start a new run with --init {self.path}."):
            history = [json.loads(line) for line in lines if line.strip()]
            for metrics in history:  # each has a step and a score
                fsum([metrics["step"], max(metrics[key] for key in metrics if key in all_scores())])
            return history

    def record(
        self,
        metrics: Metrics,
        best: Metrics,
        progress: Progress,
        save: Callable[[Path], None],
        is_last: bool,
        has_last: bool = True,
    ) -> None:
        """The metrics go last: an evaluation that has no line yet is done again on resuming."""
        for name in ["last"] * has_last + ["best"] * (metrics is best):
            save(self.path / name)
        history = [*self.read_metrics(), metrics]
        if metrics["step"]:  # one point makes no curve
            self._events.catch_up(history)
        if is_last or time.monotonic() - self._reported_at > REPORT_SECONDS:
            self.report(best, progress, history, is_last)
        earlier = self._metrics.read_bytes() if self._metrics.exists() else b""
        write_file(self._metrics, earlier + json.dumps(metrics).encode() + b"\n")

    def report(self, best: Metrics, progress: Progress, history: list[Metrics], is_last: bool) -> None:
        if not Outputs(self.path).may_write("report.html"):
            say(f"{self.path / 'report.html'} has been edited, and is left as it is.")
            return
        shown = best, progress.findings, self._shown_settings(), history, progress.curve, is_last, progress.notes
        write_report(self.path, self.path.resolve().name, TASKS[progress.spec.task], *shown)
        self._reported_at = time.monotonic()
