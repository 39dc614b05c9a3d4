"""A classifier's training data, batches and loss."""

from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from shuffleformer.config.settings import TrainConfig
from shuffleformer.data.augmentation import BatchAugmentation, ImageAugmentation
from shuffleformer.data.class_folders import LAYOUT, has_splits, label_by_name, list_classes
from shuffleformer.data.examples import UNLABELLED
from shuffleformer.data.splits import find_split, missing_split
from shuffleformer.errors import UserError
from shuffleformer.hardware import send
from shuffleformer.store.spec import ModelSpec
from shuffleformer.tasks.base import Training, TrainingData


class ClassifierTraining(Training):
    def __init__(self, config: TrainConfig, data: TrainingData, spec: ModelSpec) -> None:
        self._augment = ImageAugmentation(config, spec.preprocessing.mean)
        self._augment_batch = BatchAugmentation(config, len(data.classes))
        super().__init__(config, data, spec)

    @cached_property
    def read_size(self) -> tuple[int, ...]:
        """A teacher that takes larger images gets the photo's own detail, and the student that crop reduced."""
        own, teachers = self.config.image_size, self.config.teacher_size or self.config.image_size
        factor = max(min(teachers[0] / own[0], teachers[1] / own[1]), 1)
        return tuple(round(side * factor) for side in own)

    def spare_detail(self) -> Callable[[tuple[int, int]], float]:
        return partial(self._augment.spare_detail, size=self.read_size)

    @staticmethod
    def read_data(root: Path, config: TrainConfig) -> TrainingData:
        train_folder, val_folder = (
            (find_split(root, "train"), find_split(root, "val")) if has_splits(root) else (root, None)
        )
        if train_folder is None:
            raise missing_split(root, "train")
        images = list_classes(train_folder)
        classes = list(images)
        if len(classes) < 2:
            raise UserError(
                f"{train_folder} has one class, '{classes[0]}', and a classifier needs two or more.\n{LAYOUT}"
            )
        if config.num_classes not in (None, len(classes)):
            raise UserError(
                f"--num-classes is {config.num_classes}, but {train_folder} has {len(classes)} class folders."
            )
        indices = {name: index for index, name in enumerate(classes)}
        train = label_by_name(train_folder, images, indices, "the training data")
        held_out: dict[str, str] = {}
        if val_folder:
            val = label_by_name(val_folder, list_classes(val_folder), indices, "the training data")
        else:
            train, val, held_out = train.split(train.labels.tolist(), config.val_fraction, config.seed)
        return TrainingData(train, val, classes, np.bincount(train.labels), held_out)

    @staticmethod
    def spec_fields(config: TrainConfig, data: TrainingData) -> dict[str, Any]:
        view = (
            {"crop_mode": "center", "crop_pct": config.eval_crop}
            if config.crop
            else {"crop_mode": "squash", "crop_pct": 1}
        )
        return {"preprocessing": view | {"interpolation": "bicubic"}}

    def read(self, index: int) -> tuple[np.ndarray, int]:
        label = int(self.data.train.labels[index]) if index < len(self.data.train) else UNLABELLED
        return self._augment(self.photos[index], self.read_size), label

    def blank_batch(self) -> tuple[Tensor, Tensor]:
        return torch.zeros(2, *self.read_size, 3, dtype=torch.uint8), torch.full((2,), UNLABELLED)

    def prepare(self, images: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        return self._augment_batch(self.spec.preprocessing.normalize(images.permute(0, 3, 1, 2)), targets)

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        losses = F.cross_entropy(logits.float(), targets, reduction="none")
        if self.class_weights is not None:
            # By image: weighting the smoothed targets would pull every image towards the rare classes.
            weights = send(self.class_weights, targets.device)
            losses = losses * (targets @ weights) / targets.sum(1).clamp(min=1e-6)
        return losses.mean()
