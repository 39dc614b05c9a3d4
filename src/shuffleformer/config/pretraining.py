"""Every setting of `pretrain`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, NonNegativeInt, PositiveInt, ValidationError

from shuffleformer.config.settings import Amount, Bands, Name, Size, TrainConfig, explain
from shuffleformer.config.weights import CONVNEXT
from shuffleformer.errors import UserError, did_you_mean

Folders = Annotated[
    tuple[Path, ...], BeforeValidator(lambda value: [value] if isinstance(value, str | Path) else value)
]


class PretrainConfig(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    data: Folders = ()
    """Folders of photos, at any depth. No labels are needed."""
    bands: Bands | None = None
    """Which bands of a file are red, green and blue, counted from 1, as in 4,3,2."""
    out: Path | None = None
    """The run folder to create."""
    model: Name | None = None
    """The ShuffleFormer size to build. It must have the donor's widths. The default is the nearest to it in depth."""
    donor: Name = CONVNEXT.reference
    """The trained ConvNeXt or Swin that the weights come from: a timm name, OWNER/NAME on the Hub, or a folder."""
    teacher: Name | None = None
    """A second model, whose features are distilled too. It can be anything that `train --teacher` takes."""
    init: Name | None = None
    """Skip the layer-by-layer fit, and distil this model further, such as the last/ of an earlier run."""

    fit_views: PositiveInt = 4096
    """The number of random crops that the last stage is fitted on. Earlier stages use fewer."""
    steps: PositiveInt = 300
    """Steps of distillation after the fit."""
    batch_size: PositiveInt = 64
    """Crops per step, over all processes together."""
    image_size: Size = (128, 128)
    """The size of the crops in pixels: one side, or height and width."""
    scales: Annotated[tuple[Annotated[float, Field(ge=0.125, le=1)], ...], Field(min_length=1)] = (1,)
    """Fractions of --image-size. Each part of a batch is resized to one of them, at random. Repeats count."""
    crop_area: Annotated[float, Field(gt=0, le=1)] = 0.25
    """The least share of a photo that a random crop covers."""
    rand_augment: str | None = None
    """A timm RandAugment policy for the distillation, such as rand-m7-mstd0.5-inc1."""
    mixup: Amount = 0
    """Mixup's alpha for the distillation; 0 is off. It helps runs that pass over their photos many times."""
    frozen_stages: Annotated[int, Field(ge=0, le=3)] = 2
    """Leave this many early stages as they were fitted. That saves time, and suits a short distillation."""
    lr: Annotated[float, Field(gt=0)] = 0.004
    """The peak learning rate, as a share of each tensor's size at the start."""
    schedule: Literal["linear", "constant"] = "linear"
    """After the warm-up, the rate falls to zero or stays. A constant run is finished by a second one with --init."""
    warmup_steps: NonNegativeInt = 8
    """The number of steps over which the learning rate rises to its peak."""
    eval_every: PositiveInt = 100
    """Steps between evaluations."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Fixes the order, the crops and the held-out photos."""

    device: str = "auto"
    """auto, cpu, mps, cuda or cuda:N."""
    precision: Literal["auto", "fp32", "bf16", "fp16", "int16"] = "auto"
    """auto is the fastest on the device. int16 trains on the native engine, with matrix products in integers."""
    workers: NonNegativeInt | None = None
    """Processes that load images, per device."""
    accumulate: PositiveInt = 1
    """Work through each batch in this many parts, to save memory."""
    cache_gb: Amount = 0
    """Keep up to this much of the decoded photos on disk."""
    compile: bool | None = None
    """Run the training step through torch.compile."""

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        for name in values.keys() - cls.model_fields.keys():
            raise UserError(f"pretrain has no setting '{name}'.{did_you_mean(name, cls.model_fields)}")
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise UserError(explain(error)) from None

    def given(self) -> dict[str, Any]:
        return self.model_dump(exclude_unset=True)

    def for_loop(self, images: int) -> TrainConfig:
        """The same run, in the terms of the training loop."""
        common = self.model_dump(
            include=TrainConfig.whole().model_fields.keys() - {"data", "model", "init", "schedule"}
        )
        common |= {
            "optimizer": "muon",
            "relative_lr": True,
            "betas": (0.9, 0.95),
            "weight_decay": 0,
            "muon_refresh": 12,
        }
        config = TrainConfig.of(common | {"schedule": "linear", "min_lr": self.lr * (self.schedule == "constant")})
        warmup = min(self.warmup_steps, self.steps - 1)
        return config.replacing(
            warmup_epochs=warmup / config.steps_per_epoch(images), warmup_lr=self.lr / (warmup + 1), logit_weight=0
        )
