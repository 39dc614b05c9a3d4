"""Processor time of listing the objects of a 12-megapixel mask, beside SciPy's numbering and boxes alone.

python benchmarks/object_rate.py
"""

import json
import time

import numpy as np
from scipy import ndimage

from shuffleformer.tasks.segmentation.objects import find_objects

HEIGHT, WIDTH = 3000, 4000


def main():
    random, scores = np.random.default_rng(0), np.full((HEIGHT, WIDTH), 255, np.uint8)
    for count, side in ((100, 100), (104_000, 1)):
        mask = np.zeros((HEIGHT, WIDTH), np.uint8)
        for top, left in random.integers((HEIGHT, WIDTH), size=(count, 2)):
            mask[top : top + side, left : left + side] = 1
        started = time.process_time()
        boxes = ndimage.find_objects(ndimage.label(mask, np.ones((3, 3)))[0])
        between = time.process_time()
        objects = find_objects(mask, scores, ["background", "speck"], 0, np.zeros(2), 0)
        ours, theirs = time.process_time() - between, between - started
        assert len(objects) == len(boxes)
        print(json.dumps({"objects": len(objects), "seconds": round(ours, 2), "times_scipy": round(ours / theirs, 1)}))


if __name__ == "__main__":
    main()
