"""The training loop. It knows no task, and every step depends only on the seed and the step's number."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from pydantic import BaseModel
from torch import Tensor

from shuffleformer.console import Meter, say
from shuffleformer.data.loading import Batch, load_batches, seed_host, shuffled
from shuffleformer.errors import UserError, some_of
from shuffleformer.store.spec import ModelSpec
from shuffleformer.tasks.base import Inference, Metrics, NotFinite, Training
from shuffleformer.training.learner import Learner
from shuffleformer.training.optimizers import learning_rate
from shuffleformer.training.run_folder import RunFolder

SAVE_SECONDS = 600
MAX_BAD_STEPS = 10

SampleKey = tuple[int, int, int, tuple[int, ...]]  # step, place in the batch, image, size


class Progress(BaseModel):
    """What a resumed run needs besides tensors."""

    spec: ModelSpec
    fingerprint: str
    step: int = 0
    losses: list[float] = []  # since the last evaluation
    skipped_steps: int = 0
    unreadable: list[str] = []


class Stopped(KeyboardInterrupt):
    """A signal ended the run, after its state was saved."""

    def __init__(self, number: int) -> None:
        self.number = number


def _read_seeded(task: Training, key: SampleKey) -> tuple[Tensor, Any]:
    step, place, index, size = key
    seed_host(task.config.seed, step, place + 1)
    return task.read(index, size)


class Loop:
    def __init__(self, task: Training, learner: Learner, judge: Inference, run: RunFolder, progress: Progress) -> None:
        self.task, self.learner, self.judge, self.run, self.progress = task, learner, judge, run, progress
        self.config = task.config
        self.per_epoch = self.config.steps_per_epoch(len(task.data.train))
        self.total = self.config.total_steps(len(task.data.train))
        history = run.read_metrics()
        self.best = max(history, key=lambda metrics: metrics[judge.score], default={})
        self.evaluated_step = history[-1]["step"] if history else 0
        self.unreadable = dict.fromkeys(progress.unreadable)
        self.bad_steps = 0
        self.saved_at = time.monotonic()

    def finish(self) -> Metrics:
        """Train to the last step, and return the best evaluation."""
        if self._evaluation_is_due():
            self._evaluate("")
        elif self.evaluated_step == self.progress.step:
            self.progress.losses.clear()
        batches = load_batches(partial(_read_seeded, self.task), self._keys(), self.judge.workers)
        with Meter("training", self.total, self.progress.step) as meter, _deferred_signals() as signals:
            for batch in batches:
                loss = self._step(batch)
                meter.advance(1, len(batch.keys), loss)
                if self._evaluation_is_due():
                    self._evaluate(meter.pace())
                elif time.monotonic() - self.saved_at > SAVE_SECONDS and not self.bad_steps:
                    self._save()
                if signals:
                    self._save()
                    say(f"Saved. Go on with: shuffleformer train --out {self.run.path} --resume")
                    raise Stopped(signals[0])
        if self.unreadable:
            say(f"Skipped {len(self.unreadable)} unreadable images: {some_of(list(self.unreadable), 3)}")
        return self.best

    def _keys(self) -> Iterator[list[SampleKey]]:
        config, steps = self.config, range(self.progress.step, self.total)
        for step, indices in shuffled(len(self.task.data.train), config.batch_size, config.seed, steps):
            size = config.half_size() if step + 1 <= config.half_size_share * self.total else config.image_size
            yield [(step, place, index, size) for place, index in enumerate(indices)]

    def _step(self, batch: Batch[SampleKey]) -> float | None:
        step = self.progress.step
        self.progress.step += 1
        for problem in batch.unreadable:
            self._skip_image(problem)
        if not batch.keys:
            return None
        torch.manual_seed(seed_host(self.config.seed, step, 0))
        images, targets = batch.tensors
        loss = self.learner.update(images, targets, learning_rate(self.config, step, self.total, self.per_epoch), step)
        if loss is not None:
            self.bad_steps = 0
            self.progress.losses.append(loss)
            return loss
        self.bad_steps += 1
        self.progress.skipped_steps += 1
        say(f"Skipped step {step + 1}: its loss or gradient is not finite.")
        if self.bad_steps == min(MAX_BAD_STEPS, self.total):
            raise self._diverged()
        return None

    def _diverged(self) -> UserError:
        return UserError(
            f"Training diverged by step {self.progress.step}: its numbers are not finite. What was saved is intact.\n"
            f"Start again with a lower --lr than {self.config.lr:g}, or with --precision fp32."
        )

    def _skip_image(self, problem: str) -> None:
        # Without the data folder, so that a file counts once even if the data moves between two sittings.
        name = problem.removeprefix(str(self.config.data)).lstrip("/\\")
        if name not in self.unreadable:
            self.unreadable[name] = None
            say(f"Skipping {problem}.")

    def _evaluation_is_due(self) -> bool:
        step = self.progress.step
        return step > self.evaluated_step and (
            step == self.total or step % (self.config.eval_every or self.per_epoch) == 0
        )

    def _evaluate(self, pace: str) -> None:
        step, losses, score = self.progress.step, self.progress.losses, self.judge.score
        self.learner.result.eval()
        try:
            scores = self.judge.evaluate(self.task.data.val, self._skip_image, silent=True)
        except NotFinite:
            raise self._diverged() from None
        metrics = {
            "step": step,
            "epoch": round(step / self.per_epoch, 3),
            "train_loss": sum(losses) / len(losses) if losses else None,
            "lr": learning_rate(self.config, step - 1, self.total, self.per_epoch),
            "skipped_images": len(self.unreadable),
            "skipped_steps": self.progress.skipped_steps,
        } | scores
        is_best = not self.best or metrics[score] > self.best[score]
        self._save()
        self.run.record(metrics, is_best, self.task.spec, self.learner.result)
        self.best, self.evaluated_step = metrics if is_best else self.best, step
        loss = f"loss {metrics['train_loss']:.3f}  " if losses else ""
        say(
            f"epoch {metrics['epoch']:g}  step {step}/{self.total}  {loss}"
            f"{score} {metrics[score]:.2f}{' (best)' * is_best}  {pace}"
        )
        losses.clear()

    def _save(self) -> None:
        self.progress.unreadable = list(self.unreadable)
        self.run.write_state(self.learner.state(), self.progress.model_dump())
        self.saved_at = time.monotonic()


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Collect Ctrl-C and SIGTERM, so that the step can finish and be saved. A second signal acts at once."""
    received: list[int] = []

    def collect(number: int, _frame: object) -> None:
        if received:
            raise KeyboardInterrupt
        received.append(number)

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, collect) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
