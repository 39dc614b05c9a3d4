"""The loader's rate on Parquet and WebDataset shards, as a share of its rate on the same photos as files.

    python benchmarks/shard_rate.py SCRATCH CLASS_FOLDERS IMAGE_SIZE

The shards are written as the Hub's are: Parquet with Snappy, in row groups of 100. One process reads shuffled batches
with the imagenet recipe's augmentation. The three take turns batch by batch, and are timed by the processor's clock.
"""

import json
import sys
import tarfile
import time
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet

from shuffleformer.config.settings import TrainConfig
from shuffleformer.hardware import Hardware
from shuffleformer.ranks import ALONE
from shuffleformer.tasks.classification.training import ClassifierTraining
from shuffleformer.training.data import open_dataset
from shuffleformer.training.feed import feed
from shuffleformer.training.plan import make_plan
from shuffleformer.training.request import Request

PHOTOS, BATCH, EPOCHS = 1000, 20, 3


def write_copies(root, source):
    """The photos in one order in all three, so that each batch is the same."""
    train = open_dataset(TrainConfig.of({"data": source})).train
    chosen = np.unique(np.linspace(0, len(train) - 1, PHOTOS).astype(int))
    for split, positions in (("train", chosen), ("val", chosen[:2])):
        rows = [
            {"image": {"bytes": Path(train.images[i]).read_bytes()}, "label": int(train.targets.ids[i])}
            for i in positions
        ]
        for form in ("parquet", "webdataset"):
            (root / form).mkdir(parents=True, exist_ok=True)
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), root / "parquet" / f"{split}.parquet", 100)
        with tarfile.open(root / "webdataset" / f"{split}.tar", "w") as archive:
            for number, row in enumerate(rows):
                (folder := root / "files" / split / str(row["label"])).mkdir(parents=True, exist_ok=True)
                (photo := folder / f"{number:06}.jpg").write_bytes(row["image"]["bytes"])
                (label := root / "label").write_text(str(row["label"]))
                archive.add(photo, photo.name)
                archive.add(label, f"{number:06}.cls")


def main(scratch, source, size):
    root = Path(scratch, f"shards-{Path(source).name}")
    if not root.exists():
        write_copies(root, Path(source))
    hardware, feeds = Hardware.choose("cpu", "fp32", ALONE), {}
    for form in ("files", "parquet", "webdataset"):
        request = Request(
            TrainConfig.of({"data": root / form, "recipe": "imagenet", "batch_size": BATCH, "image_size": size})
        )
        data = open_dataset(request.settings)
        plan, steps = make_plan(request, data, on_cpu=True), len(data) // BATCH
        feeds[form] = feed(ClassifierTraining(plan.config, data, plan.spec), hardware, 0, range(EPOCHS * steps))
    for epoch in range(EPOCHS):
        seconds = dict.fromkeys(feeds, 0.0)
        for step in range(steps):
            for form in np.roll(list(feeds), step):
                started = time.process_time()
                next(feeds[form])
                seconds[form] += time.process_time() - started
        shares = {form: round(seconds["files"] / spent, 3) for form, spent in seconds.items() if form != "files"}
        print(json.dumps({"epoch": epoch + 1, "files_per_second": round(steps * BATCH / seconds["files"])} | shares))


if __name__ == "__main__":
    main(*sys.argv[1:])
