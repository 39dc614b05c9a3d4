"""From a request and its data to every setting of a run. Making a plan reads no file and draws no number."""

import statistics
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from shuffleformer.config.settings import TEACHER_SETTINGS, TrainConfig, flag
from shuffleformer.config.sizes import SIZES
from shuffleformer.config.weights import PRETRAINED, weights_named
from shuffleformer.console import say
from shuffleformer.datasets.dataset import Dataset
from shuffleformer.errors import UserError, some_of
from shuffleformer.images.preprocessing import Preprocessing
from shuffleformer.store.spec import ModelSpec, has_fixed_size
from shuffleformer.tasks.framing import Framing
from shuffleformer.tasks.recipes import RecipeInput
from shuffleformer.tasks.registry import TASKS
from shuffleformer.training.request import Request

if TYPE_CHECKING:
    from shuffleformer.teachers.base import Teacher


@dataclass(frozen=True)
class Plan:
    config: TrainConfig
    spec: ModelSpec


def make_plan(
    request: Request, data: Dataset, on_cpu: bool, start: ModelSpec | None = None, teacher: "Teacher | None" = None
) -> Plan:
    config = request.settings
    if request.stored is None:
        start_name = (config.init or config.model) if start else None
        if not data.classes and config.data:
            config = config.replacing(data=None, unlabelled=config.data)
        config = config.with_defaults(task=data.task, **({"model": start.architecture} if start else {}))
        config = _with_donor(config.with_defaults(**data.studied.settings), start_name)
        config = apply_recipe(config, _recipe_input(config, data, start, on_cpu))
        _check_start(config, data, start)
    if teacher:
        config = config.replacing(teacher_size=choose_teacher_size(config, teacher))
    elif config.distil:
        config = config.replacing(teacher_size=config.teacher_size or config.image_size)
    return Plan(config, specify(config, data, start))


def _with_donor(config: TrainConfig, start: str | None) -> TrainConfig:
    """Where the run is to go on learning from the donor of its start, that becomes its teacher."""
    weights = weights_named(start) if start else None
    if weights and not config.teacher and not config.freeze and config.given().get("recipe", "finetune") == "finetune":
        config = config.with_defaults(distil=bool(config.unlabelled) or TASKS[config.task].distils)
    if config.distil and not (start and (weights or config.teacher)):
        raise UserError(
            "--distil needs the pretrained weights. "
            "For weights that pretrain made, give them as --init, and its --donor as --teacher."
        )
    return (
        config.replacing(teacher=weights.donor.reference)
        if weights and config.distil and not config.teacher
        else config
    )


def _check_start(config: TrainConfig, data: Dataset, start: ModelSpec | None) -> None:
    for name in () if config.teacher else config.changed(TEACHER_SETTINGS):
        raise UserError(f"{flag(name)} needs --distil, or a --teacher such as resnet18.a1_in1k.")
    if config.frozen_stages and (start.architecture if start else None) not in SIZES:
        raise UserError(f"--frozen-stages needs a trained ShuffleFormer, such as --model {PRETRAINED}.")
    for name in ("freeze", "fit_head"):
        if getattr(config, name) and not (start and data.classes):
            raise UserError(f"{flag(name)} needs labels and trained weights, such as --model {PRETRAINED}.")
    if config.fit_head and not (TASKS[config.task].head or TASKS[config.task].training.fits_heads):
        raise UserError(f"--fit-head is not for the task {config.task}. With --freeze, it trains its head alone.")
    if config.teacher and not config.total_steps(len(data)):
        raise UserError("--freeze only fits the head, so a teacher would have no effect. Leave one of them out.")


def _recipe_input(config: TrainConfig, data: Dataset, start: ModelSpec | None, on_cpu: bool) -> RecipeInput:
    short_sides = [min(size) for size in data.sizes]
    return RecipeInput(
        images=len(data),
        short_side=statistics.median_low(short_sides),
        val_images=len(data.val),
        sizes_vary=max(short_sides) > 2 * min(short_sides),
        same_classes=start is not None and start.classes == data.classes,
        inherited_lr=weights.lr if start and (weights := weights_named(start.architecture)) else None,
        enlargement=data.studied.enlargement,
        has_classes=bool(data.classes),
        same_task=start is not None and start.task == data.task,
        classifies_255=bool(data.masks and 255 in (data.masks.values or ())),
        measured=data.measured,
        on_cpu=on_cpu,
        takes_any_size=not has_fixed_size(start.architecture if start else config.model),
        start=start,
        trained_size=start.preprocessing.input_size[1:] if start else None,
    )


def apply_recipe(config: TrainConfig, facts: RecipeInput) -> TrainConfig:
    config = config.with_defaults(recipe="finetune" if facts.trained_size else "default")
    recipes = TASKS[config.task].recipes
    if config.recipe not in recipes:
        raise UserError(f"--recipe {config.recipe} is not for the task {config.task}.")
    return recipes[config.recipe](config, facts)


def choose_teacher_size(config: TrainConfig, teacher: "Teacher") -> tuple[int, ...]:
    """The teacher's own size, up to twice the student's: beyond that it would cost more than the student."""
    own = teacher.size
    if not teacher.takes_any_size:
        if config.teacher_size not in (None, own):
            raise UserError(f"{config.teacher} takes only {own[0]}×{own[1]} images. Leave --teacher-size out.")
        return own
    # A segmenter's size is that of its crops, and says nothing of their scale.
    is_dense = any(TASKS[task].model.network for task in (config.task, teacher.task))
    factor = 1 if is_dense else min(min(own) / min(config.image_size), 2)
    return config.teacher_size or tuple(max(round(side * factor), 8) for side in config.image_size)


def specify(config: TrainConfig, data: Dataset, start: ModelSpec | None) -> ModelSpec:
    architecture = start.architecture if start else config.model
    arguments = dict(start.arguments) if start else config.model_arguments()
    if has_fixed_size(architecture):
        arguments["img_size"] = list(config.image_size)
    fields: dict[str, Any]
    if head := TASKS[config.task].head:
        fields = {"preprocessing": (framing := head.framing(config)).preprocessing()}
        if framing.pooling != (Framing.of(start).pooling if start else "avg"):
            arguments["global_pool"] = framing.pooling
    else:
        fields = TASKS[config.task].training.spec_fields(config, data)
    inherited = start.preprocessing.model_dump() if start else {}
    fields["preprocessing"] = Preprocessing(
        **inherited | fields["preprocessing"] | {"input_size": (3, *config.image_size)}
    )
    return ModelSpec(
        task=config.task,
        architecture=architecture,
        arguments=arguments,
        classes=data.classes,
        held_out=data.held_out,
        photos=data.photos,
        pixels=data.pixels,
        **fields,
    )


def announce(plan: Plan, data: Dataset, parameters: int, machine: str, teacher: str = "") -> None:
    config, steps = plan.config, plan.config.total_steps(len(data))
    size = "×".join(map(str, config.image_size))
    unlabelled = f", {len(data.unlabelled)} unlabelled" if data.unlabelled else ""
    if data.found_as:
        say(f"Layout  {data.found_as}; the task is {data.task}")
    say(f"Data    {len(data.train)} training{unlabelled} and {len(data.val)} validation images")
    if data.classes:
        say(f"Classes {len(data.classes)}: {some_of(data.classes)}")
    for note in data.studied.notes:
        say(note)
    say(f"Model   {plan.spec.architecture}, {parameters / 1e6:.1f}M parameters, on {machine}")
    if config.model == PRETRAINED:
        say(f"Start   the pretrained weights {PRETRAINED}. For random ones, add --from-scratch")
    if teacher:
        say(f"Teacher {teacher}")
    if not steps:
        say(f"Recipe  fit only the head, at {size} px")
        return
    epochs = steps / config.steps_per_epoch(len(data))
    say(
        f"Recipe  {config.recipe}: {'fit the head, then ' * config.fit_head}{epochs:.4g} epochs ({steps} steps), "
        f"batch {config.batch_size}, {size} px, {config.optimizer} at lr {config.lr:g}"
    )
