"""Distillation after the fit: the loss against the donor."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shuffleformer.engines.training import place_for_training
from shuffleformer.hardware import Hardware
from shuffleformer.tasks.base import Training
from shuffleformer.teachers.adapter import AdaptedTeacher, on_grid, resized
from shuffleformer.teachers.donors.base import Donor
from shuffleformer.training.step.inheritance import cosines, distance, pooled
from shuffleformer.training.step.objective import Objective
from shuffleformer.training.step.relative import size_of

LOGIT_WEIGHT, TEACHER_WEIGHT = 0.02, 1


class Pretraining(Objective):
    USUAL_SIZE = 1  # so --lr is itself the share of a tensor's size

    centre: Tensor

    def __init__(
        self,
        task: Training,
        network: Any,
        hardware: Hardware,
        donor: Donor,
        teacher: AdaptedTeacher | None,
        frozen: int,
        scales: tuple[float, ...],
    ) -> None:
        super().__init__(task, hardware.place(network), hardware)
        self.donor, self.teacher, self.scales = donor, teacher, scales
        place_for_training(donor.network, hardware)
        for kept in (network.stages[:frozen], network.head):
            kept.requires_grad_(False)
        self.register_buffer("centre", torch.zeros(network.num_features, 1, 1, device=hardware.device))
        if teacher:
            width = teacher(torch.zeros(1, 3, *task.read_size, device=hardware.device))[0].shape[1]
            self.projection = nn.Conv2d(network.num_features, width, 1)
        # A buffer, so that a resumed run takes the steps that it began with.
        self.register_buffer("sizes", torch.tensor([size_of(parameter) for parameter in self.parameters()]))

    def sized_parameters(self) -> Iterator[tuple[str, nn.Parameter]]:
        return self.named_parameters()

    @torch.no_grad()
    def _ask_donor(self, images: Tensor) -> tuple[Tensor, Tensor | None]:
        with self.hardware.autocast():
            return self.donor(images, with_logits=bool(self.donor.classes))

    def find_centre(self, views: Iterable[Tensor]) -> None:
        if means := [pooled(self._ask_donor(images)[0]) for images in views]:
            self.centre.copy_(torch.cat(means).mean(0))

    def _look(self, images: Tensor, scale: float = 1) -> tuple[Tensor, Tensor, Tensor | None]:
        """Our last map, the donor's, and its logits."""
        images = resized(images, tuple(round(scale * side) for side in self.task.config.image_size))
        with self.hardware.autocast():
            return self.network.forward_features(images).float(), *self._ask_donor(images)

    def forward(self, images: Tensor, targets: Tensor) -> Tensor:
        ours, theirs, their_logits = self._look(images, self.scales[int(torch.randint(len(self.scales), ()))])
        loss = distance(ours, theirs, self.centre)
        if their_logits is not None:
            both = self.network.head.fc(pooled(ours).flatten(1)).log_softmax(1), their_logits.float().log_softmax(1)
            loss = loss + LOGIT_WEIGHT * F.kl_div(*both, log_target=True, reduction="batchmean")
        if self.teacher:
            wanted = on_grid(self.teacher(images)[0], ours)
            loss = loss + TEACHER_WEIGHT * (1 - F.cosine_similarity(self.projection(ours), wanted).mean())
        return loss

    @torch.no_grad()
    def similarity(self, images: Tensor) -> Tensor:
        """Per image, the cosine between our pooled features and the donor's."""
        ours, theirs, _ = self._look(images)
        return cosines(pooled(ours), pooled(theirs), self.centre)
