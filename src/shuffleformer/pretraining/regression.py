"""Ridge regression on rows that arrive in pieces."""

from typing import Any

import torch
from torch import Tensor

from shuffleformer.engines.training import Product


class Regression:
    """Sums over (..., rows, features) inputs and targets. Leading dimensions are separate problems.

    Products are taken in the precision of the autocast in force, and summed in fp32.
    """

    def __init__(self, product: Product = torch.matmul) -> None:
        self.rows, self._product = 0.0, product
        self._sums: list[Tensor] = []
        self._origins: list[Tensor] = []

    def add(self, inputs: Tensor, targets: Tensor, keep: float = 1) -> None:
        """The earlier rows count `keep` times as much as they did."""
        if not self._origins:  # near the means, or these would take up most of bf16's few digits
            self._origins = [part.mean(-2, keepdim=True) for part in (inputs, targets)]
        x, y = inputs - self._origins[0], targets - self._origins[1]
        new = [self._product(x.mT, part) for part in (x, y)]
        new += [part.sum(-2, keepdim=True, dtype=torch.float32) for part in (x, y)]
        if not self._sums:
            self._sums = [torch.zeros_like(part, dtype=torch.float32) for part in new]
        for total, part in zip(self._sums, new, strict=True):
            (total if keep == 1 else total.mul_(keep)).add_(part)
        self.rows = keep * self.rows + x.shape[-2]

    def solve(self, ridge: float, prior: Tensor | None = None, growth: float = 0) -> tuple[Tensor, Tensor]:
        """A linear layer's weight and bias. The weight is drawn to `prior`, by `ridge` times the mean variance.

        `growth` times the number of inputs for each row is added to `ridge`.
        """
        gram, moment, x_sum, y_sum = self._sums
        ridge += growth * gram.shape[-1] / self.rows
        with torch.autocast(gram.device.type, enabled=False):
            x_mean, y_mean = x_sum / self.rows, y_sum / self.rows
            gram, moment = gram - x_sum.mT @ x_mean, moment - x_sum.mT @ y_mean
            variances = gram.diagonal(0, -2, -1)
            penalty = ridge * variances.mean(-1, keepdim=True) + 1e-12
            variances += penalty
            if prior is not None:
                moment += penalty[..., None] * prior.mT
            weight = torch.linalg.solve(gram, moment)
            bias = y_mean + self._origins[1] - (x_mean + self._origins[0]) @ weight
        return weight.mT, bias.squeeze(-2)


def assign(layer: Any, weight: Tensor, bias: Tensor) -> None:
    layer.weight.copy_(weight.reshape(layer.weight.shape))
    layer.bias.copy_(bias.flatten())
