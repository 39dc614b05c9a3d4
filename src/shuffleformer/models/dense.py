"""What the networks that answer for each place in an image share: a timm backbone, read at several strides."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import LayerNorm2d
from torch import Tensor, nn

from shuffleformer.models.factory import architecture_of, create_model, has_fixed_size
from shuffleformer.ops.dispatch import wide_conv3x3

torch.fx.wrap("wide_conv3x3")


def takes_one_size(backbone: str) -> bool:
    """Whether the backbone takes only the size that it was built for. Swin can be told to take any."""
    return has_fixed_size(backbone) and not backbone.startswith("swin")


def resize(x: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(x, like.shape[-2:], mode="bilinear", align_corners=False)


class Conv3x3(nn.Conv2d):
    """Most of a pyramid's arithmetic is in these."""

    def __init__(self, in_channels: int, out_channels: int, bias: bool) -> None:
        super().__init__(in_channels, out_channels, 3, padding=1, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        if self.training:
            return wide_conv3x3(input, self.weight, self.bias)
        return self._conv_forward(input, self.weight, self.bias)


class DenseNetwork(nn.Module):
    """For each of `strides`, it takes the backbone's last level whose stride is nearest. A subclass adds `head`."""

    def __init__(
        self, backbone: str, num_classes: int, strides: Sequence[int], always_norm: bool, backbone_args: dict[str, Any]
    ) -> None:
        super().__init__()
        architecture = architecture_of(backbone)
        self._needs_whole_patches = architecture.startswith("swin")
        if self._needs_whole_patches:
            backbone_args.setdefault("strict_img_size", False)
        self.num_classes = num_classes
        self.backbone: Any = create_model(backbone, features_only=True, **backbone_args)
        levels: Any = self.backbone.feature_info
        positions = {stride: i for i, stride in enumerate(levels.reduction())}
        self.level_strides = [min(positions, key=lambda own: max(own / stride, stride / own)) for stride in strides]
        self._positions = [positions[stride] for stride in self.level_strides]
        self._channels_come_last = getattr(self.backbone, "output_fmt", "NCHW") == "NHWC"
        self.channels: list[int] = [levels.channels()[i] for i in self._positions]
        # A ShuffleFormer's levels are its raw residual stream.
        self._is_ours = architecture.startswith("shuffleformer")
        self.norms = nn.ModuleList(
            LayerNorm2d(width, eps=1e-5) if self._is_ours or always_norm else nn.Identity() for width in self.channels
        )

    def get_classifier(self) -> nn.Module:
        return self.get_submodule("head.classifier")

    def backbone_levels(self, x: Tensor) -> list[Tensor]:
        """As (B, C, H, W), the finest first."""
        if self._needs_whole_patches:
            x = F.pad(x, (0, -x.shape[3] % 4, 0, -x.shape[2] % 4))
        features = self.backbone(x)
        return [features[i].permute(0, 3, 1, 2) if self._channels_come_last else features[i] for i in self._positions]

    def forward_features(self, x: Tensor) -> list[Tensor]:
        """The backbone's levels, after their norms."""
        levels = self.backbone_levels(x)
        return [norm(levels[i]) for i, norm in enumerate(self.norms)]
