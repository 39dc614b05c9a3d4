"""Training on the native engine, with every matrix product in 16-bit integers: when to, and how to begin."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn

from shuffleformer.engines.native import network as native
from shuffleformer.engines.training_layers import ALIGNMENT, call, move_to_engine
from shuffleformer.errors import UserError
from shuffleformer.hardware import Hardware, has_amx
from shuffleformer.ranks import Ranks

Product = Callable[[Tensor, Tensor], Tensor]

INT16 = "int16"


def product(left: Tensor, right: Tensor) -> Tensor:
    """left @ right, without a gradient, for matrices or equal batches of them that lie by rows or by columns."""
    if right.shape[-1] % ALIGNMENT:
        return left @ right
    if left.shape[-2] % ALIGNMENT:  # by columns, the engine takes only whole vectors of rows
        left = left.contiguous()
    out = left.new_empty(*left.shape[:-1], right.shape[-1])
    for matrices in zip(left, right.mT, out, strict=True) if left.ndim == 3 else [(left, right.mT, out)]:
        call("product", *matrices)
    return out


def place_for_training(network: nn.Module, hardware: Hardware) -> nn.Module:
    """Moves it to the device. In int16, every layer that the engine can compute goes to the engine."""
    if hardware.precision == INT16:
        move_to_engine(network)
    return hardware.place(network)


def product_for(hardware: Hardware) -> Product:
    return product if hardware.precision == INT16 else torch.matmul


def choose_hardware(device: str, precision: str, ranks: Ranks) -> Hardware:
    """As `Hardware.choose`, for a training run, which may also ask for int16."""
    if precision != INT16:
        return Hardware.choose(device, precision, ranks).for_training()
    native.core()
    if device not in ("auto", "cpu"):
        raise UserError(f"--precision int16 trains on the CPU, not on {device}. Leave one of them out.")
    return replace(Hardware.choose("cpu", "fp32", ranks), precision=INT16)


def in_integers_if_faster(hardware: Hardware) -> Hardware:
    """On x86 they beat PyTorch's fp32 and its vector bf16. AMX's bf16 and Arm have not been timed against them."""
    in_vectors = hardware.device.type == "cpu" and not (hardware.precision == "bf16" and has_amx())
    is_faster = in_vectors and not native.why_missing() and native.set_for_training().startswith("avx")
    return replace(hardware, precision=INT16) if all(hardware.ranks.gather(is_faster)) else hardware
