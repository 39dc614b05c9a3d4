"""How a model wants its images. This travels with the weights."""

from functools import cached_property
from typing import Annotated, Literal

import numpy as np
import torch
from PIL import Image
from pydantic import BaseModel, Field, PositiveFloat
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD, create_transform
from torch import Tensor
from torchvision.transforms import Compose
from torchvision.transforms.functional import center_crop

from shuffleformer.hardware import send

MAX_ASPECT = 16

Side = Annotated[int, Field(gt=0, le=8192)]


class Preprocessing(BaseModel, frozen=True):
    """The fields have the names and meanings of timm's `pretrained_cfg`."""

    input_size: tuple[Literal[3], Side, Side] = (3, 224, 224)
    mean: tuple[float, float, float] = IMAGENET_DEFAULT_MEAN
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = IMAGENET_DEFAULT_STD
    interpolation: Literal["nearest", "bilinear", "bicubic", "box", "hamming", "lanczos"] = "bicubic"
    crop_pct: Annotated[float, Field(ge=0.05, le=2)] = 0.875
    crop_mode: Literal["center", "squash", "border"] = "center"

    @cached_property
    def _transform(self) -> Compose:
        return create_transform(**self.model_dump(), normalize=False)

    def resize_and_crop(self, image: Image.Image) -> Tensor:
        """The uint8 (3, H, W) view of an image that a classifier is evaluated on."""
        _, height, width = self.input_size
        longest = MAX_ASPECT * min(image.size) * -(-max(height, width) // min(height, width))
        if self.crop_mode == "center" and max(image.size) > longest:
            # Only the middle is kept, and enlarging all of a thin strip could take gigabytes.
            image = center_crop(image, [min(image.height, longest), min(image.width, longest)])
        return self._transform(image)

    def normalize(self, images: Tensor) -> Tensor:
        """uint8 (B, 3, H, W) to channels-last floats, on the same device."""
        mean, std = send(255 * torch.tensor([self.mean, self.std]).view(2, 1, 3, 1, 1), images.device)
        return images.to(torch.float32, memory_format=torch.channels_last).sub_(mean).div_(std)


def to_tensor(image: Image.Image | np.ndarray) -> Tensor:
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)
