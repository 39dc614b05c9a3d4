"""Semantic FPN (Kirillov et al. 2019), the segmenter of the paper's second experiment."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from shuffleformer.errors import UserError
from shuffleformer.models.dense import Conv3x3, DenseNetwork, resize

STRIDES = (4, 8, 16, 32)
NECK_WIDTH, HEAD_WIDTH = 256, 128


class Neck(nn.Module):
    """The feature pyramid: each level gets the sum of itself and all coarser ones."""

    def __init__(self, channels: list[int]) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(nn.Conv2d(width, NECK_WIDTH, 1) for width in channels)
        self.outputs = nn.ModuleList(Conv3x3(NECK_WIDTH, NECK_WIDTH, bias=True) for _ in channels)
        for module in self.modules():
            if isinstance(module, nn.Conv2d) and module.bias is not None:
                nn.init.xavier_uniform_(module.weight)
                nn.init.zeros_(module.bias)

    def forward(self, levels: list[Tensor]) -> list[Tensor]:
        sums = [lateral(levels[i]) for i, lateral in enumerate(self.laterals)]
        for i in range(len(sums) - 2, -1, -1):
            sums[i] = sums[i] + F.interpolate(sums[i + 1], sums[i].shape[-2:], mode="nearest")
        return [output(sums[i]) for i, output in enumerate(self.outputs)]


def _branch(doublings: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for unit in range(max(doublings, 1)):
        convolution = Conv3x3(HEAD_WIDTH if unit else NECK_WIDTH, HEAD_WIDTH, bias=False)
        layers += [convolution, nn.BatchNorm2d(HEAD_WIDTH), nn.ReLU(inplace=True)]
        if doublings:
            layers.append(nn.Upsample(scale_factor=2, mode="bilinear", align_corners=False))
    return nn.Sequential(*layers)


class Head(nn.Module):
    """Brings every level to stride 4, sums them and classifies each position."""

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(_branch(doublings) for doublings in range(len(STRIDES)))
        self.dropout = nn.Dropout2d(0.1)
        self.classifier = nn.Conv2d(HEAD_WIDTH, num_classes, 1)
        nn.init.normal_(self.classifier.weight, std=0.01)
        nn.init.zeros_(self.classifier.get_parameter("bias"))

    def forward(self, levels: list[Tensor]) -> Tensor:
        levels = [branch(levels[i]) for i, branch in enumerate(self.branches)]
        total = levels[0]
        for level in levels[1:]:
            total = total + resize(level, total)
        return self.classifier(self.dropout(total))


class SemanticFPN(DenseNetwork):
    """The Semantic FPN segmenter (Kirillov et al. 2019), as a PyTorch module.

    It maps images of the shape (B, 3, H, W) to logits of the shape (B, num_classes, H, W).

    Args:
        backbone: The name of a timm model that has feature maps at strides 4, 8, 16 and 32.
        num_classes: The number of classes.
        **backbone_args: Passed to `timm.create_model`, as in `pretrained=True` or `mixer="pool"`.
    """

    def __init__(self, backbone: str = "shuffleformer_tiny", num_classes: int = 150, **backbone_args: Any) -> None:
        super().__init__(backbone, num_classes, STRIDES, False, backbone_args)
        if tuple(self.level_strides) != STRIDES:
            raise UserError(
                f"Semantic FPN needs strides 4, 8, 16 and 32, but {backbone} has {sorted(set(self.level_strides))}. "
                "Choose a hierarchical backbone, such as shuffleformer_tiny or resnet50."
            )
        self.neck = Neck(self.channels)
        self.head = Head(num_classes)

    def forward_head(self, levels: list[Tensor]) -> Tensor:
        """Logits at stride 4."""
        return self.head(self.neck(levels))

    def forward(self, x: Tensor) -> Tensor:
        return resize(self.forward_head(self.forward_features(x)), x)
