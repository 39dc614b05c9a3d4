"""An image with its objects' boxes, and as many labels as there is room for."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from shuffleformer.datasets.tables.class_lists import Color
from shuffleformer.tasks import pictures
from shuffleformer.tasks.detection.geometry import areas, intersections

LABELLED_SHARE = 0.04  # of the image, at most. The other boxes have only their class's colour
MOST_COVERED = 0.3  # of another object's box, by a label
LONGEST_NAME = 24


def _thickness(image: Image.Image) -> int:
    return max(round(max(image.size) / 400), 2 if max(image.size) > 128 else 1)


def outlined(image: Image.Image, boxes: np.ndarray, colors: Sequence[Color]) -> Image.Image:
    """Each line lies just outside its box, so that it hides nothing of a small object. The first box is on top."""
    picture, width = image.copy(), _thickness(image)
    draw, within = ImageDraw.Draw(picture), ((boxes > -1) & (boxes < np.tile(image.size, 2) + 1))
    lines = boxes.round() + np.array([-width, -width, width - 1, width - 1])
    lines = np.where(within, lines.clip(0, np.tile(image.size, 2) - 1), lines)  # a side on the image's edge stays seen
    for box, color in reversed(list(zip(lines.tolist(), colors, strict=True))):
        draw.rectangle(box, outline=color, width=width)
    return picture


def draw_overlay(image: Image.Image, objects: Sequence[Mapping[str, Any]], colors: Mapping[str, Color]) -> Image.Image:
    """`objects` are a prediction's, the best first. The best of each class is always labelled."""
    boxes = np.array([one["box"] for one in objects]).reshape(-1, 4)
    picture = outlined(image, boxes, [colors[one["label"]] for one in objects])
    texts = [f"{' '.join(one['label'].split())[:LONGEST_NAME]} {one['score']:.0%}" for one in objects]
    size = max(round(max(image.size) / 55), 10)
    draw, font, tags = ImageDraw.Draw(picture), pictures.font(size), np.empty((0, 4))
    firsts = {one["label"]: i for i, one in reversed(list(enumerate(objects)))}.values()
    for i in [*sorted(firsts), *sorted(set(range(len(objects))) - set(firsts))]:
        if i not in firsts and areas(tags).sum() > LABELLED_SHARE * image.width * image.height:
            break
        spots = _spots(boxes[i], font.getlength(texts[i]) + size / 2, 1.25 * size, image)
        covered = intersections(spots, boxes) / areas(boxes).clip(min=1)
        clashes = intersections(spots, tags).sum(1)
        best = np.lexsort((covered.sum(1).round(2), clashes))[0]
        if i in firsts or not (clashes[best] or covered[best].max() > MOST_COVERED):
            tags, color = np.vstack([tags, spots[best]]), colors[objects[i]["label"]]
            draw.rectangle(spots[best].tolist(), color)
            ink = "black" if np.dot(color, (0.3, 0.59, 0.11)) > 125 else "white"
            draw.text((spots[best, 0] + size / 4, spots[best, 1] + 0.97 * size), texts[i], ink, font, anchor="ls")
    return picture


def _spots(box: np.ndarray, width: float, height: float, image: Image.Image) -> np.ndarray:
    """Where a label of this size can touch the box: above or below it, at its left or right end."""
    line = _thickness(image)
    corners = [(x, y) for y in (box[1] - height - 1, box[3]) for x in (box[0] - line, box[2] + line - width - 1)]
    inside = np.minimum(corners, (image.width - width, image.height - height)).clip(min=0)
    return np.hstack([inside, inside + np.array([width, height])])
