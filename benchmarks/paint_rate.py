"""Processor time of drawing a 12-megapixel mask with 100 polygons, beside pycocotools on a whole canvas for each.

python benchmarks/paint_rate.py
"""

import json
import time

import numpy as np
from pycocotools import mask as coco

from shuffleformer.datasets.masks.shapes import paint_outlines
from shuffleformer.datasets.masks.targets import Drawing, DrawnMasks
from shuffleformer.images.masks import MaskRules

WIDTH, HEIGHT, POLYGONS, POINTS = 4000, 3000, 100, 24


def polygon(random):
    """60 to 400 pixels across."""
    angles = np.linspace(0, 2 * np.pi, POINTS, endpoint=False)
    radii = random.uniform(30, 200) * random.uniform(0.8, 1.2, (POINTS, 1))
    return (random.uniform(0, (WIDTH, HEIGHT)) + radii * np.c_[np.cos(angles), np.sin(angles)]).ravel().tolist()


def on_whole_canvases(shapes):
    mask = np.zeros((HEIGHT, WIDTH), np.int32)
    for number, _, outlines in shapes:
        mask[coco.decode(coco.merge(coco.frPyObjects(outlines, HEIGHT, WIDTH))).view(bool)] = number
    return mask


def timed(draw, repeats):
    started = time.process_time()
    for _ in range(repeats):
        mask = draw()
    return mask, (time.process_time() - started) / repeats


def main():
    random = np.random.default_rng(0)
    shapes = [(1 + i % 2, 1, [polygon(random)]) for i in range(POLYGONS)]
    masks = DrawnMasks.of(["background", "a", "b"], paint_outlines, [Drawing("", WIDTH, HEIGHT, shapes)])
    rows, columns = np.arange(0, HEIGHT, 6), np.arange(0, WIDTH, 6)
    want, theirs = timed(lambda: on_whole_canvases(shapes), 1)
    whole, ours = timed(lambda: masks.mask(0, MaskRules()), 5)
    small, shrunk = timed(lambda: masks.lazy_mask(0, MaskRules()).at(rows, columns), 5)
    assert np.array_equal(whole, want)
    assert np.array_equal(small, want[::6, ::6])
    for name, seconds in {"whole canvases": theirs, "within boxes": ours, "at a sixth of the size": shrunk}.items():
        print(json.dumps({"name": name, "ms": round(1000 * seconds, 1), "ratio": round(theirs / seconds, 1)}))


if __name__ == "__main__":
    main()
