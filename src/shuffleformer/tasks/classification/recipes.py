"""A classifier's recipes."""

from math import log2

from shuffleformer.tasks.classification.settings import ClassifierSettings
from shuffleformer.tasks.framing import size_for_trained_weights
from shuffleformer.tasks.recipes import Recipe, RecipeInput, clip, epochs_of, with_batch

EVALUATIONS = 3
FEW_IMAGES, FEW_VAL_IMAGES = 2_000, 100
TIME_FOR_DETAIL = 2  # a run at a larger size than usual takes this many times as long, or one epoch


def imagenet(config: ClassifierSettings, facts: RecipeInput) -> ClassifierSettings:
    """The paper's classification recipe."""
    config = with_batch(config, facts, 256).with_defaults(epochs=300)
    return config.with_defaults(
        image_size=224,
        optimizer="adamw",
        betas=(0.9, 0.999),
        weight_decay=0.05,
        lr=3.75e-4,
        schedule="cosine",
        warmup_epochs=min(5, epochs_of(config, facts) / 2),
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


def _balanced(config: ClassifierSettings, facts: RecipeInput) -> ClassifierSettings:
    return config.with_defaults(class_weights="balanced") if facts.has_classes else config


def default(config: ClassifierSettings, facts: RecipeInput) -> ClassifierSettings:
    """From scratch, on a few thousand images."""
    side = clip(facts.short_side // 32 * 32, 32, 128 if facts.on_cpu else 224)
    batch_size = 256 if facts.images > 100_000 else 2 ** int(log2(clip(facts.images // 40, 8, 128)))
    config = with_batch(_balanced(config, facts), facts, batch_size).with_defaults(
        image_size=side if facts.takes_any_size else 224,
        epochs=clip((100_000 if facts.on_cpu else 500_000) // facts.images, 10, 30 if facts.on_cpu else 100),
    )
    epochs = epochs_of(config, facts)
    long = epochs > 30
    return config.with_defaults(
        weight_init="quick",
        optimizer="muon",
        lr=round(4e-3 * min(config.batch_size / 128, 1) ** 0.5 / (2 if long else 1), 4),
        betas=(0.9, 0.95),
        muon_refresh=max(256 // config.batch_size, 1) if facts.on_cpu else 1,
        schedule="linear",
        warmup_epochs=round(epochs / 10, 3),
        warmup_lr=1e-6,
        crop_area=0.35 if long else 0.6,
        jitter=0.3 if long else 0,
        mixup=0.4 if long else 0,
        smoothing=0.1,
        **({} if long else {"drop_path": 0}),
    )


def finetune(config: ClassifierSettings, facts: RecipeInput) -> ClassifierSettings:
    """The head first, then everything: gently, and more gently the earlier the layer."""
    config = with_batch(config, facts, clip(facts.images // 12, 8, 32 if facts.on_cpu else 64))
    trained = facts.trained_size or (224, 224)
    usual = clip((2_000 if facts.on_cpu else 20_000) // facts.images, 3, 20)
    config = _balanced(config, facts).with_defaults(
        image_size=size_for_trained_weights(facts.short_side, trained, facts.on_cpu)
        if facts.takes_any_size
        else trained,
        epochs=clip(round(TIME_FOR_DETAIL * usual / facts.enlargement), 1, usual),
        fit_head=facts.has_classes and facts.trained_size is not None,
    )
    epochs = epochs_of(config, facts)
    if config.distil:  # the donor's features of each crop already keep a few images from being overfitted
        config = config.with_defaults(feature_weight=10, logit_weight=0.5, keep_start=0, smoothing=0, layer_decay=1)
        config = config.with_defaults(betas=(0.9, 0.95), frozen_stages=2 if facts.on_cpu else 0)
    if facts.inherited_lr:
        config = config.with_defaults(lr=facts.inherited_lr, relative_lr=True, smoothing=0.1, drop_path=0)
    if config.fit_head and not config.ema and facts.images <= FEW_IMAGES:
        # A high rate learns more from few images, and the start in the average takes back what it overlearns.
        config = config.with_defaults(keep_start=0.3)
    if config.keep_start:
        config = config.with_defaults(lr=7e-4, smoothing=0)
    # The best of many scores on a few images is mostly the luckiest.
    evaluations = 1 if (config.keep_start or config.distil) and facts.val_images < FEW_VAL_IMAGES else EVALUATIONS
    rarely = epochs > EVALUATIONS and not config.patience
    return config.with_defaults(
        eval_every=-(-config.total_steps(facts.images) // evaluations) if rarely else None,
        optimizer="adamw",
        lr=3e-4,
        layer_decay=0.85,
        warmup_epochs=round(epochs / 10, 3),
        warmup_lr=1e-6,
        crop_area=0.35,
        smoothing=0.1,
    )


RECIPES: dict[str, Recipe] = {"default": default, "finetune": finetune, "imagenet": imagenet}
