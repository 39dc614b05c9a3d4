"""Class activation maps: where in an image a classifier found each class."""

from dataclasses import dataclass
from math import ceil, floor

import numpy as np
from PIL import Image

from shuffleformer.engines.base import Runner

Box = tuple[float, float, float, float]

# From the weakest evidence to the strongest: red, green, blue and opacity.
_RAMP = ((10, 15, 70, 170), (40, 40, 150, 120), (230, 60, 90, 90), (255, 150, 20, 120), (255, 250, 110, 140))
_COLORS = np.stack(
    [np.interp(np.arange(256), np.linspace(0, 255, len(_RAMP)), part) for part in np.transpose(_RAMP)], 1
)
MAX_SIDE = 512  # of the colours, which are enlarged from there


@dataclass(frozen=True)
class Evidence:
    """Of the very pass that makes the prediction, and so of the part of the image that the model sees."""

    maps: np.ndarray  # (h, w, classes)
    logits: np.ndarray
    features: np.ndarray
    size: tuple[int, int]  # of the image
    box: Box

    def laid_on(self, image: Image.Image, index: int) -> Image.Image:
        """`image` may be a thumbnail."""
        x, y = image.width / self.size[0], image.height / self.size[1]
        left, top, right, bottom = self.box
        return _draw_heat(image, self.maps[..., index], (left * x, top * y, right * x, bottom * y))


def find_evidence(runner: Runner, image: Image.Image, flip: bool) -> Evidence:
    preprocessing = runner.spec.preprocessing
    view = preprocessing.resize_and_crop(image)
    features, maps = runner.class_maps(np.stack([view, view[:, ::-1]][: 1 + flip]))
    assert features.logits is not None
    mean = (maps[0] + maps[1][:, ::-1]) / 2 if flip else maps[0]
    return Evidence(mean, features.logits.mean(0), features.pooled[0], image.size, preprocessing.seen_box(image.size))


def _draw_heat(image: Image.Image, evidence: np.ndarray, box: Box) -> Image.Image:
    """`evidence` is an (h, w) map of the part of the image in `box`. What lies outside was not seen, and turns grey."""
    left, top, right, bottom = floor(box[0]), floor(box[1]), ceil(box[2]), ceil(box[3])
    size = right - left, bottom - top
    levels = 255 * (evidence - evidence.min()) / max(float(np.ptp(evidence)), 1e-12)
    smooth = Image.fromarray(levels.astype(np.float32)).resize(
        (min(size[0], MAX_SIDE), min(size[1], MAX_SIDE)), Image.Resampling.BICUBIC
    )
    heat = Image.fromarray(_COLORS.astype(np.uint8)[np.asarray(smooth).clip(0, 255).astype(np.uint8)])
    # A model that pads its images sees more than the image, and only the part on it is enlarged.
    seen = max(left, 0), max(top, 0), min(right, image.width), min(bottom, image.height)
    x0, x1 = ((x - left) * heat.width / size[0] for x in seen[::2])
    y0, y1 = ((y - top) * heat.height / size[1] for y in seen[1::2])
    heat = heat.resize((seen[2] - seen[0], seen[3] - seen[1]), Image.Resampling.BILINEAR, (x0, y0, x1, y1))
    overlay = image.convert("L").point(lambda level: 40 + level // 2).convert("RGB")
    overlay.paste(image.crop(seen).convert("L"), seen)  # its own colours would pass for heat
    overlay.paste(heat, seen, heat)
    return overlay
