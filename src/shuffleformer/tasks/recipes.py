"""What the recipes of all tasks share. A recipe fills in the settings that the user left out."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any, TypeVar

from shuffleformer.config.settings import TrainConfig
from shuffleformer.store.spec import ModelSpec

HEAD_PIXELS, HEAD_VIEWS_PER_IMAGE = 24_000_000, 8  # the features of so many pixels take about 250 MB


@dataclass(frozen=True)
class RecipeInput:
    """What a recipe may size itself to."""

    images: int
    short_side: int
    on_cpu: bool
    takes_any_size: bool = True
    sizes_vary: bool = False
    val_images: int = 0
    start: ModelSpec | None = None
    trained_size: tuple[int, ...] | None = None
    same_task: bool = False  # as the model that the run starts from
    inherited_lr: float | None = None  # for fine-tuning, where the start has a size that our own weights come in
    has_classes: bool = True
    classifies_255: bool = False  # that mask value is one of the classes
    same_classes: bool = False
    enlargement: float = 1  # the pixels of the size that the study chose, over the usual
    measured: Any = None  # by the task, as it read the training data


Settings = TypeVar("Settings", bound=TrainConfig)
Recipe = Callable[[Any, RecipeInput], Any]  # takes and gives its task's settings


def clip(value: int, low: int, high: int) -> int:
    return max(low, min(value, high))


def epochs_of(config: TrainConfig, facts: RecipeInput) -> float:
    return config.total_steps(facts.images) / config.steps_per_epoch(facts.images)


def head_views(config: TrainConfig, images: int) -> int:
    """The number of views whose features a dense head is fitted to."""
    return max(min(HEAD_PIXELS // prod(config.image_size), HEAD_VIEWS_PER_IMAGE * images), 8)


def with_batch(config: Settings, facts: RecipeInput, batch_size: int) -> Settings:
    """A batch never exceeds the data, whoever asked for it."""
    batch_size = min(config.with_defaults(batch_size=batch_size).batch_size, facts.images)
    return config.replacing(batch_size=batch_size)
