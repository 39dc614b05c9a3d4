"""How `train --help` presents the settings: in groups, a newcomer's first, and with their defaults."""

from typing import Annotated, Any

from cyclopts import Group, Parameter
from pydantic import create_model

from shuffleformer.config.settings import MODEL_ARGUMENTS, TEACHER_SETTINGS, TrainConfig
from shuffleformer.tasks.registry import TASKS


def _by_task() -> dict[str, list[str]]:
    """A setting that several tasks have stands once, under all their titles."""
    groups: dict[str, list[str]] = {}
    for name in dict.fromkeys(name for task in TASKS.values() for name in task.own_settings):
        first, *others = dict.fromkeys(task.title for task in TASKS.values() if name in task.own_settings)
        groups.setdefault(" and ".join([first, *map(str.lower, others)]), []).append(name)
    return groups


_TITLES = {
    "Start here": ("data", "out", "model", "init", "freeze", "epochs", "image_size", "group", "flip"),
    "Data": (
        *("task", "val", "val_fraction", "find_split", "labels", "file_column", "label_column", "layout", "bands"),
        *("allow_unused", "num_classes", "class_weights"),
    ),
    "Training length and evaluation": ("steps", "batch_size", "patience", "eval_every", "calibrate", "seed"),
    "Hardware": ("device", "precision", "workers", "accumulate", "cache_gb", "compile"),
    "Augmentation and regularisation": ("crop", "jitter", "smoothing", "drop_path"),
    **_by_task(),
    "Initial weights and fine-tuning": (
        *("from_scratch", "weight_init", "fit_head", "frozen_stages", "backbone_rate", "layer_decay", "relative_lr"),
        "keep_start",
    ),
    "Optimiser": (
        *("optimizer", "lr", "schedule", "warmup_epochs", "warmup_lr", "min_lr", "weight_decay", "betas"),
        *("muon_refresh", "ema"),
    ),
    "Distillation": ("distil", "teacher", "teacher_head", *TEACHER_SETTINGS),
    "The paper's experiments: recipes and model variants": ("recipe", *MODEL_ARGUMENTS),
}
GROUPS = {title: Group(title, sort_key=number) for number, title in enumerate(_TITLES)}
FIRST = GROUPS["Start here"]


def _flag(name: str, title: str, **changes: Any) -> Any:
    field = TrainConfig.whole().model_fields[name]
    shown = (
        field.json_schema_extra["chosen"]
        if field.json_schema_extra
        else field.default is not None and str(field.default)
    )
    presented = {"group": GROUPS[title], "help": field.description, "show_default": shown} | changes
    return Annotated[field.rebuild_annotation(), Parameter(**presented)], None


def _flags(**changes: dict[str, Any]) -> Any:
    """Only for parsing: what was given goes on as the function's arguments."""
    flags = {name: _flag(name, title, **changes.get(name, {})) for title, names in _TITLES.items() for name in names}
    return create_model("Flags", **flags)


# ablate trains from scratch, and chooses the variants itself.
_NOT_ABLATED = ("init", "freeze", "fit_head", "frozen_stages", "from_scratch", "distil", *MODEL_ARGUMENTS)

TrainFlags: Any = _flags()
AblateFlags: Any = _flags(
    model={"help": "The ShuffleFormer size whose variants are trained.", "show_default": "shuffleformer_minute"},
    **{name: {"show": False} for name in _NOT_ABLATED},
)
