"""A trained model that shows a student its features, and its logits if it knows the classes."""

import hashlib
import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shuffleformer.config.settings import TrainConfig
from shuffleformer.data.wordnet import match_words
from shuffleformer.errors import UserError
from shuffleformer.hardware import Hardware
from shuffleformer.models.factory import has_fixed_size
from shuffleformer.store.spec import ModelSpec


def resized(images: Tensor, size: tuple[int, ...]) -> Tensor:
    return images if images.shape[2:] == size else F.interpolate(images, size, mode="bicubic", antialias=True)


def last_map(network: Any, features: Tensor | list[Tensor], size: tuple[int, ...]) -> Tensor:
    """What any model's `forward_features` gave for images of this size, as one fp32 (B, C, h, w) map."""
    last = (features if isinstance(features, Tensor) else features[-1]).float()
    if last.ndim == 4:
        channels_come_last = isinstance(features, Tensor) and (
            getattr(network, "output_fmt", "") == "NHWC" or last.shape[1] != network.num_features == last.shape[3]
        )
        return last.permute(0, 3, 1, 2) if channels_come_last else last
    tokens = last[:, None] if last.ndim == 2 else last[:, getattr(network, "num_prefix_tokens", 0) :]
    rows = max(round(math.sqrt(tokens.shape[1] * size[0] / size[1])), 1)
    return tokens.mean(1)[:, :, None, None] if tokens.shape[1] % rows else tokens.mT.unflatten(2, (rows, -1))


def choose_teacher_size(config: TrainConfig, teacher: ModelSpec) -> tuple[int, ...]:
    """The teacher's own size, up to twice the student's: beyond that it would cost more than the student."""
    own = teacher.preprocessing.input_size[1:]
    if has_fixed_size(teacher.architecture):
        if config.teacher_size not in (None, own):
            raise UserError(f"{config.teacher} takes only {own[0]}×{own[1]} images. Leave --teacher-size out.")
        return own
    # A segmenter's size is that of its crops, and says nothing of their scale.
    factor = 1 if "segment" in (config.task, teacher.task) else min(min(own) / min(config.image_size), 2)
    return config.teacher_size or tuple(max(round(side * factor), 8) for side in config.image_size)


def _matching_classes(student: ModelSpec, teacher: ModelSpec) -> list[int]:
    """The teacher's index for each of the student's classes, or nothing unless it has them all."""
    unnamed = all(name.isdecimal() for name in student.classes)
    if student.task != teacher.task or (unnamed and student.classes != teacher.classes):
        return []
    known = match_words(student.classes, teacher.classes) | {name: i for i, name in enumerate(teacher.classes)}
    return [known[name] for name in student.classes] if known.keys() >= set(student.classes) else []


class Teacher:
    """Not a module, so that none of it reaches the optimiser, the resume state or the saved model."""

    def __init__(
        self, spec: ModelSpec, network: nn.Module, student: ModelSpec, config: TrainConfig, hardware: Hardware
    ) -> None:
        self._hardware, self._size = hardware, choose_teacher_size(config, spec)
        self._network: Any = hardware.place(network).eval().requires_grad_(False)
        classes = _matching_classes(student, spec) if config.logit_weight else []
        self.knows_classes = bool(classes)
        self._classes = torch.tensor(classes, device=hardware.device)
        ours, theirs = student.preprocessing, spec.preprocessing
        mean, std, their_mean, their_std = torch.tensor(
            [ours.mean, ours.std, theirs.mean, theirs.std], device=hardware.device
        ).view(4, 3, 1, 1)
        self._scale, self._shift = std / their_std, (mean - their_mean) / their_std

    @torch.no_grad()
    def __call__(self, images: Tensor) -> tuple[Tensor, Tensor | None]:
        """Its last map, and its logits for the student's classes. `images` are normalised for the student."""
        images = torch.addcmul(self._shift, resized(images, self._size), self._scale)
        with self._hardware.autocast():
            features = self._network.forward_features(images.contiguous(memory_format=torch.channels_last))
            logits = self._network.forward_head(features)[:, self._classes].float() if self.knows_classes else None
        return last_map(self._network, features, self._size), logits


def weights_digest(network: nn.Module) -> str:
    digest = hashlib.sha256()
    for tensor in network.state_dict().values():
        digest.update(tensor.flatten().contiguous().view(torch.uint8).numpy())
    return digest.hexdigest()
