"""The training loop. It knows no task, and every step depends only on the seed and the step's number."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import fmean

import torch
from torch import Tensor

from shuffleformer.console import Meter, say
from shuffleformer.datasets.dataset import Split
from shuffleformer.engines.base import NotFinite
from shuffleformer.errors import UserError, some_of
from shuffleformer.loading.workers import Batch, seed_host
from shuffleformer.store.model_folder import write_model
from shuffleformer.tasks.findings import Evaluation, Metrics
from shuffleformer.tasks.inference import OnUnreadable
from shuffleformer.training.feed import SampleKey, feed
from shuffleformer.training.progress import Progress, best_of
from shuffleformer.training.run_folder import RunFolder
from shuffleformer.training.signals import Stopped, deferred_signals
from shuffleformer.training.step.learner import Learner, Step
from shuffleformer.training.step.optimizers import learning_rate

SAVE_SECONDS = 600
MAX_BAD_STEPS = 10
CURVE_POINTS = 100
# Reading a loss makes the host wait for a GPU, so it reads several at once.
GPU_STEPS_PER_READING = 10


class Diverged(UserError):
    """The run's numbers stopped being finite."""


@dataclass(frozen=True)
class Judge:
    score: str  # the metric that picks the best model
    evaluate: Callable[[Split, OnUnreadable], Evaluation]


class Loop:
    def __init__(self, learner: Learner, judge: Judge, run: RunFolder, progress: Progress, workers: int) -> None:
        self.learner, self.judge, self.run, self.progress, self.workers = learner, judge, run, progress, workers
        self.task, self.hardware = learner.objective.task, learner.objective.hardware
        self.config, self.ranks = self.task.config, self.hardware.ranks
        self.per_epoch = self.config.steps_per_epoch(len(self.task))
        self.total = self.config.total_steps(len(self.task))
        self.score = progress.best_by or judge.score
        self.history = history = self.ranks.on_first(run.read_metrics)
        # A fitted head is scored before the first step.
        self.evaluated_step = history[-1]["step"] if history else -1 if self.config.fit_head else 0
        self.unreadable = dict.fromkeys(progress.unreadable)
        self.unread_losses: dict[int, Tensor] = {}
        self.unshared_problems: list[str] = []
        self.latest_loss: float | None = None
        self.bad_steps = 0
        self.saved_at = time.monotonic()

    def finish(self) -> Metrics:
        """Train to the last step, and return the best evaluation."""
        if self._evaluation_is_due():
            self._evaluate("")
        elif self.evaluated_step == self.progress.step:
            self.progress.losses.clear()
        if self.progress.step < self.total and not self._is_out_of_patience():
            self._train()
        if self.unreadable:
            say(f"Skipped {len(self.unreadable)} unreadable images: {some_of(list(self.unreadable), 3)}")
        return self.best

    def _train(self) -> None:
        steps_per_reading = 1 if self.hardware.device.type == "cpu" else GPU_STEPS_PER_READING
        batches = feed(self.task, self.hardware, self.workers, range(self.progress.step, self.total))
        with Meter("training", self.total, self.progress.step) as meter, deferred_signals() as signals:
            for batch in meter.waiting_for(batches):
                self._step(batch)
                meter.advance(1, self.config.batch_size, self.latest_loss)
                if self._evaluation_is_due() or self.progress.step % steps_per_reading == 0:
                    self._between_steps(meter, signals)
                if self._is_out_of_patience():
                    say(f"Stopping early: {self.config.patience} evaluations brought no better score.")
                    break

    @property
    def best(self) -> Metrics:
        return best_of(self.history, self.score, later_wins=self.config.fit_head)

    def _is_out_of_patience(self) -> bool:
        patience, scores = self.config.patience, [metrics[self.score] for metrics in self.history]
        return bool(patience and len(scores) > patience and max(scores[-patience:]) <= max(scores[:-patience]))

    def _step(self, batch: Batch[SampleKey]) -> None:
        config, number = self.config, self.progress.step
        self.progress.step += 1
        self.unshared_problems += batch.unreadable
        if not batch.keys and self.ranks.size == 1:
            return
        lr = learning_rate(config, number, self.total, self.per_epoch)
        step = Step(number, lr, weight=len(batch.keys) * self.ranks.size / config.batch_size)
        torch.manual_seed(seed_host(config.seed, number, 0, self.ranks.rank))
        # The others wait for this rank's gradients, so with nothing readable it sends zeros.
        images, targets = batch.tensors or self.task.blank_batch()
        self.unread_losses[number] = self.learner.update(images, targets, step)

    def _between_steps(self, meter: Meter, signals: list[int]) -> None:
        self._read_losses()
        self._share_problems()
        overdue = time.monotonic() - self.saved_at > SAVE_SECONDS and not self.bad_steps
        if evaluated := self._evaluation_is_due():
            self._evaluate(meter.pace())
        stop, overdue = map(max, zip(*self.ranks.gather((max(signals, default=0), overdue)), strict=True))
        if (stop or overdue) and not evaluated:
            self._save()
        if stop:
            say(f"Saved in {self.run.path}. To continue, run the same command with --resume.")
            raise Stopped(stop)

    def _read_losses(self) -> None:
        own = torch.stack(list(self.unread_losses.values())).tolist() if self.unread_losses else []
        for number, *losses in zip(self.unread_losses, *self.ranks.gather(own), strict=True):
            if math.isfinite(loss := sum(losses) / len(losses)):
                self.bad_steps, self.latest_loss = 0, loss
                self._note_loss(number, loss)
                continue
            self.bad_steps += 1
            self.progress.skipped_steps += 1
            say(f"Skipped step {number + 1}: its loss or gradient is not finite.")
            if self.bad_steps == min(MAX_BAD_STEPS, self.total):
                raise self._diverged(number + 1)
        self.unread_losses.clear()

    def _note_loss(self, number: int, loss: float) -> None:
        self.progress.losses.append(loss)
        stride = max(self.total // CURVE_POINTS, 1)
        if (number + 1) % stride == 0:
            lr = learning_rate(self.config, number, self.total, self.per_epoch)
            self.progress.curve.append(((number + 1) / self.per_epoch, fmean(self.progress.losses[-stride:]), lr))

    def _diverged(self, step: int) -> Diverged:
        return Diverged(
            f"Training diverged by step {step}: it gives NaN or infinity. What was saved is intact.\n"
            f"Start again with a lower --lr than {self.config.lr:g}, or with --precision fp32."
        )

    def _share_problems(self) -> None:
        # Without the data folder, so that a file counts once even if the data moves between two sittings.
        own = {problem.removeprefix(str(self.config.data)).lstrip("/\\"): problem for problem in self.unshared_problems}
        self.unshared_problems.clear()
        for name, problem in (pair for part in self.ranks.gather(own) for pair in part.items()):
            if name not in self.unreadable:
                self.unreadable[name] = None
                say(f"Skipping {problem}.")

    def _evaluation_is_due(self) -> bool:
        step = self.progress.step
        return step > self.evaluated_step and (
            step == self.total or step % (self.config.eval_every or self.per_epoch) == 0
        )

    def _evaluate(self, pace: str) -> None:
        step, losses, score = self.progress.step, self.progress.losses, self.score
        self.learner.agree_on_statistics()
        self.learner.result.eval()
        try:
            evaluation = self.judge.evaluate(self.task.data.val, self.unshared_problems.append)
        except NotFinite:
            raise self._diverged(step) from None
        self._share_problems()
        lr = learning_rate(self.config, step - 1, self.total, self.per_epoch) if step else 0.0
        self.history.append(
            metrics := self.progress.line(evaluation.metrics, len(self.unreadable), step / self.per_epoch, lr)
        )
        if is_best := self.best is metrics:
            self.progress.findings = self.ranks.on_first(evaluation.findings)
        self._save()
        save = partial(write_model, spec=self.progress.spec, network=self.learner.result.network, metrics=metrics)
        is_last = step == self.total or self._is_out_of_patience()
        self.ranks.on_first(partial(self.run.record, metrics, self.best, self.progress, save, is_last))
        self.evaluated_step = step
        loss = f"loss {metrics['train_loss']:.3f}  " if losses else ""
        say(
            f"epoch {metrics['epoch']:g}  step {step}/{self.total}  {loss}"
            f"{score} {metrics[score]:.2f}{' (best)' * is_best}  {pace}"
        )
        losses.clear()

    def _save(self) -> None:
        self.progress.unreadable = list(self.unreadable)
        self.ranks.on_first(lambda: self.run.write_state(self.learner.state(), self.progress))
        self.saved_at = time.monotonic()
