"""Blocks for the CPU: oneDNN's packed weights, with GELU and the residual fused into the FFN's products."""

from collections.abc import Callable
from math import prod
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_ops = torch.ops.mkldnn
# Work goes in parts of this many hidden values, which stay in the cache and are too small to cost fresh pages.
HIDDEN_VALUES = 2**21
PACKED_SHAPES = 2  # the parts of a batch have at most two sizes


def supports(dtype: torch.dtype) -> bool:
    return torch.backends.mkldnn.is_available() and (
        dtype == torch.float32 or (dtype == torch.bfloat16 and _ops._is_mkldnn_bf16_supported())
    )


def _in_parts(function: Callable[[Tensor], Tensor], x: Tensor, most: int) -> Tensor:
    return function(x) if len(x) <= most else torch.cat([function(part) for part in x.tensor_split(-(-len(x) // most))])


class PackedConvolution(nn.Module):
    def __init__(self, layer: Any) -> None:
        super().__init__()
        self._geometry = (layer.padding, layer.stride, layer.dilation, layer.groups)
        self._weight, self._bias = layer.weight.data, layer.bias
        self._packed: dict[torch.Size, Tensor] = {}

    def _packed_for(self, shape: torch.Size) -> Tensor:
        """The best layout depends on the input, and oneDNN converts between two packed ones very slowly."""
        if (packed := self._packed.get(shape)) is None:
            packed = _ops._reorder_convolution_weight(self._weight, *self._geometry, shape)
            self._packed = dict([*self._packed.items(), (shape, packed)][-PACKED_SHAPES:])
        return packed

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        layer = (self._packed_for(x.shape), self._bias, *self._geometry)
        if residual is None:
            return _ops._convolution_pointwise(x, *layer, "none", [], "")
        return _ops._convolution_pointwise.binary(x, residual, *layer, "add", None, None, [], None)


class PackedBlock(nn.Module):
    def __init__(self, block: Any) -> None:
        super().__init__()
        self.norm, self.mixer = block.norm1, PackedConvolution(block.mixer)
        self._rows = max(HIDDEN_VALUES // block.mlp.fc1.out_features, 1)
        self._widen, self._narrow = (
            (_ops._reorder_linear_weight(layer.weight, self._rows), layer.bias)
            for layer in (block.mlp.fc1, block.mlp.fc2)
        )

    def _feed_forward(self, x: Tensor) -> Tensor:
        hidden = _ops._linear_pointwise(
            F.layer_norm(x, x.shape[1:], eps=self.norm.eps), *self._widen, "gelu", [], "none"
        )
        return _ops._linear_pointwise.binary(hidden, x, *self._narrow, "add")

    def forward(self, x: Tensor) -> Tensor:
        pixels = self.mixer(self.norm(x), x).permute(0, 2, 3, 1)
        return _in_parts(self._feed_forward, pixels.flatten(0, 2), self._rows).view(pixels.shape).permute(0, 3, 1, 2)


class PackedStage(nn.Module):
    """A few images at a time go through all of its blocks."""

    def __init__(self, stage: Any) -> None:
        super().__init__()
        self.layers = nn.Sequential(PackedConvolution(stage.embed), *map(PackedBlock, stage.blocks))
        self._pixels = HIDDEN_VALUES * prod(stage.embed.stride) // stage.blocks[0].mlp.fc1.out_features

    def forward(self, x: Tensor) -> Tensor:
        return _in_parts(self.layers, x, max(self._pixels // prod(x.shape[2:]), 1))
