"""Every setting of `pretrain`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, NonNegativeInt, PositiveInt, ValidationError

from shuffleformer.config.settings import Amount, Bands, Name, Size, TrainConfig, explain
from shuffleformer.errors import UserError, did_you_mean

Folders = Annotated[
    tuple[Path, ...], BeforeValidator(lambda value: [value] if isinstance(value, str | Path) else value)
]

DEFAULT_DONOR = "hf-hub:microsoft/swin-tiny-patch4-window7-224"


class PretrainConfig(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    data: Folders = ()
    """Folders of photos, at any depth. No labels are needed."""
    bands: Bands | None = None
    """Which bands of a file are red, green and blue, counted from 1, as in 4,3,2."""
    out: Path | None = None
    """The run folder to create."""
    model: Name | None = None
    """The size to build. It is the donor's own unless you name a deeper one of the same widths."""
    donor: Name = DEFAULT_DONOR
    """The Swin to inherit from: OWNER/NAME on the Hub, a folder or a timm name, from transformers or timm."""
    teacher: Name | None = None
    """A second model, whose last map is learnt too. It can be anything that `train --teacher` takes."""
    init: Name | None = None
    """Skip the fit, and go on distilling this model, such as the last/ of an earlier run."""

    fit_views: PositiveInt = 4096
    """Random crops for the least-squares fit."""
    steps: PositiveInt = 300
    """Steps of distillation after the fit."""
    batch_size: PositiveInt = 64
    """Views per step, over all processes together."""
    image_size: Size = (112, 112)
    """One side, or height and width."""
    crop_area: Annotated[float, Field(gt=0, le=1)] = 0.25
    """The least share of a photo that a random crop covers."""
    rand_augment: str | None = None
    """A timm RandAugment policy for the distillation's views, such as rand-m7-mstd0.5-inc1."""
    mixup: Amount = 0
    """Mixup's alpha for those views; 0 is off. Both are for runs that pass over their photos many times."""
    frozen_stages: Annotated[int, Field(ge=0, le=3)] = 2
    """Leave this many early stages as they were fitted. That saves time, and suits a short distillation."""
    lr: Annotated[float, Field(gt=0)] = 0.004
    """The peak learning rate, as a share of each tensor's size at the start."""
    schedule: Literal["linear", "constant"] = "linear"
    """After the warm-up, the rate falls to zero or stays. A constant run is finished by a second one with --init."""
    warmup_steps: NonNegativeInt = 8
    """The length of the linear warm-up."""
    eval_every: PositiveInt = 100
    """Steps between evaluations."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Fixes the order, the crops and the held-out photos."""

    device: str = "auto"
    """auto, cpu, mps, cuda or cuda:N."""
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    """auto is bf16 where that is faster than fp32."""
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

    def applicable(self) -> dict[str, Any]:
        """What the report shows."""
        return {"model": f"A ShuffleFormer from {self.donor}"} | self.model_dump(mode="json", exclude_none=True)

    def for_loop(self, photos: int) -> TrainConfig:
        """The same run, in the terms of the training loop."""
        common = self.model_dump(include=TrainConfig.model_fields.keys() - {"data", "model", "init", "schedule"})
        config = TrainConfig.of(common | {"schedule": "linear", "min_lr": self.lr * (self.schedule == "constant")})
        warmup = min(self.warmup_steps, self.steps - 1)
        return config.replacing(
            warmup_epochs=warmup / config.steps_per_epoch(photos), warmup_lr=self.lr / (warmup + 1), logit_weight=0
        )
