"""A classifier's training data, batches and loss."""

from pathlib import Path
from typing import Any

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from shuffleformer.config.settings import TrainConfig
from shuffleformer.data.augmentation import BatchAugmentation, image_augmentation
from shuffleformer.data.class_folders import LAYOUT, has_splits, label_by_name, list_classes
from shuffleformer.data.images import read_image
from shuffleformer.data.splits import find_split, missing_split
from shuffleformer.errors import UserError
from shuffleformer.store.spec import ModelSpec
from shuffleformer.tasks.base import Training, TrainingData


class ClassifierTraining(Training):
    def __init__(self, config: TrainConfig, data: TrainingData, spec: ModelSpec) -> None:
        super().__init__(config, data, spec)
        sizes = (config.image_size, config.half_size())
        self._augment = {size: image_augmentation(config, size, spec.preprocessing) for size in sizes}
        self._augment_batch = BatchAugmentation(config, len(data.classes))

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
            train, val, held_out = train.split(train.labels, config.val_fraction, config.seed)
        return TrainingData(train, val, classes, np.bincount(train.labels), held_out)

    @staticmethod
    def spec_fields(config: TrainConfig, data: TrainingData) -> dict[str, Any]:
        view = (
            {"crop_mode": "center", "crop_pct": config.eval_crop}
            if config.crop
            else {"crop_mode": "squash", "crop_pct": 1}
        )
        return {"preprocessing": view | {"interpolation": "bicubic"}}

    def read(self, index: int, size: tuple[int, ...]) -> tuple[Tensor, int]:
        return self._augment[size](read_image(self.data.train.paths[index])), self.data.train.labels[index]

    def prepare(self, images: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        return self._augment_batch(self.spec.preprocessing.normalize(images), targets)

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        losses = F.cross_entropy(logits.float(), targets, reduction="none")
        if self.class_weights is not None:
            # By image: weighting the smoothed targets would pull every image towards the rare classes.
            losses = losses * (targets @ self.class_weights.to(targets.device))
        return losses.mean()
