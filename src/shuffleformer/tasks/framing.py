"""How a model that answers once for the whole image is shown it. The fields are settings of such a task."""

from dataclasses import dataclass
from typing import Any, Self

from shuffleformer.store.spec import ModelSpec

CPU_SIDE, GPU_SIDE, LEAST_SIDE = 128, 224, 96


@dataclass(frozen=True)
class Framing:
    image_size: tuple[int, ...]
    crop: bool = False
    eval_crop: float = 0.875
    pooling: str = "avg"
    flip: bool = True

    @classmethod
    def of(cls, model: ModelSpec) -> Self:
        view, pooling = model.preprocessing, "avgmax" if model.pools_peaks else "avg"
        crop = view.crop_mode == "center"
        return cls(view.input_size[1:], crop, min(view.crop_pct, 1) if crop else cls.eval_crop, pooling)

    def preprocessing(self) -> dict[str, Any]:
        """The fields of a model's `Preprocessing` that it decides."""
        mode, share = ("center", self.eval_crop) if self.crop else ("squash", 1)
        return {"input_size": (3, *self.image_size), "crop_mode": mode, "crop_pct": share, "interpolation": "bicubic"}


def size_for_trained_weights(short_side: int, trained: tuple[int, ...], on_cpu: bool) -> tuple[int, ...]:
    """Small images are enlarged, since the weights know objects at a larger scale. A CPU is spared large ones."""
    side = max(LEAST_SIDE, min(short_side // 32 * 32, CPU_SIDE if on_cpu else GPU_SIDE))
    return trained if side >= min(trained) else (side, side)


def rounded_size(*sides: float) -> tuple[int, ...]:
    return tuple(max(round(side / 16) * 16, 32) for side in sides)
