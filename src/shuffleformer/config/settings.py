"""Every setting of a training run. The flags, the keys of a config file and `train`'s arguments all come from here."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, NonNegativeInt, PositiveInt, ValidationError

from shuffleformer.errors import UserError, did_you_mean


def _height_and_width(value: Any) -> Any:
    text = " ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    sides = re.split(r"[\sxX×]+", text.strip())
    if len(sides) not in (1, 2):
        raise ValueError("give one side, or height and width")
    return sides[0], sides[-1]


def _three_bands(value: Any) -> Any:
    text = " ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    bands = re.split(r"[\s,]+", text.strip())
    if len(bands) not in (1, 3):
        raise ValueError("give three, as in 4,3,2, or one for grey")
    return bands * (3 // len(bands))


def as_model_text(value: Any) -> Any:
    """A Path is a folder even where it reads like a model's name."""
    if isinstance(value, Path):
        return os.path.join(os.curdir, value) if str(value) == value.name else str(value)
    return value


Side = Annotated[int, Field(ge=8, le=8192)]
Scale = Annotated[float, Field(gt=0, le=16)]
Size = Annotated[tuple[Side, ...], BeforeValidator(_height_and_width)]
Share = Annotated[float, Field(ge=0, le=1)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]
Amount = Annotated[float, Field(ge=0)]
Bands = Annotated[tuple[PositiveInt, ...], BeforeValidator(_three_bands)]
Column = Annotated[
    str, BeforeValidator(lambda value: ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value))
]
Name = Annotated[str, BeforeValidator(as_model_text)]

PRETRAINED = "shuffleformer_tiny_light.swin_distilled"
MODEL_ARGUMENTS = ("mixer", "kernel_size", "alpha", "norm", "residual", "ls_init_value")
TEACHER_SETTINGS = ("unlabelled", "teacher_size", "feature_weight", "teacher_head", "logit_weight")
TASK_SETTINGS = {
    "classify": ("crop_area", "eval_crop", "rand_augment", "mixup", "cutmix", "erase"),
    "segment": (
        *("ignore_index", "label_shift", "binary_masks", "class_names", "color_table"),
        *("fit", "scale_range", "max_class_share", "photometric", "loss"),
    ),
}
TASK_SETTINGS["multilabel"] = TASK_SETTINGS["classify"]


class TrainConfig(BaseModel):
    """A field's default is the neutral value, which holds where neither the user nor the recipe gives one."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    data: Path | None = None
    """The folder of images."""
    out: Path | None = None
    """The run folder to create."""
    val: Path | None = None
    """A folder of validation data, in any layout, instead of the data's own."""
    labels: Path | None = None
    """The table, the COCO file or the folder that holds the labels, if it is not found or there are several."""
    file_column: Column | None = None
    """The column that names the photos, by heading or number."""
    label_column: Column | None = None
    """The column of labels, or several of 0 and 1, as in "cat,dog"."""
    layout: str = "auto"
    """How to read the data: class-folders, mask-folders, table, coco, yolo, labelme, voc and others."""
    bands: Bands | None = None
    """Which bands of a file are red, green and blue, counted from 1, as in 4,3,2."""
    task: Literal["classify", "multilabel", "segment"] = "classify"
    """What to learn: a class for each image, any number of them, or one for each pixel."""
    recipe: Literal["default", "finetune", "imagenet", "ade20k"] = "default"
    """Fills in every setting that you leave out. Starting from trained weights, the default is finetune."""
    model: Name = "shuffleformer_minute"
    """A timm name. With a tag, as in resnet18.a1_in1k, it starts from those weights; without one, from scratch."""
    from_scratch: bool = False
    """Start from random weights, with shuffleformer_minute unless --model names another."""
    freeze: bool = False
    """Train only the head, on the pretrained features. For a classifier this takes seconds."""
    fit_head: bool = False
    """First fit the head to the frozen features, and count that as the first evaluation."""
    init: Name | None = None
    """Fine-tune this model: a run folder, a model folder, hf-hub:OWNER/NAME or a pretrained timm name."""
    teacher: Name | None = None
    """Also learn from this model: anything that --init takes, or a vision model of transformers, by OWNER/NAME."""
    unlabelled: Path | None = None
    """A folder of further images, for the teacher alone to explain. Without --data, the result is a backbone."""
    teacher_size: Size | None = None
    """The size at which the teacher sees each crop."""
    feature_weight: Amount = 32
    """The weight of matching the teacher's features."""
    teacher_head: bool = False
    """Give a teacher that lacks your classes a head fitted to them."""
    logit_weight: Amount = 0.25
    """The weight of matching the teacher's logits, where it knows the classes or has a head fitted to them."""
    num_classes: Annotated[int, Field(ge=2)] | None = None
    """The number of classes, which is otherwise found from the data."""
    val_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.2
    """The share of the images to hold out where the data has no validation split."""
    holdout: Literal["content", "position"] = "position"
    """How they are chosen. By content, copies stay together and a photo keeps its side as the data grows."""

    epochs: PositiveInt | None = None
    """Passes over the data."""
    steps: PositiveInt | None = None
    """Optimiser steps, instead of --epochs."""
    patience: PositiveInt | None = None
    """Stop after this many evaluations without a better score."""
    calibrate: bool = False
    """At the end, fit a classifier's temperature and the limits of unsure to the validation images."""
    eval_every: PositiveInt | None = None
    """Steps between evaluations."""
    batch_size: PositiveInt = 64
    """Images per optimiser step, over all processes together."""
    accumulate: PositiveInt = 1
    """Work through each batch in this many parts, to save memory."""
    image_size: Size = (224, 224)
    """One side, or height and width."""

    weight_init: Literal["standard", "quick"] = "standard"
    """How new weights start. quick has larger feed-forward layers and smaller mixers, and learns sooner."""
    optimizer: Literal["muon", "adamw"] = "adamw"
    """Muon updates the weight matrices and leaves the rest to AdamW."""
    lr: Annotated[float, Field(gt=0)] = 1e-3
    """The peak learning rate."""
    backbone_rate: Annotated[float, Field(gt=0, le=1)] = 1
    """The learning rate of all but the head, as a share of --lr."""
    layer_decay: Annotated[float, Field(gt=0, le=1)] = 1
    """Each layer's learning rate, as a share of the next one's."""
    schedule: Literal["cosine", "linear"] = "cosine"
    """How the learning rate falls after the warm-up."""
    warmup_epochs: Amount = 0
    """The length of the linear warm-up."""
    warmup_lr: Amount = 0
    """The learning rate at the start."""
    min_lr: Amount = 0
    """The learning rate at the end."""
    weight_decay: Amount = 0.05
    """Decoupled decay, on all but one-dimensional parameters, position embeddings and bias tables."""
    betas: tuple[BelowOne, BelowOne] = (0.9, 0.999)
    """AdamW's betas. The first is also Muon's momentum."""
    muon_refresh: PositiveInt = 1
    """Steps between recomputations of Muon's whitening matrices; 1 is plain Muon."""
    ema: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Evaluate and save a moving average of the weights with this decay, such as 0.999."""
    keep_start: BelowOne = 0
    """Evaluate and save a moving average in which the first weights still have this share at the end; 0 is off."""
    class_weights: str | None = None
    """Weights in the loss: balanced, sqrt (its square root), or by name, as in "cat=1,dog=3"."""

    flip: bool = True
    """Mirror images at random. Switch it off for text."""
    crop: bool = True
    """Crop images. With --no-crop the whole image is resized, in evaluation and prediction too."""
    crop_area: Annotated[float, Field(gt=0, le=1)] = 0.08
    """The least share of an image that a random crop covers."""
    eval_crop: Annotated[float, Field(ge=0.05, le=1)] = 0.875
    """The share of the short side that evaluation and prediction see."""
    jitter: Share = 0
    """The strength of random brightness and contrast."""
    rand_augment: str | None = None
    """A timm RandAugment policy, such as rand-m9-mstd0.5-inc1, or "none"."""
    mixup: Amount = 0
    """Mixup's alpha; 0 is off."""
    cutmix: Amount = 0
    """CutMix's alpha; 0 is off."""
    erase: Share = 0
    """The chance that a random patch of an image becomes noise."""
    smoothing: BelowOne = 0
    """Label smoothing."""

    ignore_index: NonNegativeInt | None = 255
    """The mask value of pixels that do not count. Unless you give it, 255 is a class where it looks like one."""
    label_shift: bool = False
    """Mask value 0 is ignored and 1 is the first class, as in ADE20K."""
    binary_masks: bool = False
    """Masks are 0 for background and 255 for foreground."""
    class_names: Path | None = None
    """A text file with one class name per line; DATA/classes.txt if it exists."""
    color_table: Path | None = None
    """A text file with one class per line, as in "sky 70 130 180", for reading colour masks."""
    fit: tuple[Side, Side] | None = None
    """Scale each image so that its long and short side fit into these two lengths."""
    scale_range: tuple[Scale, Scale] = (1, 1)
    """The least and greatest random scale before cropping."""
    max_class_share: Annotated[float, Field(gt=0, le=1)] = 1
    """Draw a crop again, up to ten times, while one class covers this share of it."""
    photometric: bool = False
    """Random brightness, contrast, saturation and hue."""
    loss: Literal["ce", "focal", "dice", "ce+dice", "focal+dice"] = "ce"
    """Cross-entropy, or for small objects focal loss, Dice loss or a sum."""

    mixer: Literal["shuffle", "dwconv", "pool", "shift"] | None = None
    """ShuffleFormer's token mixer."""
    kernel_size: PositiveInt | None = None
    """The mixer's kernel size, odd. The paper's is 5."""
    alpha: PositiveInt | None = None
    """The shuffle factor. The paper's is 2."""
    norm: Literal["layer", "batch", "rms"] | None = None
    """ShuffleFormer's normalisation."""
    residual: Literal["pre", "post", "b2t"] | None = None
    """Where the norms and residual connections sit."""
    ls_init_value: Amount | None = None
    """Switch LayerScale on, starting from this value."""
    drop_path: BelowOne | None = None
    """The stochastic depth rate, instead of the model's own."""

    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Fixes the weights, the order, the augmentation and the held-out split."""
    device: str = "auto"
    """auto, cpu, mps, cuda or cuda:N."""
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    """auto is bf16 where that is faster than fp32."""
    workers: NonNegativeInt | None = None
    """Processes that load images, per device."""
    cache_gb: Amount | None = None
    """Keep up to this much of the decoded training images on disk; 0 is off. Data under 4 GB gets it unasked."""
    compile: bool | None = None
    """Run the training step through torch.compile."""

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        try:
            config = cls.model_validate(values)
        except ValidationError as error:
            raise UserError(explain(error)) from None
        if config.epochs and config.steps:
            raise UserError("Give --epochs or --steps, not both.")
        if config.ema and config.keep_start:
            raise UserError("Give --ema or --keep-start, not both.")
        return config

    def given(self) -> dict[str, Any]:
        """The values that were set, as opposed to left neutral."""
        return self.model_dump(exclude_unset=True)

    def replacing(self, **values: Any) -> Self:
        return self.of(self.given() | values)

    def with_defaults(self, **defaults: Any) -> Self:
        """This config, with `defaults` wherever nothing was set."""
        if self.epochs or self.steps:
            defaults = {name: value for name, value in defaults.items() if name not in ("epochs", "steps")}
        elif "epochs" in defaults or "steps" in defaults:
            return self.of(defaults | self.model_dump(exclude_unset=True, exclude={"epochs", "steps"}))
        return self.of(defaults | self.given())

    def check_task(self, own_task: str) -> None:
        """Refuse a setting that this run would ignore."""
        for name in TEACHER_SETTINGS:
            if not self.teacher and getattr(self, name) != type(self).model_fields[name].default:
                raise UserError(f"{flag(name)} needs a --teacher, such as resnet18.a1_in1k.")
        for task, names in TASK_SETTINGS.items():
            for name in names:
                if name not in TASK_SETTINGS[own_task] and getattr(self, name) != type(self).model_fields[name].default:
                    raise UserError(f"{flag(name)} is for --task {task}, but the task is {own_task}.")

    def applicable(self) -> dict[str, Any]:
        """The settings that bear on this run, as plain values."""
        idle = {name for names in TASK_SETTINGS.values() for name in names} - set(TASK_SETTINGS[self.task])
        return self.model_dump(
            mode="json", exclude=idle.union(() if self.teacher else TEACHER_SETTINGS), exclude_none=True
        )

    def leaves_the_start_open(self) -> bool:
        """Whether nothing says which weights to start from, so that the pretrained ones may be taken."""
        named = {"model", "weight_init"} & self.given().keys() or self.init or self.model_arguments()
        return not (named or self.from_scratch or self.given().get("recipe", "finetune") != "finetune")

    def model_arguments(self) -> dict[str, Any]:
        return self.model_dump(include=set(MODEL_ARGUMENTS), exclude_none=True)

    def steps_per_epoch(self, images: int) -> int:
        return -(-images // self.batch_size)

    def total_steps(self, images: int) -> int:
        if self.freeze and self.fit_head:
            return 0
        return self.steps or (self.epochs or 1) * self.steps_per_epoch(images)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def explain(error: ValidationError) -> str:
    """The first problem, in one line."""
    problem = error.errors()[0]
    name = str(problem["loc"][0])
    if problem["type"] == "extra_forbidden":
        return f"There is no setting '{name}'.{did_you_mean(name, TrainConfig.model_fields)}"
    reason = problem["msg"].replace("Input", "it").removeprefix("Value error, ")
    return f"{flag(name)} cannot be {problem['input']!r}: {reason}."
