"""What the loop and the commands ask of a task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from shuffleformer.config.settings import TrainConfig
from shuffleformer.data.cache import Photos
from shuffleformer.data.examples import Examples
from shuffleformer.data.images import ImageSource
from shuffleformer.data.masks import MaskRules
from shuffleformer.data.packed import PackedPaths
from shuffleformer.data.splits import missing_split, split_kind
from shuffleformer.errors import UserError
from shuffleformer.hardware import Hardware
from shuffleformer.store.spec import ModelSpec
from shuffleformer.tasks.findings import Evaluation
from shuffleformer.tasks.weights import class_weights

Prediction = dict[str, Any]
OnUnreadable = Callable[[str], None]


class NotFinite(UserError):
    """The model's numbers have overflowed."""


@dataclass(frozen=True)
class TrainingData:
    train: Examples
    val: Examples
    classes: list[str]
    class_counts: np.ndarray
    held_out: dict[str, str]
    masks: MaskRules | None = None
    unlabelled: Examples | None = None

    def __len__(self) -> int:
        """The images of an epoch: the labelled ones, then the others."""
        return len(self.train) + len(self.unlabelled or ())

    def fingerprint(self) -> str:
        return "".join(part.fingerprint() for part in (self.train, self.val, self.unlabelled) if part)


@dataclass(frozen=True)
class Views:
    """How a user wants images shown to the network, beyond what the model itself stores."""

    flip: bool = False
    window: int | None = None
    scale: float | None = None

    def __post_init__(self) -> None:
        if self.window is not None and (self.window < 32 or self.window % 32):
            raise UserError(f"--window must be a multiple of 32, such as 512, not {self.window}.")
        if self.scale is not None and not 0 < self.scale <= 16:
            raise UserError(f"--scale must be above 0 and at most 16, not {self.scale}.")


class Training(ABC):
    """Turns training data into batches and a loss for the model that `spec` describes."""

    def __init__(self, config: TrainConfig, data: TrainingData, spec: ModelSpec) -> None:
        self.config, self.data, self.spec = config, data, spec
        self.class_weights = class_weights(config.class_weights, data.classes, data.class_counts)
        paths = PackedPaths(chain(data.train.paths, data.unlabelled.paths)) if data.unlabelled else data.train.paths
        self.photos = Photos(paths, self.spare_detail())

    def __len__(self) -> int:
        return len(self.data)

    @property
    def read_size(self) -> tuple[int, ...]:
        """The size that `read` gives."""
        return self.config.image_size

    @abstractmethod
    def spare_detail(self) -> Callable[[tuple[int, int]], float]:
        """How far an image of some width and height can shrink before any crop of it loses detail."""

    @staticmethod
    @abstractmethod
    def read_data(root: Path, config: TrainConfig) -> TrainingData:
        """Find and check the data. The recipe has not been applied yet."""

    @staticmethod
    @abstractmethod
    def spec_fields(config: TrainConfig, data: TrainingData) -> dict[str, Any]:
        """The fields of the model's spec that depend on the task. `preprocessing` holds only changes."""

    @abstractmethod
    def read(self, index: int) -> tuple[np.ndarray, Any]:
        """One augmented uint8 (H, W, 3) image and its target. It runs in the loader's workers."""

    @abstractmethod
    def blank_batch(self) -> tuple[Tensor, Tensor]:
        """Stands in for a batch of which nothing could be read."""

    @abstractmethod
    def prepare(self, images: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """A batch on the device, as the network and the loss take it."""

    def logits(self, network: Any, images: Tensor) -> Tensor:
        """As `loss` takes them."""
        return network(images)

    @abstractmethod
    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """A mean over images, so that the parts of an accumulated batch add up to the whole."""


class Inference(ABC):
    """Scores and applies a network."""

    score: ClassVar[str]
    """The metric that picks the best model."""

    def __init__(self, spec: ModelSpec, network: nn.Module, hardware: Hardware, workers: int, views: Views) -> None:
        self.spec, self.network, self.hardware, self.workers, self.views = spec, network, hardware, workers, views
        self.check_views()

    @abstractmethod
    def check_views(self) -> None:
        """Refuse options that this model cannot honour."""

    def logits(self, images: Tensor) -> Tensor:
        """For a uint8 batch; with flip averaging, the mean over the images and their mirror images."""
        images = self.spec.preprocessing.normalize(images.to(self.hardware.device))
        logits = self.hardware.infer(self.network, images)
        if self.views.flip:
            mirrored = self.hardware.infer(self.network, images.flip(3))
            logits.lerp_(mirrored.flip(3) if mirrored.ndim == 4 else mirrored, 0.5)
        if not logits.sum().isfinite():
            raise NotFinite(
                "The model's output is not finite. Try --precision fp32; if it stays so, its training diverged."
            )
        return logits

    def choose_split(
        self, read: Callable[[str | None], Examples | None], folder: Path, has_splits: bool, split: str
    ) -> Examples:
        """The split if it exists. For val, else what this model held out of the data, else unsplit data whole."""
        is_val = split_kind(split) == "val"
        if (has_splits or not is_val) and (examples := read(split)):
            return examples
        if not is_val:
            raise missing_split(folder, split)
        wants_held_out = bool(self.spec.held_out)
        unsplit = None if has_splits else read(None)
        pool = read("train") if has_splits and wants_held_out else unsplit
        if examples := (wants_held_out and pool and pool.held_out_part(self.spec.held_out)) or unsplit:
            return examples
        raise missing_split(folder, split)

    @abstractmethod
    def find_examples(self, root: Path, split: str) -> Examples:
        """The part of the data to score, labelled with this model's classes."""

    @abstractmethod
    def evaluate(self, examples: Examples, on_unreadable: OnUnreadable, silent: bool = False) -> Evaluation:
        """Each rank scores a share, and all return the whole."""

    @abstractmethod
    def predict(self, sources: Sequence[ImageSource], on_unreadable: OnUnreadable) -> Iterator[tuple[int, Prediction]]:
        """The position and prediction of each readable source, in order."""

    @abstractmethod
    def save(self, predictions: Iterator[Prediction], paths: Sequence[str], out: Path | None) -> list[Prediction]:
        """Write the predictions for `paths` under `out`, and return them as JSON values."""


def percent(part: float, whole: float) -> float:
    return 100 * float(part) / float(whole) if whole else 0.0
