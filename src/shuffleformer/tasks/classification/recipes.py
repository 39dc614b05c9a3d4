"""A classifier's recipes."""

from math import log2

from shuffleformer.config.recipes import Recipe, Situation, clip, epochs_of, with_batch
from shuffleformer.config.settings import TrainConfig

EVALUATIONS = 3
FEW_IMAGES, FEW_VAL_IMAGES = 2_000, 100


def imagenet(config: TrainConfig, situation: Situation) -> TrainConfig:
    """The paper's classification recipe."""
    config = with_batch(config, situation, 256).with_defaults(epochs=300)
    return config.with_defaults(
        image_size=224,
        optimizer="adamw",
        betas=(0.9, 0.999),
        weight_decay=0.05,
        lr=3.75e-4,
        schedule="cosine",
        warmup_epochs=min(5, epochs_of(config, situation) / 2),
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
    side = clip(situation.short_side // 32 * 32, 32, 128 if situation.on_cpu else 224)
    batch_size = 256 if situation.images > 100_000 else 2 ** int(log2(clip(situation.images // 40, 8, 128)))
    config = with_batch(config, situation, batch_size).with_defaults(
        image_size=side if situation.takes_any_size else 224,
        epochs=clip(
            (100_000 if situation.on_cpu else 500_000) // situation.images, 10, 30 if situation.on_cpu else 100
        ),
    )
    epochs = epochs_of(config, situation)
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


def _size_for_trained_weights(situation: Situation) -> tuple[int, ...]:
    """Small photos are enlarged, since the weights know objects at a larger scale. A CPU is spared large ones."""
    trained = situation.trained_size or (224, 224)
    side = clip(situation.short_side // 32 * 32, 96, 128 if situation.on_cpu else 224)
    keeps = situation.same_classes or not situation.takes_any_size or side >= min(trained)
    return trained if keeps else (side, side)


def finetune(config: TrainConfig, situation: Situation) -> TrainConfig:
    """The head first, then everything: gently, and more gently the earlier the layer."""
    config = with_batch(config, situation, clip(situation.images // 12, 8, 32 if situation.on_cpu else 64))
    config = config.with_defaults(
        image_size=_size_for_trained_weights(situation),
        epochs=clip((2_000 if situation.on_cpu else 20_000) // situation.images, 3, 20),
        fit_head=situation.has_classes and situation.trained_size is not None,
    )
    epochs = epochs_of(config, situation)
    if situation.inherited:  # twice this rate already costs them accuracy
        config = config.with_defaults(lr=1e-4, smoothing=0.1, drop_path=0)
    if config.fit_head and not config.ema and situation.images <= FEW_IMAGES:
        # A high rate learns more from few images, and the start in the average takes back what it overlearns.
        config = config.with_defaults(keep_start=0.3)
    if config.keep_start:
        config = config.with_defaults(lr=7e-4, smoothing=0)
    # The best of many scores on a few photos is mostly the luckiest.
    evaluations = 1 if config.keep_start and situation.val_images < FEW_VAL_IMAGES else EVALUATIONS
    rarely = epochs > EVALUATIONS and not config.patience
    return config.with_defaults(
        eval_every=-(-config.total_steps(situation.images) // evaluations) if rarely else None,
        optimizer="adamw",
        lr=3e-4,
        layer_decay=0.85,
        warmup_epochs=round(epochs / 10, 3),
        warmup_lr=1e-6,
        crop_area=0.35,
        smoothing=0.1,
    )


RECIPES: dict[str, Recipe] = {"default": default, "finetune": finetune, "imagenet": imagenet}
