"""Recipes: each fills in the settings that the user left out."""

from collections.abc import Callable
from dataclasses import dataclass
from math import log2, prod

from shuffleformer.config.settings import TrainConfig
from shuffleformer.errors import UserError


@dataclass(frozen=True)
class Situation:
    """What a recipe may size itself to."""

    images: int
    short_side: int
    on_cpu: bool
    takes_any_size: bool = True
    sizes_vary: bool = False
    val_images: int = 0
    trained_size: tuple[int, ...] | None = None
    trained_task: str | None = None


def _clip(value: int, low: int, high: int) -> int:
    return max(low, min(value, high))


def _epochs(config: TrainConfig, situation: Situation) -> float:
    return config.total_steps(situation.images) / config.steps_per_epoch(situation.images)


def _with_batch(config: TrainConfig, situation: Situation, batch_size: int) -> TrainConfig:
    """A batch never exceeds the data, whoever asked for it."""
    batch_size = min(config.with_defaults(batch_size=batch_size).batch_size, situation.images)
    return TrainConfig.of(config.given() | {"batch_size": batch_size})


def imagenet(config: TrainConfig, situation: Situation) -> TrainConfig:
    """The paper's classification recipe."""
    config = _with_batch(config, situation, 256).with_defaults(epochs=300)
    return config.with_defaults(
        image_size=224,
        optimizer="adamw",
        betas=(0.9, 0.999),
        weight_decay=0.05,
        lr=3.75e-4,
        schedule="cosine",
        warmup_epochs=min(5, _epochs(config, situation) / 2),
        warmup_lr=1e-6,
        min_lr=1e-5,
        crop_area=0.08,
        rand_augment="rand-m9-mstd0.5-inc1",
        mixup=0.8,
        cutmix=1.0,
        smoothing=0.1,
        erase=0.25,
        eval_crop=0.875,
    )


def default(config: TrainConfig, situation: Situation) -> TrainConfig:
    """From scratch, on a few thousand images."""
    side = _clip(situation.short_side // 32 * 32, 32, 128 if situation.on_cpu else 224)
    batch_size = 256 if situation.images > 100_000 else 2 ** int(log2(_clip(situation.images // 40, 8, 128)))
    config = _with_batch(config, situation, batch_size).with_defaults(
        image_size=side if situation.takes_any_size else 224,
        epochs=_clip(
            (100_000 if situation.on_cpu else 500_000) // situation.images, 10, 30 if situation.on_cpu else 100
        ),
    )
    epochs = _epochs(config, situation)
    long = epochs > 30
    return config.with_defaults(
        weight_init="quick",
        optimizer="muon",
        lr=round(4e-3 * min(config.batch_size / 128, 1) ** 0.5 / (2 if long else 1), 4),
        betas=(0.9, 0.95),
        muon_refresh=max(256 // config.batch_size, 1) if situation.on_cpu else 1,
        schedule="linear",
        warmup_epochs=round(epochs / 10, 3),
        warmup_lr=1e-6,
        crop_area=0.35 if long else 0.6,
        jitter=0.3 if long else 0,
        mixup=0.4 if long else 0,
        smoothing=0.1,
        **({} if long else {"drop_path": 0}),
    )


def finetune(config: TrainConfig, situation: Situation) -> TrainConfig:
    """Gentle, from trained weights and at the size that they were trained at."""
    config = _with_batch(config, situation, _clip(situation.images // 8, 8, 32)).with_defaults(
        image_size=situation.trained_size or 224, epochs=_clip(20_000 // situation.images, 5, 20)
    )
    return config.with_defaults(
        optimizer="adamw",
        lr=3e-4,
        warmup_epochs=round(_epochs(config, situation) / 10, 3),
        warmup_lr=1e-6,
        crop_area=0.5,
        smoothing=0.1,
    )


def ade20k(config: TrainConfig, situation: Situation) -> TrainConfig:
    """The paper's segmentation recipe, after PVT."""
    return _with_batch(config, situation, 16).with_defaults(
        steps=80_000,
        eval_every=8_000,
        image_size=512,
        optimizer="adamw",
        betas=(0.9, 0.999),
        lr=1e-4,
        weight_decay=1e-4,
        schedule="cosine",
        fit=(2048, 512),
        scale_range=(0.5, 2),
        max_class_share=0.75,
        photometric=True,
    )


def _for_masks(config: TrainConfig, situation: Situation, steps: int) -> TrainConfig:
    """What the recipes for a user's own masks share: sizes, scale, augmentation and when to evaluate."""
    side = _clip(situation.short_side // 32 * 32, 32, 192 if situation.on_cpu else 384)
    config = _with_batch(config, situation, 4 if situation.on_cpu else 8).with_defaults(image_size=side)
    config = config.with_defaults(steps=min(steps, 100 * config.steps_per_epoch(situation.images)))
    # Tiles and frames of one size keep their pixels' scale. Large or mixed photos are brought to one.
    short_side = min(situation.short_side, max(2 * min(config.image_size), 512), 2048)
    if situation.sizes_vary or short_side < situation.short_side:
        config = config.with_defaults(fit=(4 * short_side, short_side))
    # Whole images cost far more than crops: evaluate each epoch only if that stays a small share of the run.
    total = config.total_steps(situation.images)
    evaluation_in_steps = situation.val_images * short_side**2 / (2 * config.batch_size * prod(config.image_size))
    evaluations = max(int(0.1 * total / max(evaluation_in_steps, 1e-9)), 1)
    epochs = _epochs(config, situation)
    return config.with_defaults(
        eval_every=-(-total // evaluations) if evaluations < epochs else None,
        warmup_epochs=round(epochs / 10, 3),
        warmup_lr=1e-6,
        scale_range=(0.7, 1.6),
        max_class_share=0.75,
        jitter=0 if epochs > 30 else 0.2,
        photometric=epochs > 30,
        class_weights="sqrt",
    )


def default_for_masks(config: TrainConfig, situation: Situation) -> TrainConfig:
    """From scratch, on a few hundred masks."""
    return _for_masks(config, situation, 1500 if situation.on_cpu else 4000).with_defaults(
        weight_init="quick",
        optimizer="muon",
        lr=2e-3,
        betas=(0.9, 0.95),
        muon_refresh=2 if situation.on_cpu else 1,
        schedule="linear",
        drop_path=0,
    )


def finetune_for_masks(config: TrainConfig, situation: Situation) -> TrainConfig:
    """Gentle, from a trained backbone or segmenter."""
    if situation.trained_task == "segment":
        config = config.with_defaults(image_size=situation.trained_size)
    return _for_masks(config, situation, 1000 if situation.on_cpu else 2000).with_defaults(optimizer="adamw", lr=3e-4)


RECIPES: dict[tuple[str, str], Callable[[TrainConfig, Situation], TrainConfig]] = {
    ("classify", "default"): default,
    ("classify", "finetune"): finetune,
    ("classify", "imagenet"): imagenet,
    ("segment", "default"): default_for_masks,
    ("segment", "finetune"): finetune_for_masks,
    ("segment", "ade20k"): ade20k,
}


def settle_task(config: TrainConfig, has_masks: bool) -> TrainConfig:
    """What must be known before the data can be read: the task, and how ADE20K writes its labels."""
    if config.recipe == "ade20k":
        config = config.with_defaults(task="segment", label_shift=True)
    config = config.with_defaults(task="segment" if has_masks else "classify")
    if (config.task, config.recipe) not in RECIPES:
        raise UserError(f"--recipe {config.recipe} is not for the task {config.task}.")
    config.check_task()
    return config


def apply_recipe(config: TrainConfig, situation: Situation) -> TrainConfig:
    config = config.with_defaults(recipe="finetune" if situation.trained_size else "default")
    return RECIPES[config.task, config.recipe](config, situation)
