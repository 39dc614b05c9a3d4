"""The eval command."""

from pathlib import Path
from typing import NoReturn

from shuffleformer.data.images import UnreadableImage
from shuffleformer.data.splits import data_folder
from shuffleformer.inference.opening import open_for_inference
from shuffleformer.store.sources import ModelSource
from shuffleformer.tasks.base import Metrics, Views


def evaluate(
    model: ModelSource,
    data: str | Path,
    *,
    split: str = "val",
    flip: bool = False,
    window: int | None = None,
    scale: float | None = None,
    precision: str = "auto",
    device: str = "auto",
    workers: int | None = None,
) -> Metrics:
    """Score `model` on one split of `data`, and return what `shuffleformer eval --json` prints."""
    root = data_folder(data)
    inference = open_for_inference(model, device, precision, workers, Views(flip, window, scale))
    return inference.evaluate(inference.find_examples(root, split), _refuse)


def _refuse(problem: str) -> NoReturn:
    raise UnreadableImage(f"Cannot read {problem}.\nA score must cover every image: repair or remove this one.")
