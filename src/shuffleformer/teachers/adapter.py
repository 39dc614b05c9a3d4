"""A teacher, fitted to one student: it takes the student's images and answers in the student's classes."""

import torch
import torch.nn.functional as F
from torch import Tensor

from shuffleformer.config.settings import TrainConfig
from shuffleformer.engines.training import place_for_training
from shuffleformer.hardware import Hardware
from shuffleformer.store.spec import ModelSpec
from shuffleformer.tasks.linear_head import known_classes
from shuffleformer.teachers.base import Teacher


def resized(images: Tensor, size: tuple[int, ...]) -> Tensor:
    return images if images.shape[2:] == size else F.interpolate(images, size, mode="bicubic", antialias=True)


def on_grid(values: Tensor, like: Tensor) -> Tensor:
    """A teacher's map, pooled to the size of the student's."""
    if values.ndim < 4:
        return values
    movable = values.cpu() if values.is_mps else values  # MPS pools only to sizes that divide
    return F.adaptive_avg_pool2d(movable, (like.shape[2], like.shape[3])).to(like.device)


def _matching_classes(student: ModelSpec, teacher: Teacher) -> list[int]:
    """The teacher's index for each of the student's classes, or nothing unless it has them all."""
    known = known_classes(student.classes, teacher.classes) if student.task == teacher.task else {}
    return list(known.values()) if len(known) == len(student.classes) else []


class AdaptedTeacher:
    def __init__(self, teacher: Teacher, student: ModelSpec, config: TrainConfig, hardware: Hardware) -> None:
        self._teacher, self._hardware, self._size = teacher, hardware, config.teacher_size or config.image_size
        place_for_training(teacher.network, hardware).eval().requires_grad_(False)
        classes = _matching_classes(student, teacher) if config.logit_weight else []
        self.knows_classes = bool(classes)
        self._classes = torch.tensor(classes, device=hardware.device)
        ours = student.preprocessing
        mean, std, their_mean, their_std = torch.tensor(
            [ours.mean, ours.std, teacher.mean, teacher.std], device=hardware.device
        ).view(4, 3, 1, 1)
        self._scale, self._shift = std / their_std, (mean - their_mean) / their_std

    @torch.no_grad()
    def __call__(self, images: Tensor) -> tuple[Tensor, Tensor | None]:
        """The teacher's last map, and its logits if it knows the student's classes."""
        images = torch.addcmul(self._shift, resized(images, self._size), self._scale)
        with self._hardware.autocast():
            features, logits = self._teacher(images.contiguous(memory_format=torch.channels_last), self.knows_classes)
        return features, None if logits is None else logits[:, self._classes].float()
