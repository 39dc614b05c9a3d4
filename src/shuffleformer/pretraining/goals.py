"""What the student's stream should be in one stage: the donor's, standardised, in an order that suits our mixer."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import torch
from torch import Tensor

from shuffleformer.teachers.donors.base import DonorBlock


def tokens(x: Tensor) -> Tensor:
    return x.movedim(1, -1).flatten(0, 2)


def spread(x: Tensor) -> Tensor:
    """The mean variance of a map's channels."""
    return tokens(x).float().var(0).mean()


@dataclass(frozen=True)
class Goal:
    """Unstandardised, a few large channels would decide every fit."""

    mean: Tensor  # (C,), over all of the stage's blocks
    scale: Tensor
    order: Tensor  # the donor's channel for each of ours
    shares: list[float]  # of the stream's variance, that each of the donor's blocks adds

    @classmethod
    def of(cls, blocks: list[DonorBlock], stream: Tensor, may_reorder: bool) -> Self:
        """`stream` is a sample of the first block's input."""
        maps = [stream]
        for block in blocks:
            maps.append(block(maps[-1]))
        every = torch.cat([tokens(x).float() for x in maps])
        scale = 1 / every.std(0).clamp(min=1e-6)
        scaled = [x * scale[:, None, None] for x in maps]
        shares = [(spread(after - before) / spread(after)).item() for before, after in pairwise(scaled)]
        order = torch.arange(len(scale), device=scale.device)
        if may_reorder and blocks[0].kernels is not None:
            order = order_channels(torch.stack(list(map(_tap_importance, blocks, maps, shares))).sum(0))
        return cls(every.mean(0), scale, order, shares)

    def __call__(self, stream: Tensor) -> Tensor:
        return ((stream.movedim(1, -1) - self.mean) * self.scale)[..., self.order].movedim(-1, 1)


def _tap_importance(block: DonorBlock, stream: Tensor, share: float) -> Tensor:
    """(C, 3, 3): what each of the middle taps brings into the FFN. They hold most of a trained kernel."""
    assert block.kernels is not None
    middle = block.kernels.shape[1] // 2
    taps = block.kernels[:, middle - 1 : middle + 2, middle - 1 : middle + 2]
    energy = (taps * (tokens(stream).std(0) * block.mlp.fc1.weight.norm(dim=0))[:, None, None]).square()
    return share * energy / energy.sum()


def order_channels(importance: Tensor) -> Tensor:
    """Our mixer sees the first of every four channels at all 3×3 neighbours, the second not to the right, the third
    not below, and the fourth at neither. So each place gets the channels that lose least there.
    """
    right, below = importance[:, :, 2].sum(1), importance[:, 2].sum(1)
    fourth, rest = (right + below - importance[:, 2, 2]).argsort().tensor_split([len(right) // 4])
    first, rest = rest[right.minimum(below)[rest].argsort(descending=True)].tensor_split([len(right) // 4])
    second, third = rest[(right - below)[rest].argsort()].chunk(2)
    return torch.stack([first, second, third, fourth], 1).flatten()
