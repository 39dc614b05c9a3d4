"""optimize(): the fastest form of a network for its device and number type."""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from shuffleformer.console import say
from shuffleformer.engines.base import INTEGERS
from shuffleformer.engines.cuda.graphs import Graphed
from shuffleformer.engines.folding import folded_copy, is_standard
from shuffleformer.engines.lowering import Lowered
from shuffleformer.errors import UserError, check_choice
from shuffleformer.hardware import untried_gpu_paths
from shuffleformer.models.backbone import Stage
from shuffleformer.ops.compiling import CompiledIfPossible
from shuffleformer.ops.dispatch import group_width


class Optimized(nn.Module):
    """For inference only. `network` holds the folded weights; the faster form is made from it, and made anew after
    it is copied, moved, cast or loaded into."""

    def __init__(self, network: nn.Module, compile: bool) -> None:
        super().__init__()
        self.network, self._compile = network, compile
        self.eval()

    @cached_property
    def _call(self) -> Callable[[Tensor], Any]:
        weight = next(self.parameters())
        fast_gpu = weight.is_cuda and untried_gpu_paths()
        # The layers are replaced in a copy that shares the weights.
        network = copy.deepcopy(self.network, {id(tensor): tensor for tensor in (*self.parameters(), *self.buffers())})
        call: Callable[[Tensor], Any] = network
        if self._compile:
            call = CompiledIfPossible(network, frozen=True)
        elif fast_gpu and weight.dtype.itemsize == 2:  # fp32 has no tensor cores to gain from
            call = with_kernels(network)
        return Graphed(call) if fast_gpu else call

    def _apply(self, *arguments: Any, **options: Any) -> Any:
        vars(self).pop("_call", None)
        return super()._apply(*arguments, **options)

    def _load_from_state_dict(self, *arguments: Any, **options: Any) -> None:
        vars(self).pop("_call", None)
        super()._load_from_state_dict(*arguments, **options)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_call"}

    def train(self, mode: bool = True) -> "Optimized":
        if mode:
            raise RuntimeError("An optimised model is for inference only. Train the original, and optimise it again.")
        return super().train(False)

    def forward(self, x: Tensor) -> Any:
        with torch.no_grad(), torch.autocast(x.device.type, enabled=False):
            return self._call(x.to(next(self.parameters()).dtype).contiguous(memory_format=torch.channels_last))


class OptimizedToIntegers(Optimized):
    """`network` holds the original weights, from which the native engine makes its own."""

    def __init__(self, network: nn.Module, precision: str) -> None:
        super().__init__(network, compile=False)
        self.precision = precision
        vars(self)["_call"] = Lowered(network, precision)  # now, so that a refusal comes from optimize()

    @cached_property
    def _call(self) -> Callable[[Tensor], Any]:
        return Lowered(self.network, self.precision)

    def extra_repr(self) -> str:
        return f"precision={self.precision}"

    def forward(self, x: Tensor) -> Any:
        return self._call(x)


def optimize(model: nn.Module, *, compile: bool = False, precision: str | None = None) -> nn.Module:
    """Make a faster copy of a PyTorch model, for inference only. The original is not changed.

    Move the model to its device and dtype first. By default the copy runs in PyTorch, with constant factors and norms
    folded into the neighbouring layers.

    Args:
        model: A ShuffleFormer classifier, feature backbone or segmenter.
        compile: Also apply torch.compile. That takes about a minute at the first call, and again at the second input
            shape. It cannot be combined with `precision`.
        precision: `"int16"` or `"int8"` runs the model on the native CPU engine.

    Returns:
        A module that computes what `model` does in evaluation mode, up to rounding, at any batch and image size.

    Raises:
        UserError: If the native engine cannot run the model, such as an ablation variant or a model with hooks.
    """
    if precision is None:
        return model if isinstance(model, Optimized) else optimize_as(model, next(model.parameters()).dtype, compile)
    check_choice("precision", precision, INTEGERS)
    if compile:
        raise UserError(f"{precision} runs on the native engine, which cannot use torch.compile. Leave one out.")
    if isinstance(model, OptimizedToIntegers):
        model = model.network
    elif isinstance(model, Optimized):
        raise UserError(
            f"This model is optimised already, and its layers are folded. Give the original for {precision}."
        )
    network = copy.deepcopy(model).requires_grad_(False)
    network.zero_grad()
    return OptimizedToIntegers(network, precision)


def optimize_as(model: nn.Module, dtype: torch.dtype, compile: bool = False) -> Optimized:
    device = next(model.parameters()).device
    network = folded_copy(model, group_width(device)).to(dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return Optimized(network, compile)


def with_kernels(network: nn.Module) -> nn.Module:
    try:
        from shuffleformer.engines.cuda import blocks
    except ImportError as error:
        say(f"Running without the Triton kernels: {error}.")
        return network
    trouble: list[Exception] = []
    for stage in [module for module in network.modules() if isinstance(module, Stage)]:
        if is_standard(stage) and blocks.fits(stage.blocks):
            stage.blocks = blocks.FusedBlocks(stage.blocks, trouble)  # type: ignore[assignment]
    return network
