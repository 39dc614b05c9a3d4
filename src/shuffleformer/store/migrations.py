"""All that is known of older formats. Each function turns what a release stored into what is stored today."""

from pathlib import Path
from typing import Any

from shuffleformer.config.files import read_values
from shuffleformer.outputs import LEDGER, Outputs

# A run of version 1 that did not store these ran without them.
_ONCE_UNSTORED = {
    **{"calibrate": False, "fit_head": False, "teacher_head": False, "distil": False, "relative_lr": False},
    **{"keep_start": 0, "backbone_rate": 1, "layer_decay": 1, "frozen_stages": 0, "layout": "plain"},
}
_ONCE_UNSTORED_BY_SEGMENTERS = {"pyramid": "wide", "object_crops": 0, "true_areas": False}


def upgrade_settings(values: dict[str, Any], version: int, *, to_resume: bool) -> dict[str, Any]:
    """A run that goes on keeps what it ran with. Any other takes today's defaults for what its file does not say."""
    if version >= 2:
        return values
    if to_resume:
        values = _ONCE_UNSTORED | {"find_split": False, "allow_unused": True} | values
        values = (_ONCE_UNSTORED_BY_SEGMENTERS if values.get("task") == "segment" else {}) | values
    if values.get("layout") == "plain":
        values = values | {"layout": "mask-folders" if values.get("task") == "segment" else "class-folders"}
    return {name: value for name, value in values.items() if name != "holdout"}


def upgrade_spec(fields: dict[str, Any], version: int) -> dict[str, Any]:
    """Version 2 only added keys. Before version 3, outlines were drawn in the order of their file.

    Nor did a model say that it had learnt from the full range of 16 bits.
    """
    if version < 3:
        fields = fields | {"pixels": fields.get("pixels", {}) | {"may_be_deep": True}}
    if version < 3 and "masks" in fields:
        return fields | {"masks": fields["masks"] | {"smaller_on_top": False}}
    return fields


def upgrade_progress(facts: dict[str, Any]) -> dict[str, Any]:
    """Before the precision was stored, it was bf16 wherever the device had that. Top-1 picked a classifier's best/."""
    if facts["format_version"] >= 2:
        return facts
    classifies = facts["spec"].get("task") == "classify" and facts["spec"]["classes"] and "donor" not in facts["inputs"]
    best_by = "top1" if classifies else ""
    return {"precision": "bf16", "best_by": best_by} | facts | {"spec": upgrade_spec(facts["spec"], 2)}


def earlier_run(run: Path | None) -> Path | None:
    """In an ablation that a release began, a model of this run's seed, whose split and rules the others must share."""
    if not run or not (recipe := run.expanduser().parent.parent / "recipe.yaml").is_file():
        return None
    models = sorted(recipe.parent.glob("*/seed-*/best"))
    model = next((model for model in models if model.parent.name == run.name), None)
    return model if model and read_values(recipe)[1] < 2 else None


def adopt_outputs(settings: Path, *names: str) -> None:
    """The first run and ablation folders had no ledger, so the pages beside their `settings` are entered into one."""
    if not settings.with_name(LEDGER).exists() and "layout" not in read_values(settings)[0]:
        for name in (name for name in names if settings.with_name(name).is_file()):
            Outputs(settings.parent).enter(name, settings.with_name(name).read_bytes())
