"""A detector's recipes."""

from math import prod

from shuffleformer.console import say
from shuffleformer.tasks.detection.settings import DetectorSettings
from shuffleformer.tasks.detection.sizes import ObjectSizes
from shuffleformer.tasks.recipes import Recipe, RecipeInput, clip, epochs_of, head_views, with_batch

CPU_PIXELS, GPU_PIXELS = 55e6, 2e9  # that fine-tuning sees in all
EVALUATIONS = 4


def _with_view(config: DetectorSettings, facts: RecipeInput) -> DetectorSettings:
    if not facts.takes_any_size:
        config = config.with_defaults(image_size=facts.trained_size or 224)
    sizes: ObjectSizes = facts.measured
    is_sized = "image_size" in config.given()
    largest = max(config.image_size) if is_sized else 256 if facts.on_cpu else 640
    if not config.crop:
        return config.with_defaults(image_size=largest)
    if not (config.scale or config.fit):
        side = round(sizes.longest_side)
        usual = sizes.fitted((side, side)) if (follows := sizes.follow_their_images()) else sizes
        # A larger view than the image needs, which a user asked for or a GPU can afford, is filled with detail.
        scale = max(
            usual.best_scale(largest), largest / side if is_sized else 0 if facts.on_cpu else min(largest / side, 1)
        )
        fit = (clip(round(side * scale), 32, 8192),) * 2
        config = config.replacing(**{"fit": fit} if follows else {"scale": min(float(f"{scale:.2g}"), 16)})
    seen = sizes.fitted(config.fit, config.scale or 1)
    before, after = ("{:.0f}×{:.0f}".format(*some.images[0]) for some in (sizes, seen))
    change = "keeps its size" if before == after else f"is resized to {after}"
    say(f"Scale   an image of {before} px {change}, and training takes crops of that")
    return config.with_defaults(image_size=seen.best_crop(largest))


def _shared(config: DetectorSettings, facts: RecipeInput, length: float, most_epochs: int) -> DetectorSettings:
    config = with_batch(config, facts, 4 if facts.on_cpu else 16)
    view, sizes = prod(config.image_size), facts.measured.fitted(config.fit, config.scale or 1)
    views_of_an_image = max(float(sizes.images.prod(1).mean()) / view, 1) if config.crop else 1
    per_epoch = config.steps_per_epoch(facts.images)
    affordable = length * (CPU_PIXELS if facts.on_cpu else GPU_PIXELS) / (config.batch_size * view)
    steps = min(max(affordable, 2 * per_epoch), most_epochs * per_epoch * views_of_an_image)
    config = config.with_defaults(steps=round(steps))
    # Whole images cost far more than crops, so evaluations are few, and a small share of the run.
    total, epochs = config.total_steps(facts.images), epochs_of(config, facts)
    evaluation_in_steps = max(facts.val_images, 1) * views_of_an_image / (2 * config.batch_size)
    evaluations = clip(int(0.1 * total / evaluation_in_steps), 1, EVALUATIONS)
    return config.with_defaults(
        eval_every=-(-total // evaluations) if evaluations < epochs and not config.patience else None,
        optimizer="muon",
        muon_refresh=2 if facts.on_cpu else 1,
        betas=(0.9, 0.95),
        schedule="linear",
        warmup_epochs=round(epochs / 10, 3),
        warmup_lr=1e-6,
        drop_path=0,
        scale_range=(0.8, 1.25),
        jitter=0.2,
        class_weights="sqrt",
    )


def default(config: DetectorSettings, facts: RecipeInput) -> DetectorSettings:
    """From scratch."""
    return _shared(_with_view(config, facts), facts, 3, 100).with_defaults(weight_init="quick", lr=2e-3)


def finetune(config: DetectorSettings, facts: RecipeInput) -> DetectorSettings:
    """The pyramid and the head first, on frozen features; then the backbone too."""
    config = _with_view(config, facts)
    is_new = facts.trained_size is not None and not (facts.same_task and facts.same_classes)
    # With --freeze the fit is all the training, so it must take in every image.
    is_enough = not (config.steps or config.epochs) and head_views(config, facts.images) >= facts.images
    config = config.with_defaults(fit_head=is_new and (is_enough or not config.freeze))
    if facts.inherited_lr:
        config = config.with_defaults(relative_lr=True, frozen_stages=2 if facts.on_cpu else 0)
    return _shared(config, facts, 1, 30).with_defaults(lr=1e-3, backbone_rate=0.3, layer_decay=0.9)


RECIPES: dict[str, Recipe] = {"default": default, "finetune": finetune}
