"""Our loader beside timm's, with the paper's recipe: python benchmarks/loader_rate.py CLASS_FOLDERS --workers 2"""

import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

import cyclopts
from PIL import Image
from timm.data import create_loader
from torch.utils.data import Dataset

from shuffleformer.cli import printing
from shuffleformer.config.settings import TrainConfig
from shuffleformer.datasets.dataset import Split
from shuffleformer.hardware import Hardware
from shuffleformer.images.sources import as_view, open_bytes
from shuffleformer.tasks.classification.training import ClassifierTraining
from shuffleformer.training.data import open_dataset
from shuffleformer.training.feed import feed
from shuffleformer.training.plan import make_plan
from shuffleformer.training.request import Request

MAX_IMAGES = 4096  # so that the cache holds them all
ROUNDS, BATCHES_PER_WORKER = 3, 10


class _Files(Dataset[tuple[Any, int]]):
    """What timm's ImageDataset does per image, over our list of files."""

    def __init__(self, examples: Split, length: int) -> None:
        self.examples, self.length = examples, length
        self.transform: Any = None

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> tuple[Any, int]:
        index %= len(self.examples)
        with open_bytes(as_view(self.examples.images[index]).source) as file, Image.open(file) as image:
            return self.transform(image.convert("RGB")), int(self.examples.targets.ids[index])


def time_loaders(folder: Path, asked: TrainConfig, hardware: Hardware) -> list[dict[str, Any]]:
    """Augmented uint8 batches on the host. Normalising, erasing and mixing are left out of both: a GPU does those."""
    request = Request(asked.with_defaults(data=folder, recipe="imagenet", task="classify"))
    data = open_dataset(request.settings)
    data = replace(data, train=data.train.subset(range(0, len(data.train), -(-len(data.train) // MAX_IMAGES))))
    plan = make_plan(request, data, hardware.device.type == "cpu")
    config = plan.config
    workers = hardware.default_workers() if config.workers is None else config.workers
    plain, cached = (ClassifierTraining(config, data, plan.spec) for _ in range(2))
    cached.images.use_cache(None, workers)
    lanes = max(workers, 1)
    steps = range((1 + BATCHES_PER_WORKER) * lanes)
    timms = create_loader(
        _Files(data.train, len(steps) * config.batch_size),
        (3, *config.image_size),
        config.batch_size,
        is_training=True,
        auto_augment=config.rand_augment,
        interpolation="bicubic",
        num_workers=workers,
        persistent_workers=False,
        pin_memory=hardware.device.type == "cuda",
        device=hardware.device,
    ).loader
    loaders = {
        ("timm", "create_loader"): lambda: iter(timms),
        ("shuffleformer", "decoding"): lambda: feed(plain, hardware, workers, steps),
        ("shuffleformer", "cached"): lambda: feed(cached, hardware, workers, steps),
    }
    if not cached.images.is_cached:
        del loaders["shuffleformer", "cached"]
    times: dict[tuple[str, str], list[float]] = {key: [] for key in loaders}
    for _ in range(ROUNDS):
        for key, start in loaders.items():
            times[key].append(_seconds_per_batch(start(), warm_up=lanes))
    return [
        {"name": name, "mode": mode, "workers": workers}
        | {"latency_ms": 1000 * median(own), "images_per_second": config.batch_size / median(own)}
        for (name, mode), own in times.items()
    ]


def _seconds_per_batch(batches: Iterator[object], warm_up: int) -> float:
    """From each worker's first batch to the last of all, which leaves out starting and stopping them."""
    arrivals = [time.perf_counter() for _ in batches][warm_up - 1 :]
    return (arrivals[-1] - arrivals[0]) / (len(arrivals) - 1)


def main(folder: Path, /, *, batch_size: int = 64, image_size: int = 224, workers: int | None = None):
    asked = TrainConfig.of({"batch_size": batch_size, "image_size": image_size, "workers": workers})
    printing.speeds(time_loaders(folder, asked, Hardware.choose()))


if __name__ == "__main__":
    cyclopts.run(main)
