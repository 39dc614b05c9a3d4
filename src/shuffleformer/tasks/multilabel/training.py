"""A multi-label classifier's batches and loss: a yes or no for each class."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from shuffleformer.hardware import send
from shuffleformer.loading.tensors import normalize
from shuffleformer.tasks.classification.augment import BatchAugmentation
from shuffleformer.tasks.classification.training import ClassifierTraining
from shuffleformer.tasks.findings import Picture, embed


class MultiLabelTraining(ClassifierTraining):
    """A target has 0 or 1 for each class, and last a 1 if the image is labelled at all."""

    def read(self, index: int) -> tuple[np.ndarray, Any]:
        target = np.zeros(len(self.data.classes) + 1, np.float32)
        if index < len(self.data.train):
            target[self.data.train.targets[index]] = target[-1] = 1
        return self._augment(self.images[index], self.read_size), target

    def blank_batch(self) -> tuple[Tensor, Tensor]:
        return super().blank_batch()[0], torch.zeros(2, len(self.data.classes) + 1)

    def prepare(self, images: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        # With each image as a class of its own, mixing says how much of which went into each.
        mix = BatchAugmentation(self.config.model_copy(update={"smoothing": 0}), len(images))
        images = normalize(images.permute(0, 3, 1, 2), self.spec.preprocessing)
        images, shares = mix(images, torch.arange(len(images), device=images.device))
        return images, shares @ targets

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        labelled = targets[:, -1:]
        wanted = targets[:, :-1] / labelled.clamp(min=1e-6)
        wanted = wanted + self.config.smoothing * (0.5 - wanted)
        weights = None if self.class_weights is None else send(self.class_weights, targets.device)
        losses = F.binary_cross_entropy_with_logits(logits.float(), wanted, reduction="none", pos_weight=weights)
        return (losses * labelled).sum(1).mean()

    def log_probabilities(self, logits: Tensor) -> Tensor:
        return F.logsigmoid(torch.cat([logits, -logits], 1))  # each class is a choice of its own

    def draw(self, file: str, image: Image.Image, target: Any) -> Picture:
        names = (self.data.classes[i] for i in np.flatnonzero(target[:-1]))
        return Picture(file=file, jpegs=[embed(image)], truth=", ".join(names))
