"""The operations as the paper writes them. Slow; tests and MAC counts use them."""

import torch.nn.functional as F
from torch import Tensor


def shuffle_mix(x: Tensor, weight: Tensor, bias: Tensor, alpha: int) -> Tensor:
    """Pixel shuffle, then a strided convolution with alpha² outputs per shuffled channel."""
    groups = weight.shape[0] // (alpha * alpha)
    return F.conv2d(F.pixel_shuffle(x, alpha), weight, bias, alpha, weight.shape[-1] // 2, 1, groups)


def pool_mix(x: Tensor, kernel_size: int) -> Tensor:
    # Channels-first, because this pooling has a wrong channels-last gradient on CUDA in torch 2.11.
    return F.avg_pool2d(x.contiguous(), kernel_size, 1, kernel_size // 2, count_include_pad=False) - x
