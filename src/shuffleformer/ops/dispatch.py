"""The forms that run. Each looks at its input's device or shape, so FX treats it as one node."""

import torch
import torch.nn.functional as F
from timm.models import register_notrace_function
from torch import Tensor

from shuffleformer.ops import winograd
from shuffleformer.ops.folding import fold_mixer_weight, fold_stem_weight, space_to_depth, widen_groups

# A group should fill one vector register.
_CPU_GROUP_WIDTH = 16 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 8


def group_width(device: torch.device) -> int:
    return 32 if device.type == "cuda" else _CPU_GROUP_WIDTH


@register_notrace_function
def shuffle_mix(x: Tensor, weight: Tensor, bias: Tensor, alpha: int) -> Tensor:
    folded = widen_groups(fold_mixer_weight(weight, alpha), group_width(x.device))
    return F.conv2d(x, folded, bias, 1, folded.shape[-1] // 2, 1, weight.shape[0] // folded.shape[1])


@register_notrace_function
def pool_mix(x: Tensor, kernel_size: int) -> Tensor:
    # A box filter, because avg_pool2d has a wrong channels-last gradient on CUDA in torch 2.11.
    channels, padding = x.shape[1], kernel_size // 2
    box = x.new_ones((channels, 1, kernel_size, kernel_size))
    inside = F.conv2d(torch.ones_like(x[:1, :1]), box[:1], None, 1, padding)
    return F.conv2d(x, box, None, 1, padding, 1, channels) / inside - x


@register_notrace_function
def shift_mix(x: Tensor) -> Tensor:
    """Four slices of C // 12 channels move one pixel left, right, up and down; the rest stay."""
    n = x.shape[1] // 12
    pixels = x.permute(0, 2, 3, 1)
    moving = F.pad(pixels[..., : 4 * n], (0, 0, 1, 1, 1, 1))
    slices = [
        moving[:, 1:-1, 2:, :n],
        moving[:, 1:-1, :-2, n : 2 * n],
        moving[:, 2:, 1:-1, 2 * n : 3 * n],
        moving[:, :-2, 1:-1, 3 * n :],
        pixels[..., 4 * n :],
    ]
    return torch.cat(slices, dim=3).permute(0, 3, 1, 2)


@register_notrace_function
def stem(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """A 7×7 convolution of stride 4 and padding 3, channels-last from here on."""
    if x.is_cuda:
        x = F.conv2d(space_to_depth(x), fold_stem_weight(weight), bias)
    else:
        x = F.conv2d(x.contiguous(memory_format=torch.channels_last), weight, bias, 4, 3)
    # A one-channel input has no layout of its own to pass on.
    return x.contiguous(memory_format=torch.channels_last)


@register_notrace_function
def wide_conv3x3(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Padding 1. Winograd's form repays its transforms only in eager fp32 on a CPU, and not on small maps."""
    eager_fp32 = x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu") and not torch.compiler.is_compiling()
    if x.is_cpu and eager_fp32 and x[:, 0].numel() >= 1024:
        return winograd.conv3x3(x, weight, bias)
    return F.conv2d(x, weight, bias, padding=1)
