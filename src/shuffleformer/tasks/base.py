"""What training asks of a task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, ClassVar

import numpy as np
from PIL import Image
from torch import Tensor, from_numpy, nn

from shuffleformer.config.settings import TrainConfig
from shuffleformer.console import Meter, printable
from shuffleformer.datasets.dataset import Dataset
from shuffleformer.engines.base import Runner
from shuffleformer.hardware import Hardware
from shuffleformer.images.decoding import UnreadableImage
from shuffleformer.loading.pixel_cache import ImageCache
from shuffleformer.loading.schedule import in_order
from shuffleformer.loading.workers import load_batches, seed_host
from shuffleformer.ranks import Ranks
from shuffleformer.store.calibration import Calibration
from shuffleformer.store.spec import ModelSpec
from shuffleformer.store.trained import Trained
from shuffleformer.tasks.class_weights import class_weights
from shuffleformer.tasks.findings import Picture, spaced

EXAMPLE_SIDE = 192
SAMPLE_BATCH = 16


class Training(ABC):
    """Turns training data into a network, batches and a loss for the model that `spec` describes."""

    examples_shown: ClassVar[int]
    fits_heads: ClassVar[bool] = False  # a dense one, to frozen features before the first step
    calibrates: ClassVar[bool] = False  # in `calibrate`, for a task without a linear head

    def __init__(self, config: TrainConfig, data: Dataset, spec: ModelSpec) -> None:
        self.config, self.data, self.spec = config, data, spec
        weights = class_weights(config.class_weights, data.classes, data.class_counts)
        self.class_weights = None if weights is None else from_numpy(weights)
        # No further than prediction shrinks them, so that a whole image has the same pixels in both.
        self.images = ImageCache(data.epoch_images, self.spare_detail(), spec.preprocessing.spare_detail)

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
    def spec_fields(config: Any, data: Dataset) -> dict[str, Any]:
        """For a task without a linear head, the fields of the model's spec. `preprocessing` holds only changes."""
        raise NotImplementedError

    @staticmethod
    @abstractmethod
    def adapt(start: Trained, spec: ModelSpec, config: TrainConfig) -> nn.Module:
        """The network of `spec`, with all that fits of a trained model's weights."""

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

    def log_probabilities(self, logits: Tensor) -> Tensor:
        """Along the second axis, for comparing with a teacher's."""
        return logits.log_softmax(1)

    def attach(self, network: nn.Module) -> None:  # noqa: B027
        """Called once with the network that is to be trained."""

    def before_evaluation(self, network: nn.Module, runner: Runner, ranks: Ranks) -> None:  # noqa: B027
        """Called on every rank with the network that is about to be scored and saved, which `runner` runs."""

    def calibrate(self, runner: Runner, workers: int, name: str) -> Calibration | None:
        """Of the saved model `name`, on the validation images."""
        raise NotImplementedError

    @abstractmethod
    def draw(self, file: str, image: Image.Image, target: Any) -> Picture:
        """What `read` gave, with the image shrunk."""

    def examples(self) -> list[Picture]:
        """As the model gets them, by which a user sees whether the data was read rightly."""
        train, count, pictures = self.data.train, self.examples_shown, []
        for index in spaced(len(train), count):
            seed_host(self.config.seed, index)
            with suppress(UnreadableImage):  # training names it
                pixels, target = self.read(index)
                image = Image.fromarray(pixels)
                image.thumbnail((EXAMPLE_SIDE, EXAMPLE_SIDE))
                pictures.append(self.draw(printable(train.images.name(index)), image, target))
        return pictures

    def sample(
        self, read: Callable[[int], tuple[np.ndarray, ...]], most: int, hardware: Hardware
    ) -> Iterator[tuple[list[int], Sequence[Tensor]]]:
        """This rank's share of at most so many training images, in batches. Training names the unreadable ones."""
        workers = hardware.default_workers() if self.config.workers is None else self.config.workers
        chosen = np.sort(np.random.default_rng(self.config.seed).permutation(len(self.data.train))[:most])
        batches = hardware.ranks.share([chosen[part].tolist() for part in in_order(len(chosen), SAMPLE_BATCH)])
        with Meter("reading features", sum(map(len, batches))) as meter:
            for batch in load_batches(read, batches, workers):
                if batch.keys:
                    yield batch.keys, batch.tensors
                    meter.advance(len(batch.keys), len(batch.keys) * hardware.ranks.size)
