"""Random changes to an image and its boxes together."""

import math
import random
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageEnhance

from shuffleformer.tasks.detection.geometry import areas, clipped
from shuffleformer.tasks.detection.settings import DetectorSettings

PADDING, UNCOUNTED = -1, -2  # in place of a class: no object, and one that is neither to be found nor a false alarm
# The share of an object that a crop must show for it to count. Whether a cut object is one is for the labels to teach,
# at the image's own edges.
LEAST_VISIBLE = 0.85
AROUND_AN_OBJECT = 0.5  # the share of crops that are put where one is
STRETCH = 1.15  # the most by which a crop is widened or narrowed
SLACK, LEAST_ROOM, MOST_PARTS = 1.1, 48, 4  # of a mosaic: an image's part over its size, and the pixels worth filling
FILL = (124, 116, 104)  # around an image that is smaller than the view


class Example(NamedTuple):
    image: Image.Image
    objects: np.ndarray  # their boxes are shares of the image's sides
    scaled: np.ndarray  # its width and height at the usual scale


def mosaic(
    examples: Iterator[Example], config: DetectorSettings, rarities: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A uint8 view of `config.image_size`, and a row of box and class for each object in it.

    It shows the first example. Where that leaves much of the view empty, the next ones fill it.
    """
    pixels, corner, rows = np.empty((*config.image_size, 3), np.uint8), np.zeros(2, int), []
    for number, example in enumerate(examples, 1):
        view = config.image_size[::-1] - corner
        room = view - np.ceil(SLACK * example.scaled).astype(int)
        is_last, axis = not config.crop or room.max() < LEAST_ROOM or number == MOST_PARTS, room.argmax()
        view[axis] -= 0 if is_last else room[axis]
        part, own = augment(example, view, config, rarities)
        pixels[corner[1] : corner[1] + view[1], corner[0] : corner[0] + view[0]] = part
        rows.append(own + np.array([*corner, *corner, 0], np.float32))
        if is_last:
            break
        corner[axis] += view[axis]
    return pixels, np.concatenate(rows)


def augment(
    example: Example, view: np.ndarray, config: DetectorSettings, rarities: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The same for one example, in a view of this width and height."""
    image, objects, scaled = example
    if config.crop:
        stretch = STRETCH ** random.uniform(-0.5, 0.5) if config.scale_range[0] != config.scale_range[1] else 1
        scaled = scaled * math.exp(random.uniform(*np.log(config.scale_range))) * (stretch, 1 / stretch)
    size = np.maximum(np.round(scaled), 1) if config.crop else view
    boxes, counts = objects["box"] * np.tile(size, 2), ~(objects["crowd"] | objects["difficult"])
    corner = _corner(size, view, boxes[counts], rarities[objects["label"][counts]])

    seen = clipped(np.concatenate([corner, corner + view]), (0, 0, *size))
    source = seen / np.tile(size, 2) * np.tile(image.size, 2)
    part = image.resize(tuple((seen[2:] - seen[:2]).astype(int)), Image.Resampling.BILINEAR, tuple(source))
    for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast) if config.jitter else ():
        part = enhancer(part).enhance(1 + random.uniform(-config.jitter, config.jitter))
    canvas = Image.new("RGB", tuple(view), FILL)
    canvas.paste(part, tuple((seen[:2] - corner).astype(int)))

    pixels, visible = np.array(canvas), clipped(boxes - np.tile(corner, 2), (0, 0, *view))
    # A long object that fills the view from side to side counts, however much of it lies outside.
    most = np.minimum(boxes[:, 2:] - boxes[:, :2], config.image_size[::-1]).clip(min=1e-6)
    fills = ((visible[:, 2:] - visible[:, :2]) / most).prod(1)
    labels = np.where(counts & (fills >= LEAST_VISIBLE), objects["label"], UNCOUNTED)
    if config.flip and random.random() < 0.5:
        pixels, visible[:, [0, 2]] = pixels[:, ::-1].copy(), view[0] - visible[:, [2, 0]]
    return pixels, np.column_stack([visible, labels]).astype(np.float32)[areas(visible) > 0]


def _corner(size: np.ndarray, view: np.ndarray, boxes: np.ndarray, rarities: np.ndarray) -> np.ndarray:
    """Of the view in the scaled image. Without help, a rare object in a large image would hardly ever be seen."""
    low, high = np.minimum(size - view, 0), np.maximum(size - view, 0)
    if len(boxes) and random.random() < AROUND_AN_OBJECT:
        box = random.choices(list(boxes), rarities.tolist())[0]
        first, last = box[2:] - view, box[:2]
    else:  # beyond the image and back, or what lies at its edges would be seen too seldom
        first, last = low - (high > 0) * view / 4, high + (high > 0) * view / 4
    return np.round([random.uniform(*ends) for ends in zip(first, last, strict=True)]).clip(low, high)
