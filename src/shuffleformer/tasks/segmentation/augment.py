"""Random changes to an image and its mask together, in mmsegmentation's order."""

import random

import numpy as np
from PIL import Image
from torchvision.transforms import ColorJitter

from shuffleformer.datasets.masks.targets import LazyMask
from shuffleformer.images.fitting import fit_scale
from shuffleformer.images.masks import IGNORE
from shuffleformer.tasks.segmentation.settings import SegmenterSettings

PADDING = -2  # ignored like IGNORE, and tells where the normalised image is to be zero
CROP_ATTEMPTS = 10


def spare_detail(config: SegmenterSettings, original: tuple[int, int]) -> float:
    """How many times an image of this width and height can shrink before any crop would have to be enlarged."""
    if not config.crop:
        return min(original[0] / config.image_size[1], original[1] / config.image_size[0])
    return 1 / (fit_scale(original, config.fit) * max(config.scale_range))


def augment_pair(
    image: Image.Image, mask: LazyMask, config: SegmenterSettings, size: tuple[int, ...], background: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """A uint8 (H, W, 3) image and an int16 (H, W) mask of exactly `size`. `image` may be smaller than `mask`."""
    height, width = size
    if config.crop:
        scale = fit_scale((mask.shape[1], mask.shape[0]), config.fit) * random.uniform(*config.scale_range)
        height, width = (max(round(side * scale), 1) for side in mask.shape)
    return crop_pair(image, mask, (height, width), config, size, background)


def crop_pair(
    image: Image.Image,
    mask: LazyMask,
    scaled: tuple[int, int],
    config: SegmenterSettings,
    size: tuple[int, ...],
    background: int | None,
) -> tuple[np.ndarray, np.ndarray]:
    """`augment_pair`, once the height and width of the whole are `scaled`."""
    height, width = scaled
    # The mask's row and column under each pixel's centre: only the crop is ever resized.
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int) for old, new in zip(mask.shape, (height, width), strict=True)
    )
    is_aimed = config.object_crops and random.random() < config.object_crops
    aim = _point_on_an_object(mask, rows, columns, background) if is_aimed else None
    for _ in range(1 + CROP_ATTEMPTS):
        top, left = map(_crop_start, (height, width), size, aim or (None, None))
        target = mask.at(rows[top : top + size[0]], columns[left : left + size[1]])
        counts = np.bincount(target[target != IGNORE])
        if config.max_class_share == 1 or counts.max(initial=0) < config.max_class_share * counts.sum():
            break
    edges = np.array([left, top, left + target.shape[1], top + target.shape[0]])
    x0, y0, x1, y1 = edges * (image.size * 2) / ((width, height) * 2)
    crop = image.resize(target.shape[::-1], Image.Resampling.BILINEAR, (x0, y0, x1, y1))
    pixels = np.asarray(ColorJitter(config.jitter, config.jitter)(crop) if config.jitter else crop)
    if config.flip and random.random() < 0.5:
        pixels, target = pixels[:, ::-1], target[:, ::-1]
    if config.photometric:
        pixels = distort_colors(pixels)
    margins = [(0, size[0] - target.shape[0]), (0, size[1] - target.shape[1])]
    return np.pad(pixels, [*margins, (0, 0)]), np.pad(target.astype(np.int16), margins, constant_values=PADDING)


def _point_on_an_object(
    mask: LazyMask, rows: np.ndarray, columns: np.ndarray, background: int | None
) -> tuple[int, int] | None:
    """Positions in `rows` and `columns`. Every other one is looked at, which meets all but the thinnest lines."""
    top, left = (random.randrange(min(len(lines), 2)) for lines in (rows, columns))
    seen = mask.at(rows[top::2], columns[left::2])
    places = np.flatnonzero((seen != IGNORE) & (seen != (IGNORE if background is None else background)))
    if not len(places):
        return None
    classes = seen.ravel()[places]
    places = places[classes == random.choice(np.flatnonzero(np.bincount(classes)).tolist())]
    row, column = divmod(int(places[random.randrange(len(places))]), seen.shape[1])
    return top + 2 * row, left + 2 * column


def _crop_start(length: int, crop: int, aim: int | None) -> int:
    if aim is None:
        return random.randint(0, max(length - crop, 0))
    return max(min(aim - random.randint(crop // 8, crop - 1 - crop // 8), length - crop), 0)


def _scaled(values: np.ndarray, factor: float = 1, offset: float = 0) -> np.ndarray:
    return (values * np.float32(factor) + np.float32(offset)).clip(0, 255).astype(np.uint8)


def distort_colors(pixels: np.ndarray) -> np.ndarray:
    """Brightness ±32, contrast and saturation ×0.5 to 1.5, hue ±36°: each half the time, contrast first or last."""
    brightness, contrast, contrast_first, saturation, hue = (random.random() < 0.5 for _ in range(5))
    if brightness:
        pixels = _scaled(pixels, offset=random.uniform(-32, 32))
    if contrast and contrast_first:
        pixels = _scaled(pixels, random.uniform(0.5, 1.5))
    if saturation or hue:
        hsv = np.array(Image.fromarray(pixels).convert("HSV"))
        if saturation:
            hsv[..., 1] = _scaled(hsv[..., 1], random.uniform(0.5, 1.5))
        if hue:
            hsv[..., 0] = (hsv[..., 0].astype(int) + round(random.uniform(-36, 36) * 255 / 360)) % 255
        pixels = np.asarray(Image.frombytes("HSV", hsv.shape[1::-1], hsv.tobytes()).convert("RGB"))
    if contrast and not contrast_first:
        pixels = _scaled(pixels, random.uniform(0.5, 1.5))
    return pixels
