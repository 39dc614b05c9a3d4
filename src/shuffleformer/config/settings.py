"""Every setting of a training run. The flags, the keys of a config file and `train`'s arguments all come from here."""

import os
import re
import reprlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, NonNegativeInt, PositiveInt, ValidationError

from shuffleformer.config.sizes import STANDARD_ARGUMENTS
from shuffleformer.config.weights import PRETRAINED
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
        raise ValueError("give three bands, as in 4,3,2, or one for grey")
    return bands * (3 // len(bands))


def as_model_text(value: Any) -> Any:
    """A Path is a folder even where it reads like a model's name."""
    if isinstance(value, Path):
        return os.path.join(os.curdir, value) if str(value) == value.name else str(value)
    return value


Side = Annotated[int, Field(ge=8, le=8192)]
Size = Annotated[tuple[Side, ...], BeforeValidator(_height_and_width)]
Share = Annotated[float, Field(ge=0, le=1)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]
Amount = Annotated[float, Field(ge=0)]
Bands = Annotated[tuple[PositiveInt, ...], BeforeValidator(_three_bands)]
Column = Annotated[
    str, BeforeValidator(lambda value: ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value))
]
Name = Annotated[str, BeforeValidator(as_model_text)]

MODEL_ARGUMENTS = tuple(STANDARD_ARGUMENTS)
TEACHER_SETTINGS = ("unlabelled", "teacher_size", "feature_weight", "logit_weight")


def chosen(neutral: Any, how: str = "from the recipe") -> Any:
    """A setting that has no one default. --help says `how` it is chosen; where nothing chooses, it is `neutral`."""
    return Field(neutral, json_schema_extra={"chosen": how})


class TrainConfig(BaseModel):
    """What all tasks share. Each task's settings are a subclass, and `of` gives an instance of all of those."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    data: Path | None = None
    """The folder of images and labels. Its layout and the task are detected."""
    out: Path | None = None
    """The run folder to create. It gets the models best/ and last/, and report.html."""
    val: Path | None = None
    """A separate folder of validation data, in any layout. It replaces the validation split of --data."""
    labels: Path | None = None
    """The label table, annotation file or mask folder. Needed only if it is not found, or if there are several."""
    file_column: Column | None = None
    """The label table's column of file names, by heading or number."""
    label_column: Column | None = None
    """The label table's column of labels, by heading or number; or several 0/1 columns, as in "cat,dog"."""
    layout: str = "auto"
    """The format of the data, if it is not detected: class-folders, table, mask-folders, coco, yolo, voc, labelme,
    cvat, label-studio, cityscapes, box-table, run-lengths, parquet or webdataset."""
    bands: Bands | None = None
    """For multi-band images, the bands to use as red, green and blue, counted from 1, as in 4,3,2."""
    task: str = ""  # this and the next get their choices from the tasks
    """What to predict: one class per image, several classes per image, a class per pixel, or a box per object."""
    recipe: str = ""
    """The defaults for all settings that you leave out. finetune starts from trained weights. The others train from
    scratch unless you give --init: default suits small data, and imagenet and ade20k are the paper's."""
    model: Name = chosen("shuffleformer_minute", PRETRAINED)
    """A ShuffleFormer or any other timm model. A name with a tag, such as resnet18.a1_in1k, starts from those
    pretrained weights. A name without a tag starts from random weights."""
    from_scratch: bool = False
    """Start from random weights, which needs far more images. The model is then shuffleformer_minute by default."""
    freeze: bool = False
    """Freeze the backbone and train only the head. For a ShuffleFormer classifier this takes seconds, and needs no
    PyTorch."""
    fit_head: bool = chosen(False)
    """Before fine-tuning, fit the head to the frozen backbone's features. That model is evaluated as step 0."""
    init: Name | None = None
    """Fine-tune this model: a run folder, a model folder, hf-hub:OWNER/NAME or a pretrained timm name."""
    teacher: Name | None = chosen(None, "with --distil, the source of the weights")
    """Distil from this model while training: anything that --init takes, or a transformers vision model as
    OWNER/NAME. Not for detectors."""
    distil: bool = chosen(False, "on for a classifier with the pretrained weights")
    """While fine-tuning, also distil from the model that the pretrained weights were derived from (their donor). For
    weights that you made with pretrain, give them as --init and their donor as --teacher."""
    unlabelled: Path | None = None
    """A folder of unlabelled images, on which the model learns from the teacher. Without --data, the result is a
    backbone for --init."""
    teacher_size: Size | None = chosen(None, "from the teacher")
    """The teacher's input size in pixels: one side, or height and width."""
    feature_weight: Amount = chosen(32)
    """The weight of the distillation loss on the teacher's features."""
    teacher_head: bool = True
    """If a classifier's teacher does not know your classes, fit a head for them to the teacher's features."""
    logit_weight: Amount = chosen(0.25)
    """The weight of the distillation loss on the teacher's logits, if it has logits for your classes."""
    num_classes: Annotated[int, Field(ge=2)] | None = chosen(None, "from the data")
    """The number of classes. With masks, it also says that each mask value is a class."""
    val_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.2
    """The fraction of the images held out for validation, if the data has no validation split."""
    group: Column = "auto"
    """Keep the images of one part, patient or clip on one side of the validation split. Give a column's heading,
    folder, none, or a regex that captures the id in the file name, such as '^(.+)_'. auto looks for an id column,
    for ids in file names, and for very similar images."""
    find_split: bool = True
    """Also look for a train/val/test split in lists of file names, in folders inside the class folders, and in table
    columns with any heading. --no-find-split ignores those."""
    allow_unused: bool = False
    """Continue even if more than 3, and more than 5%, of the examples lack their image or label, or are unusable.
    They are still reported."""

    epochs: PositiveInt | None = chosen(None)
    """The number of passes over the training images."""
    steps: PositiveInt | None = chosen(None)
    """The number of optimiser steps, instead of --epochs."""
    patience: PositiveInt | None = None
    """Stop early after this many evaluations without a better validation score."""
    calibrate: bool = True
    """After training, fit the temperature, the thresholds and the limits for `unsure` on the validation images. It
    needs at least 10 of them."""
    eval_every: PositiveInt | None = chosen(None)
    """The number of steps between evaluations."""
    batch_size: PositiveInt = chosen(64)
    """The number of images per optimiser step, over all processes together."""
    accumulate: PositiveInt = 1
    """Gradient accumulation: split each batch into this many parts, to save memory."""
    image_size: Size = chosen((224, 224))
    """The input size in pixels: one side, or height and width. For segmenters and detectors, the crop size."""

    weight_init: Literal["standard", "quick"] = chosen("standard")
    """The random initialisation. quick has larger feed-forward weights and smaller mixer weights, and learns faster
    in short runs."""
    optimizer: Literal["muon", "adamw"] = chosen("adamw")
    """The optimiser. muon uses Muon for the weight matrices and AdamW for the rest."""
    lr: Annotated[float, Field(gt=0)] = chosen(1e-3)
    """The peak learning rate."""
    backbone_rate: Annotated[float, Field(gt=0, le=1)] = chosen(1)
    """The backbone's learning rate, as a fraction of --lr."""
    layer_decay: Annotated[float, Field(gt=0, le=1)] = chosen(1)
    """Layer-wise learning rate decay: each layer's rate, as a fraction of the next layer's."""
    relative_lr: bool = chosen(False)
    """Scale each pretrained tensor's learning rate by the RMS of its values, so that small weights survive."""
    frozen_stages: Annotated[int, Field(ge=0, le=3)] = chosen(0)
    """Freeze this many of a trained ShuffleFormer's first stages, from 0 to 3. Training is then faster."""
    schedule: Literal["cosine", "linear"] = chosen("cosine")
    """How the learning rate decays after the warm-up."""
    warmup_epochs: Amount = chosen(0)
    """The length of the linear warm-up, in epochs."""
    warmup_lr: Amount = chosen(0)
    """The learning rate at the start of the warm-up."""
    min_lr: Amount = chosen(0)
    """The learning rate at the end of training."""
    weight_decay: Amount = chosen(0.05)
    """Decoupled weight decay. One-dimensional parameters, position embeddings and bias tables get none."""
    betas: tuple[BelowOne, BelowOne] = chosen((0.9, 0.999))
    """AdamW's betas. The first is also Muon's momentum."""
    muon_refresh: PositiveInt = chosen(1)
    """The number of steps between updates of Muon's whitening matrices. 1 is standard Muon; more is faster."""
    ema: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Evaluate and save an exponential moving average of the weights, with this decay, such as 0.999."""
    keep_start: BelowOne = chosen(0)
    """Like --ema, but given as the fraction that the initial weights still have in the average at the end. It
    reduces overfitting. 0 is off."""
    class_weights: str | None = chosen(None)
    """Class weights in the loss: balanced (inverse frequency), sqrt (its square root), none, or "cat=1,dog=3"."""

    flip: bool = chosen(True, "on, unless flipping swaps two classes")
    """Flip training images left to right at random. Use --no-flip for text, or if left and right matter."""
    crop: bool = chosen(True, "on, but when fine-tuning only if it scores better")
    """Train on random crops; a classifier then predicts on a centre crop. --no-crop resizes the whole image instead."""
    jitter: Share = chosen(0)
    """The strength of random changes in brightness and contrast, from 0 to 1."""
    smoothing: BelowOne = chosen(0)
    """Label smoothing, such as 0.1. 0 is off."""

    mixer: Literal["shuffle", "dwconv", "pool", "shift"] | None = chosen(None, "shuffle")
    """The token mixer: shuffle mixing, depthwise convolution, pooling or shift."""
    kernel_size: PositiveInt | None = chosen(None, "5")
    """The token mixer's kernel size, an odd number."""
    alpha: PositiveInt | None = chosen(None, "2")
    """The pixel shuffle's upscaling factor. Its square must divide the width of every stage."""
    norm: Literal["layer", "batch", "rms"] | None = chosen(None, "layer")
    """The normalisation layer: LayerNorm, BatchNorm or RMSNorm."""
    residual: Literal["pre", "post", "b2t"] | None = chosen(None, "pre")
    """The form of a block: pre-norm, post-norm, or post-norm with a bottom-to-top connection."""
    ls_init_value: Amount | None = None
    """Add LayerScale, with this initial value."""
    drop_path: BelowOne | None = chosen(None)
    """The stochastic depth rate. It replaces the model's own."""

    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """The random seed for initialisation, data order, augmentation and the validation split."""
    device: str = "auto"
    """auto, cpu, mps, cuda or cuda:N. auto tries CUDA, then MPS, then the CPU."""
    precision: Literal["auto", "fp32", "bf16", "fp16", "int16"] = "auto"
    """The number format. auto picks the fastest for the device. int16 trains a ShuffleFormer on the built-in CPU
    engine, with integer matrix products."""
    workers: NonNegativeInt | None = chosen(None, "from the number of cores")
    """The number of processes that load images, per device. With 0, the main process loads them."""
    cache_gb: Amount | None = None
    """The limit in GB of the disk cache of decoded training images. 0 is off. By default, runs of 3 epochs or more
    cache data that takes under 4 GB."""
    compile: bool | None = None
    """Compile the training step with torch.compile."""

    @staticmethod
    def whole() -> Any:
        """The class with every task's settings. Tasks build on this module, so they are looked up only now."""
        return resolve_name("shuffleformer.tasks.registry:all_settings")()

    def __reduce__(self) -> tuple[Any, ...]:
        return TrainConfig.of, (self.given(),)  # that class has no name to be pickled by

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        try:
            config = cls.whole().model_validate(values)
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

    def changed(self, names: Iterable[str]) -> list[str]:
        """Those of these settings that do not have their neutral value."""
        return [name for name in names if getattr(self, name) != type(self).model_fields[name].default]

    def files(self) -> dict[str, Path]:
        """The files and folders that it reads."""
        return {name: value for name, value in self if isinstance(value, Path) and name != "out"}

    def leaves_the_start_open(self) -> bool:
        """Whether nothing says which weights to start from, so that the pretrained ones may be taken."""
        named = {"model", "weight_init"} & self.given().keys() or self.init or self.model_arguments()
        return not (named or self.from_scratch or self.given().get("recipe", "finetune") != "finetune")

    @property
    def inference_precision(self) -> str:
        """For a frozen or saved model. Where training is in int16, the engines choose."""
        return "auto" if self.precision == "int16" else self.precision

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
        return f"There is no setting '{name}'.{did_you_mean(name, TrainConfig.whole().model_fields)}"
    reason = problem["msg"].replace("Input", "it").removeprefix("Value error, ")
    return f"{flag(name)} cannot be {reprlib.repr(problem['input'])}: {reason}."
