"""A batch's loss, as one module: this is what gets compiled and spread over ranks."""

from collections.abc import Iterator
from typing import Any, Self

import torch
from torch import Tensor, nn

from shuffleformer.hardware import Hardware
from shuffleformer.tasks.base import Training
from shuffleformer.tasks.heads import output_layers
from shuffleformer.training.step.relative import size_of


class Objective(nn.Module):
    """`network` is what gets saved. Anything else in here only serves its training."""

    SHARED = ("task", "hardware", "teacher")  # with the moving average, which copies the rest
    USUAL_SIZE = 0.05  # the RMS of a trained matrix

    sizes: Tensor

    def __init__(self, task: Training, network: nn.Module, hardware: Hardware) -> None:
        super().__init__()
        self.task, self.hardware = task, hardware
        self.network: Any = network
        task.attach(network)
        if task.config.relative_lr:  # a buffer, so that a resumed run takes the steps that it began with
            self.register_buffer("sizes", torch.tensor([size_of(tensor) for tensor in self.backbone.parameters()]))

    @property
    def backbone(self) -> Any:
        """What the task's network wraps; or else the whole timm model, its last layer included."""
        return self.network.backbone if self.task.spec.is_dense else self.network

    def sized_parameters(self) -> Iterator[tuple[str, nn.Parameter]]:
        """Those that `sizes` is of."""
        return self.backbone.named_parameters()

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
