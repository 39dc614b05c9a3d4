"""A trained network's features of images, each computed once."""

import copy
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from shuffleformer.console import Meter
from shuffleformer.datasets.images import Images
from shuffleformer.engines.base import Runner
from shuffleformer.images.bands import PixelRules
from shuffleformer.images.preprocessing import Preprocessing
from shuffleformer.machine import default_workers
from shuffleformer.tasks.batches import image_batches
from shuffleformer.tasks.framing import Framing


class Embedded(NamedTuple):
    """The arrays have a row for each image that could be read."""

    positions: np.ndarray
    pooled: np.ndarray  # as the framing pools them
    earlier: np.ndarray  # of an earlier stage, or no columns where the model does not give them


class FrozenFeatures:
    def __init__(self, open_runner: Callable[[], Runner], workers: int | None = None) -> None:
        """A run that turns out to need no features never opens the runner."""
        self._open_runner, self._workers = open_runner, workers
        self.unreadable: set[str] = set()  # a line about each, for a caller that nobody else tells
        self._known: dict[tuple[Preprocessing, bool], dict[str, tuple[dict[str, np.ndarray], np.ndarray]]] = {}

    @cached_property
    def runner(self) -> Runner:
        return self._open_runner()

    @property
    def workers(self) -> int:
        return default_workers(self.runner.device, 1) if self._workers is None else self._workers

    def of(self, images: Images, positions: Sequence[int], framing: Framing, mirrored: bool = False) -> Embedded:
        view = Preprocessing(**self.runner.spec.preprocessing.model_dump() | framing.preprocessing())
        known, names = self._known.setdefault((view, mirrored), {}), {i: str(images[i]) for i in positions}
        missing = [images[i] for i, name in names.items() if name not in known]
        framed = copy.copy(self.runner)
        framed.spec = framed.spec.model_copy(update={"preprocessing": view, "pixels": PixelRules()})
        with Meter("reading features", len(missing)) as meter:
            for read, batch in image_batches(framed, missing, self.workers, self.unreadable.add):
                poolings, earlier = self.runner.poolings_and_earlier(batch[:, :, ::-1] if mirrored else batch)
                for row, i in enumerate(read):
                    known[str(missing[i])] = {name: rows[row] for name, rows in poolings.items()}, earlier[row]
                meter.advance(len(read), len(read))
        rows = {i: known[name] for i, name in names.items() if name in known}
        pooled = [poolings[framing.pooling] for poolings, _ in rows.values()]
        return Embedded(np.array(list(rows), int), np.array(pooled), np.array([row[1] for row in rows.values()]))
