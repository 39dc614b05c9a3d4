"""What a teacher provides."""

import hashlib
from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from shuffleformer.store.spec import default_task


@dataclass
class Teacher(ABC):
    """Not a module, so that none of it reaches the optimiser, the resume state or the saved model."""

    network: nn.Module
    size: tuple[int, ...]  # the height and width that it was trained at
    takes_any_size: bool
    mean: tuple[float, ...]
    std: tuple[float, ...]
    task: str = field(default_factory=default_task)
    classes: list[str] = field(default_factory=list)

    @abstractmethod
    def __call__(self, images: Tensor, with_logits: bool) -> tuple[Tensor, Tensor | None]:
        """For images in its own normalisation: its last map as fp32 (B, C, h, w), and its logits if asked."""

    def digest(self) -> str:
        digest = hashlib.sha256()
        for tensor in self.network.state_dict().values():
            digest.update(tensor.cpu().flatten().contiguous().view(torch.uint8).numpy())
        return digest.hexdigest()
