"""What a resumed run needs besides tensors."""

from typing import Any

from pydantic import BaseModel

from shuffleformer.store.spec import ModelSpec
from shuffleformer.tasks.findings import Findings, Metrics
from shuffleformer.tasks.temperature import NEUTRAL, Temperature


class Progress(BaseModel):
    spec: ModelSpec
    inputs: dict[str, str]  # digests of the data and the teacher
    precision: str = ""  # that the run began in
    best_by: str = ""  # the score that picks best/, where that is not today's
    notes: list[str] = []  # of the study
    val_groups: int = 0  # where the validation images are not independent
    step: int = 0
    losses: list[float] = []  # since the last evaluation
    curve: list[tuple[float, float, float]] = []  # epoch, loss and learning rate, for the report
    skipped_steps: int = 0
    unreadable: list[str] = []
    findings: Findings = Findings()  # of the best evaluation
    head_temperature: Temperature = NEUTRAL  # of the model at step 0

    def line(self, scores: Metrics, skipped_images: int, epoch: float = 0.0, lr: float = 0.0) -> Metrics:
        """Of metrics.jsonl."""
        loss = sum(self.losses) / len(self.losses) if self.losses else None
        metrics: dict[str, Any] = {"step": self.step, "epoch": round(epoch, 3), "train_loss": loss, "lr": lr}
        metrics |= {"skipped_images": skipped_images, "skipped_steps": self.skipped_steps} | scores
        doubts = {"groups": self.val_groups, "caveats": self.spec.photos and self.spec.photos.caveats}
        return metrics | {key: value for key, value in doubts.items() if value}


def best_of(history: list[Metrics], score: str, later_wins: bool) -> Metrics:
    """A few validation images often tie a fine-tuned model with its fitted head. The later one has learned more."""
    return max(reversed(history) if later_wins else history, key=lambda metrics: metrics[score], default={})
