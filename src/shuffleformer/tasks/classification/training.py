"""A classifier's batches and loss."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from shuffleformer.config.settings import TrainConfig
from shuffleformer.datasets.dataset import Dataset
from shuffleformer.datasets.targets import UNLABELLED
from shuffleformer.hardware import send
from shuffleformer.loading.tensors import normalize
from shuffleformer.store.spec import ModelSpec
from shuffleformer.store.trained import Trained
from shuffleformer.tasks.base import Training
from shuffleformer.tasks.classification.augment import BatchAugmentation, ImageAugmentation
from shuffleformer.tasks.classification.settings import ClassifierSettings
from shuffleformer.tasks.findings import Picture, embed
from shuffleformer.tasks.heads import keep_known_rows, output_layers
from shuffleformer.tasks.linear_head import EXAMPLES_SHOWN


class ClassifierTraining(Training):
    examples_shown = EXAMPLES_SHOWN
    config: ClassifierSettings

    def __init__(self, config: ClassifierSettings, data: Dataset, spec: ModelSpec) -> None:
        self._augment = ImageAugmentation(config, spec.preprocessing.mean)
        self._augment_batch = BatchAugmentation(config, len(data.classes))
        super().__init__(config, data, spec)

    @cached_property
    def read_size(self) -> tuple[int, ...]:
        """A teacher that takes larger images gets the image's own detail, and the student that crop reduced."""
        own, teachers = self.config.image_size, self.config.teacher_size or self.config.image_size
        factor = max(min(teachers[0] / own[0], teachers[1] / own[1]), 1)
        return tuple(round(side * factor) for side in own)

    def spare_detail(self) -> Callable[[tuple[int, int]], float]:
        return partial(self._augment.spare_detail, size=self.read_size)

    @staticmethod
    def adapt(start: Trained, spec: ModelSpec, config: TrainConfig) -> nn.Module:
        network: Any = spec.build(
            **start.as_pretrained(), num_classes=len(start.spec.classes), drop_path_rate=config.drop_path
        )
        if start.spec.classes != spec.classes:
            old = output_layers(network)
            network.reset_classifier(len(spec.classes))
            keep_known_rows(output_layers(network), old, spec, start.spec, config.fit_head)
        return network

    def read(self, index: int) -> tuple[np.ndarray, int]:
        label = int(self.data.train.targets.ids[index]) if index < len(self.data.train) else UNLABELLED
        return self._augment(self.images[index], self.read_size), label

    def blank_batch(self) -> tuple[Tensor, Tensor]:
        return torch.zeros(2, *self.read_size, 3, dtype=torch.uint8), torch.full((2,), UNLABELLED)

    def prepare(self, images: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        return self._augment_batch(normalize(images.permute(0, 3, 1, 2), self.spec.preprocessing), targets)

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        losses = F.cross_entropy(logits.float(), targets, reduction="none")
        if self.class_weights is not None:
            # By image: weighting the smoothed targets would pull every image towards the rare classes.
            weights = send(self.class_weights, targets.device)
            losses = losses * (targets @ weights) / targets.sum(1).clamp(min=1e-6)
        return losses.mean()

    def draw(self, file: str, image: Image.Image, target: Any) -> Picture:
        return Picture(file=file, jpegs=[embed(image)], truth=self.data.classes[target])
