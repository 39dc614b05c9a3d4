"""Time and memory of indexing a folder of ImageNet's size, and the workers' memory over an epoch of it. Linux only.

    python benchmarks/index_scale.py SCRATCH FILES

The files are hard links to tiny JPEGs, in 1,000 class folders. The epoch looks up every path, its label and its file's
status, and leaves out decoding.
"""

import json
import os
import re
import sys
import time
from functools import partial
from pathlib import Path

from PIL import Image

from shuffleformer.config.settings import TrainConfig
from shuffleformer.loading.schedule import shuffled
from shuffleformer.loading.workers import load_batches
from shuffleformer.training.data import open_dataset

CLASSES, BATCH, WORKERS = 1000, 256, 2


def write_tree(root, files):
    for split, count in (("train", files), ("val", CLASSES)):
        for label in range(CLASSES):
            (folder := root / split / f"n{label:08}").mkdir(parents=True)
            Image.new("RGB", (8, 8)).save(first := folder / f"n{label:08}_0.JPEG")
            for number in range(1, count // CLASSES):
                os.link(first, folder / f"n{label:08}_{number}.JPEG")


def megabytes(file, key):
    return int(re.search(rf"{key}:\s*(\d+)", Path(file).read_text())[1]) / 1000


def look_up(examples, key):
    index, is_measured = key
    size = os.path.getsize(examples.images[index]) + int(examples.targets.ids[index])
    return size, megabytes("/proc/self/smaps_rollup", "Private_Dirty") if is_measured else 0.0


def main(scratch, files):
    root = Path(scratch, files)
    if not root.exists():
        write_tree(root, int(files))
    before, started = megabytes("/proc/self/status", "VmRSS"), time.perf_counter()
    data = open_dataset(TrainConfig.of({"data": root}))
    data.fingerprint()
    seconds, peak = time.perf_counter() - started, megabytes("/proc/self/status", "VmHWM")
    steps = len(data) // BATCH
    measured = {2 * WORKERS, steps - 1}
    keys = (
        [(index, step in measured) for index in indices]
        for step, indices in shuffled(len(data), BATCH, 0, range(steps))
    )
    private = [float(batch.tensors[1][0]) for batch in load_batches(partial(look_up, data.train), keys, WORKERS)]
    first, last = filter(None, private)
    result = {"files": len(data), "seconds": round(seconds, 1), "peak_growth_mb": round(peak - before)}
    print(json.dumps(result | {"worker_mb_at_start": round(first), "worker_mb_at_end": round(last)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
