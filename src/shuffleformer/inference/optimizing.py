"""optimize(): the fastest form of a network for its device and number type."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from shuffleformer.console import say
from shuffleformer.hardware import untried_gpu_paths
from shuffleformer.inference.fast import onednn
from shuffleformer.inference.fast.folded import folded_copy, is_standard, replace_modules
from shuffleformer.inference.fast.graphs import Graphed
from shuffleformer.models.backbone import Stage
from shuffleformer.models.fpn import Conv3x3
from shuffleformer.ops.compiling import CompiledIfPossible
from shuffleformer.ops.dispatch import group_width


class Optimized(nn.Module):
    """For inference only, and tied to the device and type that it was made for."""

    def __init__(self, network: nn.Module, call: Callable[[Tensor], Any], dtype: torch.dtype) -> None:
        super().__init__()
        self.network, self._dtype = network, dtype
        self._call = partial(call)  # or a module would be registered twice
        self.eval()

    def train(self, mode: bool = True) -> "Optimized":
        if mode:
            raise RuntimeError("An optimised model is for inference only. Train the original, and optimise it again.")
        return super().train(False)

    def forward(self, x: Tensor) -> Any:
        with torch.no_grad(), torch.autocast(x.device.type, enabled=False):
            return self._call(x.to(self._dtype).contiguous(memory_format=torch.channels_last))


def optimize(model: nn.Module, *, compile: bool = False) -> nn.Module:
    """A new module that computes what `model` does in evaluation mode, for any batch and image size.

    Put the model on its device and into its type first. With `compile`, torch.compile does the fusing instead,
    which takes a minute at the first call and again at the second shape.
    """
    if isinstance(model, Optimized):
        return model
    weight = next(model.parameters())
    return optimize_as(model, weight.dtype, compile)


def optimize_as(model: nn.Module, dtype: torch.dtype, compile: bool = False) -> Optimized:
    device = next(model.parameters()).device
    network = folded_copy(model, group_width(device)).to(dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
    fast_gpu = device.type == "cuda" and untried_gpu_paths()
    call: Callable[[Tensor], Any] = network
    if compile:
        call = CompiledIfPossible(network, frozen=True)
    elif device.type == "cpu" and onednn.supports(dtype):
        call = network = replace_modules(network, _for_onednn)
    elif fast_gpu and dtype.itemsize == 2:  # fp32 has no tensor cores to gain from
        call = network = with_kernels(network)
    return Optimized(network, Graphed(call) if fast_gpu else call, dtype)


def _for_onednn(module: Any) -> nn.Module | None:
    if isinstance(module, Stage) and is_standard(module):
        return onednn.PackedStage(module)
    return onednn.PackedConvolution(module) if isinstance(module, Conv3x3) else None


def with_kernels(network: nn.Module) -> nn.Module:
    try:
        from shuffleformer.inference.fast import fused
    except ImportError as error:
        say(f"Running without the Triton kernels: {error}.")
        return network
    trouble: list[Exception] = []
    for stage in [module for module in network.modules() if isinstance(module, Stage)]:
        if is_standard(stage) and fused.fits(stage.blocks):
            stage.blocks = fused.FusedBlocks(stage.blocks, trouble)  # type: ignore[assignment]
    return network
