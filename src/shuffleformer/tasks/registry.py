"""The tasks, by name."""

from functools import cache
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, create_model

from shuffleformer.config.settings import TrainConfig, flag
from shuffleformer.datasets.options import Options
from shuffleformer.datasets.targets import Targets
from shuffleformer.errors import UserError
from shuffleformer.tasks.classification.task import TASK as CLASSIFICATION
from shuffleformer.tasks.detection.task import TASK as DETECTION
from shuffleformer.tasks.multilabel.task import TASK as MULTILABEL
from shuffleformer.tasks.segmentation.task import TASK as SEGMENTATION

# The first is that of a backbone, and of any model that does not name its task.
TASKS = {task.name: task for task in (CLASSIFICATION, MULTILABEL, SEGMENTATION, DETECTION)}


def all_settings() -> type[TrainConfig]:
    return _settings_of(*TASKS)


@cache
def _settings_of(*names: str) -> type[TrainConfig]:
    tasks = [TASKS[name] for name in names]
    recipes = tuple(dict.fromkeys(recipe for task in tasks for recipe in task.recipes))
    choices = {"task": (names, "from the data"), "recipe": (recipes, "finetune from trained weights, else default")}
    fields: dict[str, Any] = {
        name: (
            Literal[values],
            Field(values[0], description=TrainConfig.model_fields[name].description, json_schema_extra={"chosen": how}),
        )
        for name, (values, how) in choices.items()
    }
    bases = tuple(dict.fromkeys(task.settings for task in reversed(tasks) if task.own_settings))
    return create_model("Settings", __base__=bases, **fields)


def foreign_settings(task: str) -> dict[str, str]:
    """Those that only other tasks have, each with the first such task."""
    others = {name: other.name for other in reversed(TASKS.values()) for name in other.own_settings}
    return {name: other for name, other in others.items() if name not in TASKS[task].own_settings}


def check_settings(config: TrainConfig, task: str) -> None:
    """Refuse a setting that this task would ignore."""
    foreign = foreign_settings(task)
    for name in config.changed(foreign):
        raise UserError(f"{flag(name)} is for --task {foreign[name]}, but the task is {task}.")


def task_of(targets: Targets) -> str:
    return next(name for name, task in TASKS.items() if isinstance(targets, task.labels.TARGETS))


def options_for(task: str | None, **said: Any) -> Options:
    """For reading the labels of a task, or of whichever the data has."""
    flags = {one.labels.TARGETS: f"--task {name}" for name, one in reversed(TASKS.items())}
    said["labels"] = None if said.get("labels") is None else Path(said["labels"]).expanduser()
    return Options(**said, targets=TASKS[task].labels.TARGETS if task else None, flags=flags)
