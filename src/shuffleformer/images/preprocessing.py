"""How a model wants its images. This travels with the weights."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from PIL import Image
from pydantic import BaseModel, Field, PositiveFloat

from shuffleformer.images.decoding import ImageSource, shrink
from shuffleformer.images.fitting import Size, read_shrunk, spare_for

MAX_ASPECT = 16

Side = Annotated[int, Field(gt=0, le=8192)]


class Preprocessing(BaseModel, frozen=True):
    """The fields have the names and meanings of timm's `pretrained_cfg`."""

    input_size: tuple[Literal[3], Side, Side] = (3, 224, 224)
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (0.229, 0.224, 0.225)
    interpolation: Literal["nearest", "bilinear", "bicubic", "box", "hamming", "lanczos"] = "bicubic"
    crop_pct: Annotated[float, Field(ge=0.05, le=2)] = 0.875
    crop_mode: Literal["center", "squash", "border"] = "center"

    def read(self, source: ImageSource) -> np.ndarray:
        """`resize_and_crop` of a source, of which no more is decoded than that needs."""
        return self.resize_and_crop(*decode_for(source, [self]))

    def spare_detail(self, size: Size) -> float:
        """How many times an image of this size may shrink first."""
        return 1 if self.interpolation == "nearest" else spare_for(size, self._resized_size(size))

    def resize_and_crop(self, image: Image.Image, size: Size | None = None) -> np.ndarray:
        """The uint8 (H, W, 3) view of an image that a classifier is evaluated on. `size` is that before it was shrunk.

        It is timm's to the pixel, unless the image is large enough to shrink.
        """
        size = size or image.size
        spare = self.spare_detail(size) / round(size[0] / image.width)
        image = shrink(image, lambda _: spare)
        _, height, width = self.input_size
        longest = MAX_ASPECT * min(image.size) * -(-max(height, width) // min(height, width))
        if self.crop_mode == "center" and max(image.size) > longest:
            # Only the middle is kept, and enlarging all of a thin strip could take gigabytes.
            image = _middle(image, min(image.width, longest), min(image.height, longest))
            size = image.size
        red, green, blue = (round(255 * value) if self.crop_mode == "border" else 0 for value in self.mean)
        resized = image.resize(self._resized_size(size), Image.Resampling[self.interpolation.upper()])
        return np.array(_middle(resized, width, height, (red, green, blue)))

    def seen_box(self, size: tuple[int, int]) -> tuple[float, float, float, float]:
        """The left, top, right and bottom of that view in an image of this size. A border reaches beyond it."""
        sides = zip(size, self._resized_size(size), self.input_size[:0:-1], strict=True)
        (left, right), (top, bottom) = (
            (_margin(new, kept) * old / new, (_margin(new, kept) + kept) * old / new) for old, new, kept in sides
        )
        return left, top, right, bottom

    def _resized_size(self, size: tuple[int, int]) -> tuple[int, int]:
        height, width = (math.floor(side / self.crop_pct) for side in self.input_size[1:])
        if self.crop_mode == "center" and height == width:
            width, height = (int(width * side / min(size)) for side in size)
        elif self.crop_mode != "squash":
            ratio = (max if self.crop_mode == "border" else min)(size[0] / width, size[1] / height)
            width, height = (max(round(side / ratio), 1) for side in size)
        return width, height


def decode_for(source: ImageSource, views: Sequence[Preprocessing]) -> tuple[Image.Image, Size]:
    """One decode with the detail for all of these: the arguments for each one's `resize_and_crop`."""
    return read_shrunk(source, lambda size: min(view.spare_detail(size) for view in views))


def _margin(old: int, new: int) -> int:
    return round((old - new) / 2) if old >= new else -((new - old) // 2)


def _middle(image: Image.Image, width: int, height: int, fill: tuple[int, int, int] = (0, 0, 0)) -> Image.Image:
    """Cropped or padded around the centre."""
    canvas = Image.new("RGB", (width, height), fill)
    canvas.paste(image, (-_margin(image.width, width), -_margin(image.height, height)))
    return canvas
