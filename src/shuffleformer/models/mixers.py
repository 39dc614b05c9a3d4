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
    """Pixel shuffle by `alpha`, then a depthwise convolution of stride `alpha` with alpha² outputs per channel.

    It runs as the equal grouped convolution on the unshuffled map. `weight` is (dim, 1, k, k) either way.
    """

    def __init__(self, dim: int, kernel_size: int = 5, alpha: int = 2) -> None:
        super().__init__()
        _check_kernel_size(kernel_size)
        if alpha < 1 or dim % alpha**2:
            fitting = ", ".join(str(a) for a in range(1, dim + 1) if dim % a**2 == 0)
            raise UserError(f"alpha² must divide the width: with {dim} channels alpha can be {fitting}, not {alpha}.")
        self.alpha = alpha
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
            return reference.shuffle_mix(x, self.weight, self.bias, self.alpha)
        return shuffle_mix(x, self.weight, self.bias, self.alpha)

    def extra_repr(self) -> str:
        return f"{self.weight.shape[0]}, kernel_size={self.weight.shape[-1]}, alpha={self.alpha}"


class PoolMixing(nn.Module):
    """PoolFormer's mixer: the local average, padding not counted, minus the input."""

    def __init__(self, kernel_size: int) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.literal = False

    def forward(self, x: Tensor) -> Tensor:
        if self.literal:
            return reference.pool_mix(x, self.kernel_size)
        return pool_mix(x, self.kernel_size)


class ShiftMixing(nn.Module):
    """ShiftViT's mixer: a third of the channels move by one pixel."""

    def forward(self, x: Tensor) -> Tensor:
        return shift_mix(x)


def create_mixer(name: str, dim: int, kernel_size: int, alpha: int) -> nn.Module:
    check_choice("mixer", name, ("shuffle", "dwconv", "pool", "shift"))
    _check_kernel_size(kernel_size)
    if name == "shuffle":
        return ShuffleMixing(dim, kernel_size, alpha)
    if name == "dwconv":
        return nn.Conv2d(dim, dim, kernel_size, padding=kernel_size // 2, groups=dim)
    return PoolMixing(kernel_size) if name == "pool" else ShiftMixing()


def use_literal_form(model: nn.Module) -> nn.Module:
    """Switch every mixer in `model` to the paper's wording, in place. The weights do not change."""
    for module in model.modules():
        if isinstance(module, ShuffleMixing | PoolMixing):
            module.literal = True
    return model
