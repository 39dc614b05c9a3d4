"""The token mixers of the paper's Table 3. All take and return (B, C, H, W)."""

import torch
from torch import Tensor, nn

from shuffleformer.errors import UserError, check_choice
from shuffleformer.ops import reference
from shuffleformer.ops.dispatch import pool_mix, shift_mix, shuffle_mix

torch.fx.wrap("pool_mix")
torch.fx.wrap("shift_mix")
torch.fx.wrap("shuffle_mix")


def _check_kernel_size(kernel_size: int) -> None:
    if kernel_size < 1 or kernel_size % 2 == 0:
        raise UserError(f"kernel_size must be odd and positive, such as 5 or 7, not {kernel_size}.")


class ShuffleMixing(nn.Module):
    """The paper's token mixer, as a PyTorch module. Its input and output have the shape (B, dim, H, W).

    It is a pixel shuffle by `alpha`, followed by a depthwise convolution with stride `alpha` and alpha² outputs per
    channel. It is computed as the equivalent grouped convolution, without shuffling. `weight` has the shape (dim, 1,
    kernel_size, kernel_size).

    Args:
        dim: The number of channels, a multiple of alpha².
        kernel_size: The convolution's kernel size, an odd number.
        alpha: The pixel shuffle's upscaling factor.
        dilation: The dilation, 1 or more, for backbones with a reduced output stride.
    """

    def __init__(self, dim: int, kernel_size: int = 5, alpha: int = 2, dilation: int = 1) -> None:
        super().__init__()
        _check_kernel_size(kernel_size)
        if alpha < 1 or dim % alpha**2:
            fitting = ", ".join(str(a) for a in range(1, dim + 1) if dim % a**2 == 0)
            raise UserError(f"alpha² must divide the width: with {dim} channels alpha can be {fitting}, not {alpha}.")
        if dilation < 1:
            raise UserError(f"dilation must be 1 or more, not {dilation}.")
        self.alpha = alpha
        self.dilation = dilation
        self.literal = False
        self.weight = nn.Parameter(torch.empty(dim, 1, kernel_size, kernel_size))
        self.bias = nn.Parameter(torch.empty(dim))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = 1 / self.weight.shape[-1]  # as nn.Conv2d: one over the root of the fan-in
        nn.init.uniform_(self.weight, -bound, bound)
        nn.init.uniform_(self.bias, -bound, bound)

    def forward(self, x: Tensor) -> Tensor:
        if self.literal:
            return reference.shuffle_mix(x, self.weight, self.bias, self.alpha, self.dilation)
        return shuffle_mix(x, self.weight, self.bias, self.alpha, self.dilation)

    def extra_repr(self) -> str:
        dilation = f", dilation={self.dilation}" if self.dilation > 1 else ""
        return f"{self.weight.shape[0]}, kernel_size={self.weight.shape[-1]}, alpha={self.alpha}{dilation}"


class PoolMixing(nn.Module):
    """PoolFormer's mixer: the local average, padding not counted, minus the input."""

    def __init__(self, kernel_size: int, dilation: int = 1) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.dilation = dilation
        self.literal = False

    def forward(self, x: Tensor) -> Tensor:
        if self.literal:
            return reference.pool_mix(x, self.kernel_size, self.dilation)
        return pool_mix(x, self.kernel_size, self.dilation)


class ShiftMixing(nn.Module):
    """ShiftViT's mixer: a third of the channels move by one pixel."""

    def __init__(self, dilation: int = 1) -> None:
        super().__init__()
        self.dilation = dilation

    def forward(self, x: Tensor) -> Tensor:
        return shift_mix(x, self.dilation)


def create_mixer(name: str, dim: int, kernel_size: int, alpha: int, dilation: int = 1) -> nn.Module:
    check_choice("mixer", name, ("shuffle", "dwconv", "pool", "shift"))
    _check_kernel_size(kernel_size)
    if name == "shuffle":
        return ShuffleMixing(dim, kernel_size, alpha, dilation)
    if name == "dwconv":
        return nn.Conv2d(dim, dim, kernel_size, padding=kernel_size // 2 * dilation, dilation=dilation, groups=dim)
    return PoolMixing(kernel_size, dilation) if name == "pool" else ShiftMixing(dilation)


def use_literal_form(model: nn.Module) -> nn.Module:
    """Switch every mixer in `model` to the paper's wording, in place. The weights do not change."""
    for module in model.modules():
        if isinstance(module, ShuffleMixing | PoolMixing):
            module.literal = True
    return model
