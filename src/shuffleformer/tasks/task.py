"""All that a task owns. Each task's folder has one of these in task.py. Reading it needs no torch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from shuffleformer.config.settings import TrainConfig
from shuffleformer.store.spec import ModelKind
from shuffleformer.tasks.inference import Inference, Prediction
from shuffleformer.tasks.labels import Labels
from shuffleformer.tasks.linear_head import LinearHead
from shuffleformer.tasks.recipes import Recipe
from shuffleformer.tasks.review import Reviewer

if TYPE_CHECKING:
    from shuffleformer.tasks.base import Training


@dataclass(frozen=True)
class Task:
    name: str
    title: str  # of its settings in --help
    settings: type[TrainConfig]
    recipes: Mapping[str, Recipe]
    labels: Labels
    model: ModelKind
    training_class: str  # module:class, imported on demand since it needs torch
    inference: type[Inference]
    in_words: Callable[[Prediction, int], str | None]  # a prediction with so many guesses; None if it is not its own
    columns: Mapping[str, tuple[str, str]]  # of the report's classes: each key's title and format. The first ranks them
    findings: Path  # the template of its part of the report
    implied: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # by a recipe, and needed to read the data
    distils: bool = False  # from the donor of the pretrained weights, unasked
    head: LinearHead | None = None  # where it answers once for the whole image, from pooled features
    reviewer: type[Reviewer] | None = None  # for audit, where it takes a trained model to judge the labels
    best_by: str = ""  # the score that picks best/, where that is not its main one

    @property
    def score_for_best(self) -> str:
        return self.best_by or self.inference.score

    @property
    def training(self) -> "type[Training]":
        return resolve_name(self.training_class)

    @property
    def own_settings(self) -> list[str]:
        return [name for name in self.settings.model_fields if name not in TrainConfig.model_fields]
