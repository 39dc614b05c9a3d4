"""TensorBoard events that mirror a run's metrics.jsonl."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from shuffleformer.store.card import all_scores
from shuffleformer.tasks.findings import Metrics

_TAGS = {"train_loss": "train/loss", "lr": "train/lr", "loss": "val/loss"}
_SUFFIX = ".shuffleformer"


class EventLog:
    """A resumed run writes the file anew from the history, so a step that was redone does not appear twice."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._writer: Any = None
        self._written = 0

    def catch_up(self, history: Sequence[Metrics]) -> None:
        if self._writer is None:
            from tensorboardX import SummaryWriter  # it imports torch, where that is installed

            for old in self._folder.glob(f"events.out.tfevents.*{_SUFFIX}"):
                old.unlink()
            self._writer = SummaryWriter(str(self._folder.absolute()), filename_suffix=_SUFFIX)
        for metrics in history[self._written :]:
            for key, tag in (_TAGS | {key: f"val/{key}" for key in all_scores()}).items():
                if metrics.get(key) is not None:
                    self._writer.add_scalar(tag, metrics[key], metrics["step"])
        self._written = len(history)
        self._writer.flush()

    def close(self) -> None:
        if self._writer:
            self._writer.close()
