"""Which device and number format to compute in."""

import os
import re
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor, nn

from shuffleformer.console import say
from shuffleformer.errors import UserError, check_choice
from shuffleformer.machine import default_workers, is_intel, usable_cores
from shuffleformer.ranks import ALONE, Ranks

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def has_native_bf16(device: torch.device) -> bool:
    """Emulated bf16 is tens of times slower than fp32, so only real support counts."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0) or torch.version.hip is not None
    # The first asks the processor; the second obeys ONEDNN_MAX_CPU_ISA.
    return (
        device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


def has_amx() -> bool:
    return torch.cpu._is_amx_tile_supported()


def untried_gpu_paths() -> bool:
    """Whether the user asked for the Triton kernels, CUDA graphs and compiled training. None has run on a GPU."""
    return os.environ.get("SHUFFLEFORMER_FAST_GPU") == "1"


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """Without waiting, on CUDA. MPS would read the source after it has been freed."""
    return tensor.to(device, non_blocking=device.type == "cuda")


def _fastest_precision(device: torch.device) -> str:
    if device.type == "cuda":
        return "bf16" if has_native_bf16(device) else "fp16"
    # Intel's bf16 instructions are slower than its fp32 ones, unless it has AMX. AMD's are faster.
    return "bf16" if has_native_bf16(device) and (has_amx() or not is_intel()) else "fp32"


def _why_unusable(gpu: str) -> str | None:
    """A wheel runs on the cards that it was compiled for, their later minor versions, and any after its PTX."""
    builds = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    if not builds or torch.version.hip:
        return None
    card = torch.cuda.get_device_capability(gpu)
    if any(
        (int(big), int(small)) <= card and (kind == "compute" or int(big) == card[0]) for kind, big, small in builds
    ):
        return None
    return f"This PyTorch has no kernels for the {torch.cuda.get_device_name(gpu)} (sm_{card[0]}{card[1]})."


def _choose_device(name: str, ranks: Ranks) -> torch.device:
    gpus = [f"cuda:{i}" for i in range(torch.cuda.device_count())] if torch.cuda.is_available() else []
    others = ["mps", "cpu"] if torch.backends.mps.is_available() and ranks.size == 1 else ["cpu"]
    # Some launchers give only the local rank, and some of those show each process one card.
    by_rank = ranks.local_size > 1 or (ranks.local_rank and len(gpus) > 1 and name in ("auto", "cuda"))
    if by_rank and gpus and name != "cpu":
        needed = max(ranks.local_size, ranks.local_rank + 1)
        if name not in ("auto", "cuda") or needed > len(gpus):
            raise UserError(
                f"Each of the {needed} processes needs a GPU of its own, and there are {len(gpus)}. "
                "Leave --device out, and start one process per GPU."
            )
        candidates = [gpus[ranks.local_rank]]
    elif name == "auto":
        candidates = gpus + others if ranks.size == 1 else (gpus + others)[:1]  # all ranks need one kind of device
    elif not (candidates := [device for device in gpus + others if device in (name, f"{name}:0")]):
        raise UserError(f"There is no device '{name}' on this machine. Choose from: auto, {', '.join(gpus + others)}.")
    for device in candidates:
        if device in others or not (reason := _why_unusable(device)):
            return torch.device(device)
        if device != candidates[-1]:
            say(f"{reason} It is left unused; a build for an older CUDA may have them.")
    raise UserError(
        f"{reason}\nInstall a build that has them, most likely one for an older CUDA, or give --device cpu."
    )


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str
    ranks: Ranks = ALONE

    @classmethod
    def choose(cls, device: str = "auto", precision: str = "auto", ranks: Ranks = ALONE) -> Self:
        check_choice("precision", precision, ("auto", *DTYPES))
        chosen = _choose_device(str(device), ranks)
        if torch.get_num_threads() > usable_cores() and "OMP_NUM_THREADS" not in os.environ:
            torch.set_num_threads(usable_cores())  # torch counts the host's cores, whatever a container's quota
        return cls(chosen, _fastest_precision(chosen) if precision == "auto" else precision, ranks)

    def resuming(self, began_in: str) -> Self:
        """For --precision auto: what the run began in, if this device has it."""
        native = {"fp32": True, "bf16": has_native_bf16(self.device), "fp16": self.device.type == "cuda"}
        if native.get(began_in):
            return replace(self, precision=began_in)
        say(f"The run began in {began_in}, which this device lacks. It continues in {self.precision}.")
        return self

    def for_training(self) -> Self:
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)
            torch.backends.cudnn.benchmark = True
        return self

    def __str__(self) -> str:
        devices = self.device if self.ranks.size == 1 else f"{self.ranks.size} × {self.device.type}"
        return f"{devices} in {self.precision}"

    def autocast(self) -> torch.autocast:
        reduced = self.precision in ("bf16", "fp16")
        return torch.autocast(self.device.type, DTYPES[self.precision] if reduced else None, enabled=reduced)

    def place(self, network: nn.Module) -> nn.Module:
        return network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def infer(self, network: nn.Module, images: Tensor) -> Tensor:
        with torch.no_grad(), self.autocast():
            return network(images).float()

    def default_workers(self, batch_bytes: int = 64 * 224 * 224 * 3) -> int:
        """`batch_bytes` is of all ranks together."""
        return default_workers(self.device.type, self.ranks.local_size, batch_bytes // self.ranks.size)
