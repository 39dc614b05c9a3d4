"""One model in one mode, ready to be timed. Every model gets the same settings in the same mode."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shuffleformer.engines.base import INTEGERS
from shuffleformer.engines.lowering import Lowered
from shuffleformer.engines.native import network as native
from shuffleformer.engines.optimizing import optimize
from shuffleformer.engines.training import INT16, choose_hardware, place_for_training
from shuffleformer.errors import UserError
from shuffleformer.hardware import DTYPES, Hardware
from shuffleformer.models.mixers import use_literal_form
from shuffleformer.ops.compiling import CompiledIfPossible

Runtime = Callable[[nn.Module, tuple[int, ...]], Callable[[], object]]  # from a network and a batch's shape to a call


@dataclass
class Contender:
    call: Callable[[], object]
    held_bytes: int | None  # weights, and the optimiser's state; None where PyTorch does not hold them
    compiler: CompiledIfPossible | None = None
    engine: native.Network | None = None


def modes(is_ours: bool, train: bool, compile: bool, on_cpu: bool, runtimes: list[str], best: bool) -> list[str]:
    """With `best`, only those that can be the model's fastest."""
    natives = [f"native-{precision}" for precision in INTEGERS if is_ours and on_cpu]
    natives = ["native"] * bool(natives) if train else natives
    optimized = ["optimized"] * (is_ours and not train)
    if best and natives and not train and not native.why_missing():
        return natives
    plain = [] if best and (compile or optimized) else ["literal"] * (is_ours and not best) + ["eager"]
    return plain + ["compiled"] * compile + optimized + (natives if is_ours else runtimes)


def _native(network: nn.Module, precision: str, shape: tuple[int, ...]) -> Contender:
    # What holds PyTorch to AVX2 holds the engine too.
    held = os.environ.get("ATEN_CPU_CAPABILITY") == "avx2" and "avx2" in native.instruction_sets()
    lowered = Lowered(network.eval(), precision, "avx2" if held else None)
    if lowered.network.precision != precision:
        raise UserError(f"With {lowered.network.instruction_set}, {precision} would be no faster than int16.")
    images = torch.randn(shape).contiguous(memory_format=torch.channels_last)
    return Contender(lambda: lowered(images), None, engine=lowered.network)


def prepare(
    network: nn.Module,
    mode: str,
    hardware: Hardware,
    shape: tuple[int, ...],
    train: bool,
    runtimes: Mapping[str, Runtime],
) -> Contender:
    """`network` is used up. Raises UserError where the mode cannot run it."""
    if mode in runtimes:
        return Contender(runtimes[mode](network, shape), None)
    if mode.startswith("native-"):
        return _native(network, mode.removeprefix("native-"), shape)
    if mode == "native":
        hardware = choose_hardware("cpu", INT16, hardware.ranks)
    network = place_for_training(use_literal_form(network) if mode == "literal" else network, hardware).train(train)
    images = torch.randn(shape, device=hardware.device).contiguous(memory_format=torch.channels_last)
    graphs = {"triton.cudagraphs": hardware.device.type == "cuda"}
    if train:
        return _training(network, hardware, images, graphs if mode == "compiled" else None)
    network, images = network.to(DTYPES[hardware.precision]), images.to(DTYPES[hardware.precision])
    held = _bytes(network)
    compiler = _compiled(network, graphs, frozen=True) if mode == "compiled" else None
    forward = compiler or (optimize(network) if mode == "optimized" else network)
    return Contender(torch.no_grad()(lambda: forward(images)), held, compiler)


def _bytes(network: nn.Module) -> int:
    return sum(tensor.nbytes for tensor in network.state_dict().values())


def _compiled(function: Callable[..., Any], options: dict[str, Any], frozen: bool = False) -> CompiledIfPossible:
    return CompiledIfPossible(function, frozen=frozen, dynamic=False, options=options)


def _training(network: nn.Module, hardware: Hardware, images: Tensor, options: dict[str, Any] | None) -> Contender:
    # A rate of zero keeps the weights as they began, and costs the same.
    optimizer = torch.optim.AdamW(network.parameters(), lr=0, fused=True)
    compiler = None if options is None else _compiled(network, options)

    def step() -> None:
        with hardware.autocast():
            logits = (compiler or network)(images)
        F.cross_entropy(logits.float(), torch.zeros_like(logits[:, 0], dtype=torch.long)).backward()
        optimizer.step()
        optimizer.zero_grad()

    return Contender(step, 3 * _bytes(network), compiler)
