"""How `train --help` presents the settings: in groups, a newcomer's first, and with their defaults."""

from typing import Annotated, Any

from cyclopts import Group, Parameter
from pydantic import create_model

from shuffleformer.config.settings import MODEL_ARGUMENTS, PRETRAINED, TASK_SETTINGS, TEACHER_SETTINGS, TrainConfig

_TITLES = {
    "Start here": ("data", "out", "model", "epochs", "image_size", "freeze", "from_scratch"),
    "Data": (
        *("val", "val_fraction", "holdout", "labels", "file_column", "label_column", "layout", "bands"),
        *("task", "num_classes", "class_weights"),
    ),
    "Starting from other models": (
        *("init", "fit_head", "keep_start", "backbone_rate", "layer_decay"),
        *("teacher", *TEACHER_SETTINGS),
    ),
    "Length and optimiser": (
        *(
            "recipe",
            "steps",
            "patience",
            "calibrate",
            "eval_every",
            "batch_size",
            "weight_init",
            "optimizer",
            "lr",
            "schedule",
        ),
        *("warmup_epochs", "warmup_lr", "min_lr", "weight_decay", "betas", "muon_refresh", "ema", "seed"),
    ),
    "Augmentation": ("flip", "crop", "jitter", "smoothing", "drop_path"),
    "Classifiers": TASK_SETTINGS["classify"],
    "Segmenters": TASK_SETTINGS["segment"],
    "Variants of the model": MODEL_ARGUMENTS,
    "Machine": ("device", "precision", "workers", "accumulate", "cache_gb", "compile"),
}
GROUPS = {title: Group(title, sort_key=number) for number, title in enumerate(_TITLES)}
FIRST = GROUPS["Start here"]

# The neutral value of these would mislead, since a recipe or the data replaces it.
_CHOSEN = {
    "holdout": "content",
    "model": PRETRAINED,
    "task": "from the data",
    "num_classes": "from the data",
    "workers": "from the cores",
} | dict.fromkeys(
    (
        *("epochs", "eval_every", "batch_size", "image_size", "weight_init", "optimizer", "lr", "schedule", "betas"),
        *("warmup_epochs", "warmup_lr", "min_lr", "muon_refresh", "class_weights", "crop_area", "jitter", "mixup"),
        *("fit_head", "keep_start", "backbone_rate", "layer_decay", "teacher_head"),
        *("smoothing", "drop_path", "fit", "scale_range", "max_class_share", "photometric"),
    ),
    "from the recipe",
)
_MODELS_OWN = {"mixer": "shuffle", "kernel_size": "5", "alpha": "2", "norm": "layer", "residual": "pre"}


def _flag(name: str, title: str) -> Any:
    field = TrainConfig.model_fields[name]
    shown = (_CHOSEN | _MODELS_OWN).get(name, field.default is not None and str(field.default))
    presented = Parameter(group=GROUPS[title], help=field.description, show_default=shown)
    return Annotated[field.rebuild_annotation(), presented], None


# Only for parsing: what was given goes on as `train`'s arguments.
TrainFlags: Any = create_model(
    "TrainFlags", **{name: _flag(name, title) for title, names in _TITLES.items() for name in names}
)
