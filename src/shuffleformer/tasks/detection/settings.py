"""The settings that only detectors have."""

from typing import Annotated

from pydantic import Field

from shuffleformer.config.settings import Side, TrainConfig, chosen

Scale = Annotated[float, Field(gt=0, le=16)]


class DetectorSettings(TrainConfig):
    scale: Scale | None = chosen(None, "from the objects' sizes")
    """Resize each image by this factor, in training, evaluation and prediction. Raise it for small objects."""
    fit: tuple[Side, Side] | None = chosen(None)
    """Resize each image so that its long and short side fit within these two lengths, in pixels."""
    scale_range: tuple[Scale, Scale] = chosen((1, 1))
    """The smallest and largest factor of the random rescaling before each training crop."""
