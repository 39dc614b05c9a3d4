"""A batch's loss, as one module: this is what gets compiled and spread over ranks."""

from typing import Any, Self

import numpy as np
from torch import Tensor, nn

from shuffleformer.hardware import Hardware
from shuffleformer.models.fpn import SemanticFPN
from shuffleformer.tasks.base import Training
from shuffleformer.tasks.classification.confidence import NEUTRAL, Temperature


def output_layers(network: Any) -> nn.ModuleList:
    classifier = network.get_classifier()
    return nn.ModuleList(classifier if isinstance(classifier, tuple) else [classifier])


class Objective(nn.Module):
    """`network` is what gets saved. Anything else in here only serves its training."""

    SHARED = ("task", "hardware", "teacher")  # with the moving average, which copies the rest

    head_temperature: Temperature = NEUTRAL  # from cross-validation, where the head was fitted first
    frozen_features: tuple[np.ndarray, np.ndarray] | None = None  # of the training images, and their labels

    def __init__(self, task: Training, network: nn.Module, hardware: Hardware) -> None:
        super().__init__()
        self.task, self.hardware = task, hardware
        self.network: Any = network

    @property
    def backbone(self) -> Any:
        """A segmenter's; or a whole classifier, its last layer included."""
        return self.network.backbone if isinstance(self.network, SemanticFPN) else self.network

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        config = self.task.config
        if config.freeze:
            self.backbone.eval()
        elif config.fit_head:  # which was fitted to features under these statistics
            for module in self.backbone.modules():
                if isinstance(module, nn.modules.batchnorm._BatchNorm):
                    module.eval()
        return self

    def output_layers(self) -> nn.Module:
        return output_layers(self.network)

    def forward(self, images: Tensor, targets: Tensor) -> Tensor:
        with self.hardware.autocast():
            logits = self.task.logits(self.network, images)
        return self.task.loss(logits, targets)
