"""Both networks' residual streams for many views. They stay on disk, so memory does not grow with their number."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor

from shuffleformer.hardware import Hardware


class Streams:
    """Numbered chunks, each a few (B, C, H, W) maps of the same views. They come back as channels-last fp32."""

    def __init__(self, folder: Path, hardware: Hardware) -> None:
        self._folder, self._device = folder, hardware.device
        self._dtype = torch.bfloat16 if hardware.precision == "bf16" else torch.float32
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, number: int) -> list[Tensor]:
        return [part.float() for part in torch.load(self._folder / f"{number}.pt", self._device, weights_only=True)]

    def __iter__(self) -> Iterator[list[Tensor]]:
        return (self[number] for number in range(len(self)))

    def __setitem__(self, number: int, maps: Sequence[Tensor]) -> None:
        with (self._folder / f"{number}.pt").open("wb") as file:  # so that a full disk is an OSError
            torch.save([part.to(self._dtype, memory_format=torch.channels_last) for part in maps], file)
        self._count = max(self._count, number + 1)

    def advance(self, step: Callable[..., Sequence[Tensor]]) -> None:
        for number, maps in enumerate(self):
            self[number] = step(*maps)
