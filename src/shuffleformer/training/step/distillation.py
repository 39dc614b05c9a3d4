"""Learning from a teacher: the loss, and the score of a backbone that has no labels to be scored on."""

from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shuffleformer.datasets.dataset import Split
from shuffleformer.engines.base import NotFinite
from shuffleformer.errors import UserError
from shuffleformer.hardware import Hardware
from shuffleformer.images.preprocessing import Preprocessing
from shuffleformer.loading.schedule import in_order
from shuffleformer.loading.tensors import normalize
from shuffleformer.loading.workers import load_batches
from shuffleformer.tasks.base import Training
from shuffleformer.tasks.findings import Evaluation
from shuffleformer.tasks.inference import OnUnreadable
from shuffleformer.teachers.adapter import AdaptedTeacher, on_grid, resized
from shuffleformer.teachers.timm_model import last_map
from shuffleformer.training.step.inheritance import distance
from shuffleformer.training.step.objective import Objective

TEMPERATURE = 2


def _standardised(features: Tensor) -> Tensor:
    """Each position's channels centred and scaled, so that one loss weight suits every teacher."""
    return F.layer_norm(features.movedim(1, -1), features.shape[1:2]).movedim(-1, 1)


class Distillation(Objective):
    """The task's loss, plus the distances from the teacher's features and logits."""

    def __init__(self, task: Training, network: nn.Module, hardware: Hardware, teacher: AdaptedTeacher) -> None:
        super().__init__(task, hardware.place(network), hardware)
        self.teacher = teacher
        size = task.config.image_size
        probe = torch.zeros(1, 3, *size, device=hardware.device)
        with torch.no_grad():
            width = last_map(network, self.network.eval().forward_features(probe), size).shape[1]
        their_width = teacher(probe)[0].shape[1]
        self.projection: Any = self._projection(width, their_width)
        # The weights of a head for the teacher, its bias last. A buffer, so that a resumed run gets the same.
        self.teacher_head: Tensor | None
        may_fit_head = not task.spec.is_dense and task.spec.classes and task.config.teacher_head
        needs_head = may_fit_head and task.config.logit_weight and not teacher.knows_classes
        shape = len(task.spec.classes), their_width + 1
        self.register_buffer("teacher_head", torch.zeros(shape) if needs_head else None)

    def _projection(self, ours: int, theirs: int) -> nn.Module:
        return nn.Conv2d(ours, theirs, 1)

    def _distance(self, ours: Tensor, theirs: Tensor) -> Tensor:
        return F.mse_loss(ours, _standardised(theirs))

    def output_layers(self) -> nn.Module:
        return nn.ModuleList([super().output_layers(), self.projection])

    def pooled(self, last_map: Tensor) -> Tensor:
        """The teacher's, as the student's head pools its own."""
        mean = last_map.mean((2, 3))
        return (mean + last_map.amax((2, 3))) / 2 if self.task.spec.pools_peaks else mean

    def _look(self, images: Tensor) -> tuple[Tensor, Tensor]:
        size = self.task.config.image_size
        with self.hardware.autocast():
            features = self.network.forward_features(resized(images, size))
            projected = self.projection(last_map(self.network, features, size))
            return projected.float(), self.network.forward_head(features)

    def forward(self, images: Tensor, targets: Tensor) -> Tensor:
        config = self.task.config
        features, logits = self._look(images)
        wanted_features, wanted_logits = self.teacher(images)
        loss = config.feature_weight * self._distance(features, on_grid(wanted_features, features))
        if self.teacher_head is not None:
            wanted_logits = F.linear(self.pooled(wanted_features), self.teacher_head[:, :-1], self.teacher_head[:, -1])
        if wanted_logits is not None:
            pair = [x.float() / TEMPERATURE for x in (logits, on_grid(wanted_logits, logits))]
            ours, theirs = map(self.task.log_probabilities, pair)
            divergence = F.kl_div(ours, theirs, reduction="none", log_target=True).sum(1).mean()
            loss = loss + config.logit_weight * TEMPERATURE**2 * divergence
        # DDP wants a gradient for every weight, also for those of a head that has nothing to learn.
        return loss + (self.task.loss(logits, targets) if self.task.spec.classes else 0 * logits.float().sum())

    @torch.no_grad()
    def paired_features(self, images: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
        """What the projection takes and, from the teacher's map `wanted`, what it should give, as (positions, C)."""
        size = self.task.config.image_size
        with self.hardware.autocast():
            ours = last_map(self.network, self.network.forward_features(resized(images, size)), size)
        theirs = _standardised(on_grid(wanted, ours))
        return ours.movedim(1, -1).flatten(0, 2), theirs.movedim(1, -1).flatten(0, 2)

    @torch.no_grad()
    def similarity(self, images: Tensor) -> Tensor:
        """Per image, the mean cosine between the projected features and the teacher's."""
        features, _ = self._look(images)
        wanted = _standardised(on_grid(self.teacher(images)[0], features))
        return F.cosine_similarity(features, wanted).mean((1, 2))


class DonorDistillation(Distillation):
    """The teacher is the donor that the start was inherited from. Its last map is ours, so it needs no projection."""

    centre: Tensor  # of the donor's features on this data

    def _projection(self, ours: int, theirs: int) -> nn.Module:
        if ours != theirs:
            raise UserError(
                f"--distil needs the model that the weights came from, but {self.task.config.teacher} has {theirs} "
                f"features where the model has {ours}. Leave --distil out."
            )
        self.register_buffer("centre", torch.zeros(ours, 1, 1))
        return nn.Identity()

    def _distance(self, ours: Tensor, theirs: Tensor) -> Tensor:
        return distance(ours, theirs, self.centre)


def _read(examples: Split, view: Preprocessing, index: int) -> tuple[np.ndarray]:
    return (view.read(examples.images[index]),)


def score_backbone(objective: Distillation, workers: int, examples: Split, on_unreadable: OnUnreadable) -> Evaluation:
    task, hardware = objective.task, objective.hardware
    view = Preprocessing.model_validate(task.spec.preprocessing.model_dump() | {"input_size": (3, *task.read_size)})
    cosines: list[float] = []
    batches = hardware.ranks.share(in_order(len(examples), 32))
    for batch in load_batches(partial(_read, examples, view), batches, workers):
        for problem in batch.unreadable:
            on_unreadable(problem)
        if batch.keys:
            images = normalize(batch.tensors[0].permute(0, 3, 1, 2).to(hardware.device), view)
            cosines += objective.similarity(images).tolist()
    everyones = torch.tensor([cosine for part in hardware.ranks.gather(cosines) for cosine in part])
    if not len(everyones):
        raise UserError(f"None of the images to score in {examples.root} can be read.")
    if not everyones.isfinite().all():
        raise NotFinite
    return Evaluation({"samples": len(everyones), "similarity": 100 * everyones.mean().item()})
