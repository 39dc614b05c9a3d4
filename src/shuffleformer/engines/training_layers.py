"""PyTorch's layers with their forward and backward passes on the native engine, under the same weights and names."""

from typing import Any

import torch
from timm.layers import GELU, DropPath, LayerNorm2d, Mlp
from torch import Tensor, nn

from shuffleformer.engines.native import network as native
from shuffleformer.models.block import Block
from shuffleformer.models.mixers import ShuffleMixing
from shuffleformer.ops.folding import fold_mixer_weight

ALIGNMENT = 16  # the kernels take widths that are multiples of this


def call(function: str, *arguments: Any) -> None:
    arrays = (value.detach().numpy() if isinstance(value, Tensor) else value for value in arguments)
    getattr(native.core(), function)(native.set_for_training(), torch.get_num_threads(), *arrays)


def _gradients(ctx: Any, x: Tensor, *shapes: tuple[int, ...]) -> list[Tensor | None]:
    """Room for the input's gradient, then for those of the weights, which the engine computes all or none of."""
    learns = any(ctx.needs_input_grad[1:])
    weights = (x.new_empty(shape) if learns else None for shape in shapes)
    return [torch.empty_like(x) if ctx.needs_input_grad[0] else None, *weights]


class _FeedForward(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, up: Tensor, up_bias: Tensor, down: Tensor, down_bias: Tensor, keep: bool
    ) -> Tensor:
        before, y = x.new_empty(len(x), len(up)) if keep else None, torch.empty_like(x)
        call("ffn_forward", x, up, down, up_bias, down_bias, before, y)
        ctx.save_for_backward(x, up, down, before)
        return y

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, y_gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, up, down, before = ctx.saved_tensors
        gradients = _gradients(ctx, x, up.shape, up.shape[:1], down.shape, down.shape[:1])
        call("ffn_backward", x, up, down, before, y_gradient.contiguous(), *gradients)
        return *gradients, None


class _Layer(torch.autograd.Function):
    """Any other layer, on a map with its channels last."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, kind: str, size: int, stride: int) -> Tensor:
        ctx.layer = kind, size, stride
        y = x.new_empty(len(x), -(-x.shape[1] // stride), -(-x.shape[2] // stride), len(bias))
        call("forward", *ctx.layer, x, weight, bias, y)
        ctx.save_for_backward(x, weight)
        return y

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, y_gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        gradients = _gradients(ctx, x, weight.shape, y_gradient.shape[-1:])
        call("backward", *ctx.layer, x, weight, y_gradient.contiguous(), *gradients)
        return *gradients, None, None, None


def _layer(kind: str, x: Tensor, weight: Tensor, bias: Tensor, size: int = 1, stride: int = 1) -> Tensor:
    y = _Layer.apply(x.permute(0, 2, 3, 1).contiguous(), weight.contiguous(), bias, kind, size, stride)
    return y.permute(0, 3, 1, 2)


def _aligned(*widths: int) -> bool:
    return all(width % ALIGNMENT == 0 for width in widths)


class NativeMlp(Mlp):
    @staticmethod
    def takes(mlp: Any) -> bool:
        if type(mlp.fc1) is not nn.Linear or type(mlp.norm) is not nn.Identity:
            return False
        hidden, width = mlp.fc1.weight.shape
        is_exact_gelu = type(mlp.act) in (GELU, nn.GELU) and getattr(mlp.act, "approximate", "none") == "none"
        has_biases = mlp.fc1.bias is not None and mlp.fc2.bias is not None
        fits = mlp.fc2.out_features == width and _aligned(hidden, width)
        return is_exact_gelu and has_biases and fits and mlp.drop1.p == mlp.drop2.p == 0

    def forward(self, x: Tensor) -> Tensor:
        tokens = x.reshape(-1, x.shape[-1]).contiguous()
        inputs = tokens, self.fc1.weight, self.fc1.bias, self.fc2.weight, self.fc2.bias
        keep = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs)
        return _FeedForward.apply(*inputs, keep).view(x.shape)


class NativeConv(nn.Conv2d):
    @staticmethod
    def takes(conv: Any) -> bool:
        size, stride = conv.kernel_size[0], conv.stride[0]
        geometry = conv.kernel_size, conv.stride, conv.padding, conv.dilation, conv.groups, conv.padding_mode
        is_plain = geometry == ((size, size), (stride, stride), (size // 2, size // 2), (1, 1), 1, "zeros")
        return is_plain and size % 2 == 1 and _aligned(conv.in_channels, conv.out_channels)

    def forward(self, input: Tensor) -> Tensor:
        weight = self.weight.permute(0, 2, 3, 1).flatten(1)
        bias = weight.new_zeros(len(weight)) if self.bias is None else self.bias
        return _layer("convolution", input, weight, bias, self.kernel_size[0], self.stride[0])


class NativeMixing(ShuffleMixing):
    @staticmethod
    def takes(mixer: ShuffleMixing) -> bool:
        is_3x3_in_cells = (mixer.alpha, mixer.dilation) == (2, 1) and mixer.weight.shape[-1] in (3, 5)
        return is_3x3_in_cells and _aligned(len(mixer.weight))

    def forward(self, x: Tensor) -> Tensor:
        if self.literal:
            return super().forward(x)
        return _layer("mixer", x, fold_mixer_weight(self.weight, 2).permute(2, 3, 1, 0), self.bias)


class NativeNorm(LayerNorm2d):
    @staticmethod
    def takes(norm: Any) -> bool:
        return norm.eps == 1e-5 and norm.bias is not None and _aligned(len(norm.bias))

    def forward(self, x: Tensor) -> Tensor:
        return _layer("norm", x, self.weight, self.bias)


class NativeBlock(Block):
    """Its FFN skips the images that drop path leaves out. The engine, unlike oneDNN, takes any batch at no cost."""

    @staticmethod
    def takes(block: Block) -> bool:
        return type(block.drop_path) is DropPath

    def feed_forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return super().feed_forward(x)
        scales = self.drop_path(x.new_ones(len(x), 1, 1, 1))
        # At least one image, since every rank needs a gradient for every weight.
        kept = scales.flatten().nonzero()[:, 0] if scales.any() else torch.arange(1)
        tokens = x.permute(0, 2, 3, 1)
        if len(kept) == len(x):
            y = self.mlp(tokens) * scales
        else:
            y = torch.zeros_like(tokens).index_copy_(0, kept, self.mlp(tokens.index_select(0, kept)) * scales[kept])
        return self.ls2(y.permute(0, 3, 1, 2))


# By exact type, which leaves out two convolutions. The FPN's Conv3x3 is faster by Winograd's method in fp32, and the
# stem's gradient would be out by 1% with the packaged weights.
ON_ENGINE: dict[type, Any] = {
    Mlp: NativeMlp,
    nn.Conv2d: NativeConv,
    ShuffleMixing: NativeMixing,
    LayerNorm2d: NativeNorm,
    Block: NativeBlock,
}


def move_to_engine(network: nn.Module) -> None:
    """Every layer that the engine can compute."""
    for module in network.modules():
        if (twin := ON_ENGINE.get(type(module))) and twin.takes(module):
            module.__class__ = twin


def plain_type(module: nn.Module) -> type:
    """What it was before `move_to_engine`."""
    return next((plain for plain, twin in ON_ENGINE.items() if type(module) is twin), type(module))
