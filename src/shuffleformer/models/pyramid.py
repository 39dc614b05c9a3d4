"""A narrow feature pyramid, and the segmenter and the detector on it. They cost a small part of their backbone."""

from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import LayerNorm2d
from torch import Tensor, nn

from shuffleformer.models.dense import Conv3x3, DenseNetwork, resize

# The native engine reads these from the weights. A width is a multiple of 16.
SEGMENTER_WIDTH, SEGMENTER_UNITS = 96, 1
DETECTOR_WIDTH, DETECTOR_UNITS = 64, 2
RARE = -4.0  # a new detector's logit: few places hold an object


class Unit(nn.Module):
    """Its norm keeps no statistics, so levels can share it, and a small batch does no harm."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = Conv3x3(width, width, bias=True)
        self.norm = LayerNorm2d(width, eps=1e-5)

    def forward(self, x: Tensor) -> Tensor:
        return x + F.relu(self.norm(self.conv(x)))


class Pyramid(nn.Module):
    """Each level is narrowed, gets the next coarser result added, and passes one unit."""

    def __init__(self, channels: list[int], width: int) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(nn.Conv2d(inputs, width, 1) for inputs in channels)
        self.units = nn.ModuleList(Unit(width) for _ in channels)

    def forward(self, levels: list[Tensor]) -> list[Tensor]:
        results: list[Tensor] = []
        for i in reversed(range(len(self.units))):
            x = self.laterals[i](levels[i])
            results.insert(0, self.units[i](x + resize(results[0], x) if results else x))
        return results


class PyramidHead(nn.Module):
    def __init__(self, width: int, units: int, outputs: int) -> None:
        super().__init__()
        self.units = nn.Sequential(*(Unit(width) for _ in range(units)))
        self.classifier = nn.Conv2d(width, outputs, 1)
        nn.init.normal_(self.classifier.weight, std=0.002)
        nn.init.zeros_(self.classifier.get_parameter("bias"))

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.units(x))


class PyramidSegmenter(DenseNetwork):
    """Images (B, 3, H, W) to logits (B, num_classes, H, W). It is built and used as a SemanticFPN is."""

    def __init__(self, backbone: str = "shuffleformer_tiny", num_classes: int = 150, **backbone_args: Any) -> None:
        super().__init__(backbone, num_classes, (4, 8, 16, 32), True, backbone_args)
        self.pyramid = Pyramid(self.channels, SEGMENTER_WIDTH)
        self.head = PyramidHead(SEGMENTER_WIDTH, SEGMENTER_UNITS, num_classes)

    def forward_head(self, levels: list[Tensor]) -> Tensor:
        """Logits at the finest level's stride."""
        return self.head(self.pyramid(levels)[0])

    def forward(self, x: Tensor) -> Tensor:
        return resize(self.forward_head(self.forward_features(x)), x)


class PyramidDetector(DenseNetwork):
    """Images (B, 3, H, W) to (B, num_classes + 4, places): at each place, a logit for each class, and then a box.

    The places are the cells of three grids, of 8, 16 and 32 pixels, each row by row. One head serves all three.
    """

    STRIDES = (8, 16, 32)

    def __init__(self, backbone: str = "shuffleformer_tiny", num_classes: int = 80, **backbone_args: Any) -> None:
        super().__init__(backbone, num_classes, self.STRIDES, True, backbone_args)
        self.pyramid = Pyramid(self.channels, DETECTOR_WIDTH)
        self.head = PyramidHead(DETECTOR_WIDTH, DETECTOR_UNITS, num_classes + 4)
        nn.init.constant_(self.head.classifier.get_parameter("bias")[:num_classes], RARE)

    def backbone_levels(self, x: Tensor) -> list[Tensor]:
        """Another backbone may lack these strides, as a ViT does, or lose a border to each convolution."""
        levels = super().backbone_levels(x)
        if self._is_ours and tuple(self.level_strides) == self.STRIDES:
            return levels
        sizes = ([(side + stride - 1) // stride for side in x.shape[2:]] for stride in self.STRIDES)
        return [F.interpolate(level, size, mode="bilinear") for level, size in zip(levels, sizes, strict=True)]

    def forward_head(self, levels: list[Tensor]) -> Tensor:
        return torch.cat([self.head(level).flatten(2) for level in self.pyramid(levels)], 2)

    def forward(self, x: Tensor) -> Tensor:
        return self.forward_head(self.forward_features(x))
