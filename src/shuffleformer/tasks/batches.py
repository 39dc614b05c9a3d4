"""Images in batches, each at the size and crop that the model's preprocessing gives."""

import os
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from shuffleformer.datasets.images import Images
from shuffleformer.engines.base import Runner, thread_limit
from shuffleformer.images.decoding import ImageSource
from shuffleformer.images.sources import as_view, seen_with
from shuffleformer.loading.ahead import read_ahead
from shuffleformer.loading.schedule import in_order
from shuffleformer.ranks import ALONE, Ranks
from shuffleformer.store.spec import ModelSpec
from shuffleformer.tasks.inference import OnUnreadable

MOST_READERS = 4  # each may hold a whole image


def _read(sources: Sequence[ImageSource], spec: ModelSpec, index: int) -> np.ndarray:
    return spec.preprocessing.read(seen_with(spec.pixels, sources[index]))


def batch_size_for(runner: Runner) -> int:
    _, height, width = runner.spec.preprocessing.input_size
    pixels_per_batch = 2**19 if runner.device == "cpu" else 2**22
    return min(max(pixels_per_batch // (height * width), 1), 256)


def _reading_threads(sources: Sequence[ImageSource], workers: int) -> int:
    """A list may hold one open file or PIL image several times, and two threads cannot both read that."""
    if not isinstance(sources, Images) and not all(
        isinstance(as_view(one).source, str | os.PathLike) for one in sources
    ):
        return 1
    return max(min(thread_limit(), MOST_READERS) // max(workers, 1), 1)


def image_batches(
    runner: Runner, sources: Sequence[ImageSource], workers: int, on_unreadable: OnUnreadable, ranks: Ranks = ALONE
) -> Iterator[tuple[list[int], np.ndarray]]:
    """This rank's readable images: their positions, and a uint8 (B, H, W, 3) batch."""
    # Ranks share whole batches, so that each image meets the same arithmetic on any number of them.
    batches = ranks.share(in_order(len(sources), batch_size_for(runner)))
    read, threads = partial(_read, sources, runner.spec), _reading_threads(sources, workers)
    for positions, images in read_ahead(read, batches, workers, on_unreadable, threads):
        yield positions, np.stack(images)
