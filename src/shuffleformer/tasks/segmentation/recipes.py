"""A segmenter's recipes."""

from functools import partial
from math import ceil, prod
from typing import Any

from shuffleformer.console import say
from shuffleformer.errors import UserError
from shuffleformer.store.spec import ModelSpec
from shuffleformer.tasks.recipes import Recipe, RecipeInput, clip, epochs_of, with_batch
from shuffleformer.tasks.segmentation.areas import VIEW_SIDE, area_views
from shuffleformer.tasks.segmentation.settings import NARROW, SegmenterSettings
from shuffleformer.tasks.segmentation.study import LONGEST, MaskStudy

LOGIT_STRIDE = 4


def ade20k(config: SegmenterSettings, facts: RecipeInput) -> SegmenterSettings:
    """The paper's segmentation recipe, after PVT."""
    return with_batch(config, facts, 16).with_defaults(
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


def _with_scale(config: SegmenterSettings, facts: RecipeInput, study: MaskStudy) -> SegmenterSettings:
    """Tiles and frames of one size keep their pixels. Large or mixed images are brought to one size, if they can be."""
    if "fit" in config.given() or not config.crop:
        return config
    usual = min(facts.short_side, max(2 * min(config.image_size), 512), 2048)
    # A scene without a background has large classes too, which gain from crops that show more of it.
    least_width = LOGIT_STRIDE * (1 if study.background is None else 2)
    needed = ceil(least_width / study.smallest / 32) * 32 if study.smallest else 0
    side = max(usual, needed)
    if side < 0.8 * facts.short_side or (side == usual and (facts.sizes_vary or side < facts.short_side)):
        config = config.with_defaults(fit=(min(LONGEST * side, 8192), side) if side <= 4096 else None)
    if study.smallest:
        seen = f"are resized to fit {config.fit[0]}×{config.fit[1]}" if config.fit else "keep their size"
        width = study.smallest * (config.fit[1] if config.fit else facts.short_side)
        say(f"Scale   images {seen}; the smallest objects ('{study.smallest_class}') are {width:.0f} px wide")
    return config


def _with_flips(config: SegmenterSettings, study: MaskStudy) -> SegmenterSettings:
    if not study.mirrored or "flip" in config.given():
        return config
    say("Flips   none, since flipping would swap '{}' and '{}'".format(*study.mirrored))
    return config.replacing(flip=False)


def _shared(config: SegmenterSettings, facts: RecipeInput, steps: int) -> SegmenterSettings:
    """What the recipes for a user's own masks share: sizes, scale, augmentation and when to evaluate."""
    side, study = clip(facts.short_side // 32 * 32, 32, 192 if facts.on_cpu else 384), facts.measured or MaskStudy()
    config = with_batch(config, facts, 4 if facts.on_cpu else 8).with_defaults(image_size=side)
    config = config.with_defaults(steps=min(steps, 100 * config.steps_per_epoch(facts.images)))
    config = _with_flips(_with_scale(config, facts, study), study)
    short_side = min(config.fit) if config.fit else facts.short_side if config.crop else min(config.image_size)
    # Whole images cost far more than crops: evaluate each epoch only if that stays a small share of the run.
    total = config.total_steps(facts.images)
    views = area_views(facts.images, facts.val_images)
    pixels = facts.val_images * short_side**2 + views * min(short_side, VIEW_SIDE) ** 2
    evaluation_in_steps = pixels / (2 * config.batch_size * prod(config.image_size))
    evaluations = max(int(0.1 * total / max(evaluation_in_steps, 1e-9)), 1)
    epochs = epochs_of(config, facts)
    return config.with_defaults(
        eval_every=-(-total // evaluations) if evaluations < epochs else None,
        warmup_epochs=round(epochs / 10, 3),
        warmup_lr=1e-6,
        scale_range=(0.7, 1.6),
        max_class_share=0.75,
        object_crops=0.5,
        pyramid="narrow",
        true_areas="class_weights" not in config.given(),  # the user's own weights are meant to favour a class
        jitter=0 if epochs > 30 else 0.2,
        photometric=epochs > 30,
        class_weights="sqrt",
    )


def _quick_learning(facts: RecipeInput) -> dict[str, Any]:
    muon = {"optimizer": "muon", "muon_refresh": 2 if facts.on_cpu else 1, "betas": (0.9, 0.95)}
    return muon | {"lr": 2e-3, "schedule": "linear", "drop_path": 0}


def default(config: SegmenterSettings, facts: RecipeInput) -> SegmenterSettings:
    """From scratch, on a few hundred masks."""
    config = _shared(config, facts, 1500 if facts.on_cpu else 4000)
    return config.with_defaults(weight_init="quick", **_quick_learning(facts))


def finetune(config: SegmenterSettings, facts: RecipeInput) -> SegmenterSettings:
    """Gentle with what is trained already. A new head learns as fast as from scratch."""
    if facts.same_task:
        config = config.with_defaults(image_size=facts.trained_size, optimizer="adamw", lr=3e-4)
    else:
        config = config.with_defaults(backbone_rate=0.15, **_quick_learning(facts))
    if facts.inherited_lr:
        config = config.with_defaults(relative_lr=True, frozen_stages=2 if facts.on_cpu and not facts.same_task else 0)
    if config.distil:
        config = config.with_defaults(feature_weight=0.3)
    return _shared(config, facts, 900 if facts.on_cpu else 2000).with_defaults(layer_decay=0.9)


def _as_its_start(config: SegmenterSettings, start: ModelSpec) -> SegmenterSettings:
    """A trained segmenter keeps its layers, its scale and its view."""
    pyramid, crops = "narrow" if start.network == NARROW else "wide", start.preprocessing.crop_mode != "squash"
    if config.given().get("pyramid", pyramid) != pyramid:
        raise UserError(f"The segmenter that the run starts from has the {pyramid} pyramid. Leave --pyramid out.")
    return config.with_defaults(pyramid=pyramid, fit=start.fit, crop=crops)


def _prepared(recipe: Recipe, config: SegmenterSettings, facts: RecipeInput) -> SegmenterSettings:
    if facts.classifies_255 and config.ignore_index == 255:  # or the stored settings would ignore a class
        config = config.replacing(ignore_index=None)
    return recipe(_as_its_start(config, facts.start) if facts.same_task and facts.start else config, facts)


RECIPES: dict[str, Recipe] = {recipe.__name__: partial(_prepared, recipe) for recipe in (default, finetune, ade20k)}
