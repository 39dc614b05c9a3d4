"""Blocks for the CPU: oneDNN's packed weights, with GELU and both residuals fused into the products."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_ops = torch.ops.mkldnn
# The FFN takes this many hidden values at a time, so that they stay in the cache between its two products.
HIDDEN_VALUES = 2**21


def supports(dtype: torch.dtype) -> bool:
    return torch.backends.mkldnn.is_available() and (
        dtype == torch.float32 or (dtype == torch.bfloat16 and _ops._is_mkldnn_bf16_supported())
    )


class PackedConvolution(nn.Module):
    def __init__(self, layer: Any) -> None:
        super().__init__()
        self._geometry = (layer.padding, layer.stride, layer.dilation, layer.groups)
        # Without some input size, the weights are packed for channels-first input and packed again at every call.
        typical = [1, layer.in_channels, 28, 28]
        self._weights = (_ops._reorder_convolution_weight(layer.weight, *self._geometry, typical), layer.bias)

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        if residual is None:
            return _ops._convolution_pointwise(x, *self._weights, *self._geometry, "none", [], "")
        return _ops._convolution_pointwise.binary(
            x, residual, *self._weights, *self._geometry, "add", None, None, [], None
        )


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
        rows = pixels.flatten(0, 2)
        parts = [self._feed_forward(part) for part in rows.tensor_split(len(rows) // self._rows + 1)]
        return (torch.cat(parts) if len(parts) > 1 else parts[0]).view(pixels.shape).permute(0, 3, 1, 2)
