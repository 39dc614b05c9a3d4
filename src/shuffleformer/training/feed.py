"""Each step's images. They depend on the seed and the step alone: not on workers, ranks or where a run began."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from shuffleformer.hardware import Hardware
from shuffleformer.loading.schedule import shuffled
from shuffleformer.loading.workers import Batch, load_batches, seed_host
from shuffleformer.tasks.base import Training

SampleKey = tuple[int, int, int]  # step, place in the global batch, image


def _read_seeded(task: Training, key: SampleKey) -> tuple[Any, Any]:
    step, place, index = key
    seed_host(task.config.seed, step, place + 1)
    return task.read(index)


def _keys(task: Training, hardware: Hardware, steps: range) -> Iterator[list[SampleKey]]:
    config = task.config
    for step, indices in shuffled(len(task), config.batch_size, config.seed, steps):
        yield [(step, place, indices[place]) for place in hardware.ranks.share(range(len(indices)))]


def feed(task: Training, hardware: Hardware, workers: int, steps: range) -> Iterator[Batch[SampleKey]]:
    """This rank's part of each batch."""
    pinned = hardware.device.type == "cuda"
    return load_batches(partial(_read_seeded, task), _keys(task, hardware, steps), workers, pinned)


def read_views(task: Training, hardware: Hardware, count: int, batch_size: int) -> Iterator[Batch[SampleKey]]:
    """So many augmented views, evenly from all images, and other ones than the steps get."""
    config = task.config
    rounds = shuffled(len(task), 1, config.seed + 1, range(count))
    keys = [(number, config.batch_size, index) for number, (index,) in rounds]
    workers = hardware.default_workers() if config.workers is None else config.workers
    batches = [keys[first : first + batch_size] for first in range(0, count, batch_size)]
    return load_batches(partial(_read_seeded, task), batches, workers)
