"""A 3×3 convolution as Winograd's F(4×4, 3×3) (Lavin and Gray 2016): a quarter of the multiplications.

For fp32 on a CPU, where PyTorch has only the direct form and wide convolutions are bound by arithmetic.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

# Interpolation at 0, ±1, ±2 and infinity, along one axis.
_INPUT = (
    (4, 0, -5, 0, 1, 0),
    (0, -4, -4, 1, 1, 0),
    (0, 4, -4, -1, 1, 0),
    (0, -2, -1, 2, 1, 0),
    (0, 2, -1, -2, 1, 0),
    (0, 4, 0, -5, 0, 1),
)
_KERNEL = (
    (1 / 4, 0, 0),
    (-1 / 6, -1 / 6, -1 / 6),
    (-1 / 6, 1 / 6, -1 / 6),
    (1 / 24, 1 / 12, 1 / 6),
    (1 / 24, -1 / 12, 1 / 6),
    (0, 0, 1),
)
_OUTPUT = ((1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 1))


def _both_axes(rows: tuple[tuple[float, ...], ...], like: Tensor) -> Tensor:
    matrix = like.new_tensor(rows)
    return torch.kron(matrix, matrix)


class _Tiles(torch.autograd.Function):
    """(B, 4m + 2, 4n + 2, C) -> its overlapping tiles, (6, 6, B, m, n, C). Unfold's own gradient is slow."""

    @staticmethod
    def forward(ctx: Any, pixels: Tensor) -> Tensor:
        ctx.shape = pixels.shape
        return pixels.unfold(1, 6, 4).unfold(2, 6, 4).permute(4, 5, 0, 1, 2, 3).contiguous()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        (tiles,) = gradients
        pixels = tiles.new_zeros(ctx.shape)
        for i in range(6):
            for j in range(6):
                pixels[:, i::4, j::4][:, : tiles.shape[3], : tiles.shape[4]].add_(tiles[i, j])
        return pixels


def conv3x3(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Equals `F.conv2d(x, weight, bias, padding=1)`, to about 1e-5 in fp32."""
    batch, channels, height, width = x.shape
    tiles = _Tiles.apply(F.pad(x.permute(0, 2, 3, 1), (0, 0, 1, 1 + -width % 4, 1, 1 + -height % 4)))
    rows, columns = tiles.shape[3:5]
    inputs = (_both_axes(_INPUT, x) @ tiles.view(36, -1)).view(36, -1, channels)
    kernels = (_both_axes(_KERNEL, x) @ weight.permute(2, 3, 0, 1).reshape(9, -1)).view(36, -1, channels)
    outputs = _both_axes(_OUTPUT, x) @ (inputs @ kernels.mT).view(36, -1)
    pixels = outputs.view(4, 4, batch, rows, columns, -1).permute(2, 3, 0, 4, 1, 5).flatten(3, 4).flatten(1, 2)
    pixels = pixels[:, :height, :width]
    return (pixels if bias is None else pixels + bias).permute(0, 3, 1, 2)
