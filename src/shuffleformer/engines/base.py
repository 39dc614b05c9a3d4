"""What an engine provides. Arrays are numpy's, with their channels last."""

import math
import sys
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from shuffleformer.engines.native.threads import default_threads
from shuffleformer.engines.resampling import confidence, likeliest
from shuffleformer.errors import UserError
from shuffleformer.ranks import ALONE, Ranks
from shuffleformer.store.calibration import Calibration
from shuffleformer.store.onnx_file import OnnxFile
from shuffleformer.store.saved import Saved
from shuffleformer.store.spec import ModelSpec

if TYPE_CHECKING:
    from shuffleformer.store.trained import Trained

FLOATS, INTEGERS = ("fp32", "bf16", "fp16"), ("int16", "int8")


class NotFinite(UserError):
    """The model's numbers have overflowed."""


@dataclass(frozen=True)
class Job:
    """A model, and how the user wants it run."""

    model: "Saved | OnnxFile | Trained"
    engine: str = "auto"
    precision: str = "auto"
    device: str = "auto"
    pixels: float = math.inf  # in all, so that an engine can tell whether its preparation pays
    ranks: Ranks = ALONE


class Features(NamedTuple):
    """Of one pass, in float32."""

    last_map: np.ndarray | None  # (B, h, w, C), after the last norm; an ONNX file does not give it
    pooled: np.ndarray  # (B, C'): what a classifier's last layer sees; for a segmenter, the mean of its map
    logits: np.ndarray | None  # (B, classes); None for a segmenter, whose head is skipped, and for a backbone


class NoClassMaps(UserError):
    """The model cannot be explained."""


class Runner(ABC):
    """Takes (B, H, W, 3) images: uint8 pixels, or float32 values that are normalised already.

    An engine that computes elsewhere overrides `_send`, `_fetch` and `_normalised`, and its large arrays stay there.
    """

    name: ClassVar[str]
    device = "cpu"
    precision = "fp32"
    takes_any_size = True
    calibration: Calibration | None = None

    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec

    def __str__(self) -> str:
        return f"{self.device} in {self.precision}, {self.name} engine"

    def logits(self, images: np.ndarray, flip: bool = False) -> np.ndarray:
        """(B, classes), a segmenter's (B, H, W, classes), or a detector's (B, places, classes + 4).

        With `flip`, which is not for a detector, the mean with the mirror images'.
        """
        return self._fetch(self._averaged(images, flip))

    def labels_and_scores(
        self, image: np.ndarray, ys: np.ndarray, xs: np.ndarray, flip: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """A segmenter's likeliest class, and its probability from 0 to 255, at these rows and columns of one image.

        They may lie between its pixels.
        """
        logits = self._averaged(image[None], flip)[0]
        return likeliest(logits, ys, xs, self._send, self._fetch), confidence(logits, ys, xs, self._fetch)

    def labels_and_logits(
        self, image: np.ndarray, ys: np.ndarray, xs: np.ndarray, flip: bool, stride: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The same classes, and the logits of the pixels that are nearest to `ys[::stride]` and `xs[::stride]`."""
        logits = self._averaged(image[None], flip)[0]
        rows, columns = (self._send(places[::stride].round().astype(int)) for places in (ys, xs))
        return likeliest(logits, ys, xs, self._send, self._fetch), self._fetch(logits[rows[:, None], columns])

    def features(self, images: np.ndarray) -> Features:
        features = self._features(self._normalised(images))
        check_finite(features.pooled)
        return features

    def logits_and_pooled(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A classifier's `features`, at the speed of `logits`."""
        _, pooled, logits = self.features(images)
        assert logits is not None
        return logits, pooled

    def poolings_and_earlier(self, images: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The features by each pooling that the model can have, and a ShuffleFormer's third stage's, or no columns."""
        (last_map, pooled, _), earlier = self._features_and_earlier(self._normalised(images))
        check_finite(pooled)
        if earlier is None or last_map is None:
            return {"avgmax" if self.spec.pools_peaks else "avg": pooled}, pooled[:, :0]
        mean = last_map.mean((1, 2))
        poolings = {"avg": mean if self.spec.pools_peaks else pooled, "avgmax": (mean + last_map.max((1, 2))) / 2}
        return poolings, _pool_stream(earlier)

    def _features_and_earlier(self, normalised: Any) -> tuple[Features, np.ndarray | None]:
        return self._features(normalised), None

    def class_maps(self, images: np.ndarray) -> tuple[Features, np.ndarray]:
        """A classifier's evidence at each place, (B, h, w, classes). Its mean is the logits, less the bias."""
        features, weight = self.features(images), self._head_weight()
        assert features.last_map is not None
        last_map = _with_peaks(features.last_map) if self.spec.pools_peaks else features.last_map
        if weight is None or not _is_mean(features.pooled, last_map):
            raise NoClassMaps(
                f"{self.spec.architecture} cannot be explained: its head must be global pooling and one linear layer, "
                "like a ShuffleFormer's, a ResNet's or a Swin's."
            )
        return features, last_map @ weight.T

    def _head_weight(self) -> np.ndarray | None:
        """(classes, C), where one linear layer turns the pooled features into the logits."""
        return None

    @abstractmethod
    def _logits(self, normalised: Any) -> Any: ...

    @abstractmethod
    def _features(self, normalised: Any) -> Features: ...

    def _send(self, array: np.ndarray) -> Any:
        return array

    def _fetch(self, array: Any) -> np.ndarray:
        return array

    def _normalised(self, images: np.ndarray) -> Any:
        if images.dtype != np.uint8:
            return images
        view, values = self.spec.preprocessing, images.astype(np.float32)
        # Whole rows of them: numpy is slow along an axis of three.
        mean, std = (255 * np.full(images.shape[2:], part, np.float32) for part in (view.mean, view.std))
        values -= mean
        values /= std
        return values

    def _averaged(self, images: np.ndarray, flip: bool) -> Any:
        logits = self._logits(self._normalised(images))
        if flip:
            mirrored = self._logits(self._normalised(images[:, :, ::-1]))
            logits += mirrored[:, :, self._send(np.arange(images.shape[2])[::-1])] if logits.ndim == 4 else mirrored
            logits /= 2
        check_finite(logits)
        return logits


class Engine(ABC):
    @abstractmethod
    def why_not(self, job: Job) -> str | None:
        """The reason that this engine cannot do the job, or nothing if it can."""

    @abstractmethod
    def prepare(self, job: Job) -> Runner:
        """Reads the weights, in whatever form this engine needs."""


def thread_limit() -> int:
    """In a process that uses torch, its limit holds for the other engines too."""
    torch = sys.modules.get("torch")
    return min(default_threads(), torch.get_num_threads()) if torch else default_threads()


def _with_peaks(last_map: np.ndarray) -> np.ndarray:
    """A map whose mean is halfway from this one's mean to its maximum, which counts where it lies."""
    peaks = last_map == last_map.max((1, 2), keepdims=True)
    return last_map * (1 + peaks / peaks.mean((1, 2), np.float32, keepdims=True)) / 2


def _pool_stream(stream: np.ndarray) -> np.ndarray:
    """The mean of a stage's (B, h, w, C) output. Each place is normalised first, since a few are far the longest."""
    return ((stream - stream.mean(3, keepdims=True)) / (stream.std(3, keepdims=True) + 1e-6)).mean((1, 2))


def _is_mean(pooled: np.ndarray, last_map: np.ndarray) -> bool:
    """To within the rounding of bf16."""
    mean = last_map.mean((1, 2))
    return mean.shape == pooled.shape and bool(np.linalg.norm(mean - pooled) <= 0.01 * np.linalg.norm(pooled))


def check_finite(values: Any) -> None:
    with np.errstate(all="ignore"):
        if not math.isfinite(values.sum()):
            raise NotFinite(
                "The model's output is not finite. Try --precision fp32; if that does not help, its training diverged."
            )
