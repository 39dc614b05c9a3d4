"""What makes a classifier's scores honest. It belongs to one set of weights, so it lies in their file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveInt, model_validator

from shuffleformer.errors import reading_stored

CALIBRATION_KEY = "calibration"


class Calibration(BaseModel, frozen=True):
    """The defaults are for a model that has none."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", allow_inf_nan=False)

    temperature: Annotated[float, Field(gt=0)] = 1
    min_lead: float = 0.1  # of the best class's probability over the second's
    min_similarity: float = -1  # the cosine between an image's features and the nearest centre
    centres: bytes = b""  # of the training images' features: rows of unit length, in little-endian float16
    width: PositiveInt = 1
    thresholds: list[Annotated[float, Field(gt=0, le=1)]] = []  # for several labels, the probability that gives each
    tuned_on: bytes = b""  # four bytes of the SHA-256 of each validation file, so that no score is taken on those
    tuned_folds: bytes = b""  # one for each of those files

    @model_validator(mode="after")
    def _has_whole_rows(self) -> Self:
        if len(self.centres) % (2 * self.width):
            raise ValueError(f"the centres are not rows of {self.width}")
        if len(self.tuned_on) != 4 * len(self.tuned_folds):
            raise ValueError("each file that it was tuned on needs a fold")
        return self

    def centre_rows(self) -> np.ndarray:
        return np.frombuffer(self.centres, "<f2").reshape(-1, self.width).astype(np.float32)


def read_calibration(metadata: Mapping[str, str] | None, file: Path) -> Calibration | None:
    if not metadata or CALIBRATION_KEY not in metadata:
        return None
    with reading_stored(file, "Copy or download it again."):
        return Calibration.model_validate_json(metadata[CALIBRATION_KEY])


def as_metadata(calibration: Calibration | None) -> dict[str, str]:
    return {CALIBRATION_KEY: calibration.model_dump_json()} if calibration else {}
