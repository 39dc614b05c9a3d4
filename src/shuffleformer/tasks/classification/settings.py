"""The settings that only classifiers have."""

from typing import Annotated, Literal

from pydantic import Field

from shuffleformer.config.settings import Amount, Share, TrainConfig, chosen


class ClassifierSettings(TrainConfig):
    crop_area: Annotated[float, Field(gt=0, le=1)] = chosen(0.08)
    """The smallest fraction of an image's area that a random training crop covers."""
    eval_crop: Annotated[float, Field(ge=0.05, le=1)] = chosen(0.875)
    """The centre crop for evaluation and prediction, as a fraction of the short side."""
    pooling: Literal["avg", "avgmax"] = chosen("avg", "avgmax if it scores better, else avg")
    """A ShuffleFormer's global pooling. avgmax is the mean of average and max pooling, and suits small defects."""
    rand_augment: str | None = chosen(None)
    """A timm RandAugment policy, such as rand-m9-mstd0.5-inc1, or "none"."""
    mixup: Amount = chosen(0)
    """Mixup's alpha. 0 is off."""
    cutmix: Amount = chosen(0)
    """CutMix's alpha. 0 is off."""
    erase: Share = chosen(0)
    """Random erasing: the probability that a patch of a training image is replaced with noise."""
