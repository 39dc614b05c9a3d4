"""Tiny data sets on which the usual crops, flips and hold-out go wrong."""

import numpy as np
from cases import each, put, shape
from PIL import Image, ImageDraw


def mirrored_classes(root):
    """Classify; left, right; train 40, val 40."""
    for split, i in each({"train": range(40), "val": range(40, 80)}):
        rng = np.random.default_rng(i)
        image = Image.fromarray(rng.integers(30, 90, (96, 96, 3), np.uint8))
        arrow = np.array([(-30, -6), (4, -6), (4, -22), (30, 0), (4, 22), (4, 6), (-30, 6)]) * rng.uniform(0.8, 1.2)
        points = arrow * (1 if i % 2 else -1, 1) + 48 + rng.integers(-6, 7, 2)
        ImageDraw.Draw(image).polygon(points.ravel().tolist(), fill=tuple(rng.integers(150, 255, 3).tolist()))
        put(root / split / ["left", "right"][i % 2] / f"{i}.png", image)


def long_photos(root):
    """Classify; box, disc; train 40, val 40.

    The photos are four times as wide as high, and the shape lies near an end.
    """
    for split, i in each({"train": range(40), "val": range(40, 80)}):
        rng = np.random.default_rng(i)
        image = Image.fromarray(rng.integers(0, 140, (4, 16, 3), np.uint8)).resize((384, 96))
        x, y = rng.integers(8, 50) + 262 * rng.integers(2), rng.integers(4, 28)
        draw, colour = ImageDraw.Draw(image), [(210, 120, 60), (90, 140, 215)][i % 2]
        (draw.ellipse if i % 2 else draw.rectangle)((x, y, x + 64, y + 64), fill=colour)
        put(root / split / shape(i) / f"{i}.png", image)


def fixed_camera(root):
    """Classify; faulty, good; 60 photos, hold-out, with both classes held out. The good parts differ only by noise."""
    for i in range(60):
        pixels = np.full((96, 96, 3), 60, np.uint8)
        pixels[20:76, 20:76] = 170
        if i >= 40:
            x, y = np.random.default_rng(i).integers(22, 58, 2)
            pixels[y : y + 16, x : x + 16] = 20
        put(
            root / ("good" if i < 40 else "faulty") / f"{i}.png",
            pixels + np.random.default_rng(i).integers(0, 6, pixels.shape, np.uint8),
        )
