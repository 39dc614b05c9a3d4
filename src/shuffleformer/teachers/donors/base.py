"""What a donor provides: its layers one at a time. Maps are (B, C, H, W)."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from torch import Tensor, nn

from shuffleformer.images.preprocessing import Preprocessing
from shuffleformer.teachers.base import Teacher


class DonorBlock(NamedTuple):
    mix: Callable[[Tensor], tuple[Tensor, Tensor]]  # gives the stream after the token mixer, and the FFN's input
    mlp: Any  # timm's
    gain: Tensor  # (C,), on the FFN's output
    kernels: Tensor | None = None  # (C, k, k), if the mixer is a depthwise convolution

    def finish(self, stream: Tensor, ffn_input: Tensor) -> Tensor:
        return stream + (self.mlp(ffn_input.movedim(1, -1)) * self.gain).movedim(-1, 1)

    def __call__(self, stream: Tensor) -> Tensor:
        return self.finish(*self.mix(stream))


@dataclass
class Donor(Teacher):
    """Stages at strides 4, 8, 16 and so on, whose maps have our sizes. Its last map is normalised, as ours is."""

    network: Any
    interpolation: Any = "bicubic"

    @classmethod
    def of(cls, network: nn.Module, classes: list[str], view: Preprocessing, takes_any_size: bool) -> Self:
        fields = view.input_size[1:], takes_any_size, view.mean, view.std
        return cls(network.eval().requires_grad_(False), *fields, classes=classes, interpolation=view.interpolation)

    @property
    @abstractmethod
    def stem(self) -> tuple[nn.Conv2d, nn.LayerNorm]:
        """The convolution of 4×4 patches, and the norm after it."""

    @property
    @abstractmethod
    def stages(self) -> list[list[DonorBlock]]: ...

    @abstractmethod
    def embed(self, stage: int, x: Tensor) -> Tensor:
        """What a stage's first block takes, from the images or from the stage before."""

    @abstractmethod
    def finish(self, stream: Tensor, with_logits: bool) -> tuple[Tensor, Tensor | None]:
        """The last map and the logits, from the last block's output."""

    @property
    def depths(self) -> tuple[int, ...]:
        return tuple(map(len, self.stages))

    @property
    def dims(self) -> tuple[int, ...]:
        return tuple(len(blocks[0].gain) for blocks in self.stages)

    def through(self, stage: int, stream: Tensor) -> Tensor:
        for block in self.stages[stage]:
            stream = block(stream)
        return stream

    def stage_input(self, stage: int, images: Tensor) -> Tensor:
        stream = self.embed(0, images)
        for earlier in range(stage):
            stream = self.embed(earlier + 1, self.through(earlier, stream))
        return stream

    def __call__(self, images: Tensor, with_logits: bool) -> tuple[Tensor, Tensor | None]:
        last = len(self.stages) - 1
        last_map, logits = self.finish(self.through(last, self.stage_input(last, images)), with_logits)
        return last_map.float(), logits
