"""Recipes: each fills in the settings that the user left out."""

from collections.abc import Callable
from dataclasses import dataclass

from shuffleformer.config.settings import TrainConfig


@dataclass(frozen=True)
class Situation:
    """What a recipe may size itself to."""

    images: int
    short_side: int
    on_cpu: bool
    takes_any_size: bool = True
    trained_size: tuple[int, ...] | None = None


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
    batch_size = 256 if situation.images > 100_000 else _clip(situation.images // 8, 8, 64)
    config = _with_batch(config, situation, batch_size).with_defaults(
        image_size=side if situation.takes_any_size else 224,
        epochs=_clip(
            (100_000 if situation.on_cpu else 500_000) // situation.images, 10, 30 if situation.on_cpu else 100
        ),
    )
    epochs = _epochs(config, situation)
    long = epochs > 30
    return config.with_defaults(
        optimizer="muon",
        lr=2e-3,
        betas=(0.9, 0.95),
        muon_refresh=8 if situation.on_cpu else 1,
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


RECIPES: dict[str, Callable[[TrainConfig, Situation], TrainConfig]] = {
    "default": default,
    "finetune": finetune,
    "imagenet": imagenet,
}


def apply_recipe(config: TrainConfig, situation: Situation) -> TrainConfig:
    config = config.with_defaults(recipe="finetune" if situation.trained_size else "default")
    return RECIPES[config.recipe](config, situation)
