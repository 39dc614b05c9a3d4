"""What the commands ask of a task. Nothing here imports torch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar

from PIL import Image

from shuffleformer.config.settings import flag
from shuffleformer.datasets.dataset import Split
from shuffleformer.engines.base import Runner
from shuffleformer.errors import UserError
from shuffleformer.images.decoding import ImageSource
from shuffleformer.ranks import ALONE, Ranks
from shuffleformer.tasks.findings import Evaluation
from shuffleformer.tasks.thresholds import Threshold, parse_threshold

Prediction = dict[str, Any]
OnUnreadable = Callable[[str], None]
Draw = Callable[[Image.Image, Prediction], Image.Image]  # from the upright image, which it leaves as it is


@dataclass(frozen=True)
class Views:
    """How a user wants images shown to the network, beyond what the model itself stores, and what of the answer."""

    flip: bool = False
    window: int | None = None
    scale: float | None = None
    top: int | None = None
    explain: bool = False
    threshold: Threshold | None = None
    min_area: float | None = None  # of an object, in the image's pixels
    coco: bool = False

    def __post_init__(self) -> None:
        if self.threshold is not None:
            parse_threshold(self.threshold)
        if self.window is not None and (self.window < 32 or self.window % 32):
            raise UserError(f"--window must be a multiple of 32, such as 512, not {self.window}.")
        if self.top is not None and self.top < 1:
            raise UserError(f"--top must be 1 or more, not {self.top}.")
        if self.min_area is not None and not self.min_area >= 0:
            raise UserError(f"--min-area must be 0 or more pixels, not {self.min_area}.")
        if self.scale is not None and not 0 < self.scale <= 16:
            raise UserError(f"--scale must be above 0 and at most 16, not {self.scale}.")


class Inference(ABC):
    """Scores and applies a network.

    For `predict` to write them, a task gives its `columns` and `row`, its `object_classes` and its `pictures`.
    """

    score: ClassVar[str]
    """The metric that picks the best model."""
    noun: ClassVar[str]
    """What such a model is called, as in "a classifier"."""
    options: ClassVar[tuple[str, ...]] = ()
    """The fields of `Views` that it honours. The others are refused."""

    def __init__(self, runner: Runner, workers: int, views: Views, ranks: Ranks = ALONE) -> None:
        self.spec, self.runner, self.workers, self.views, self.ranks = runner.spec, runner, workers, views, ranks
        self.check_views()

    def check_views(self) -> None:
        honoured = {*self.options, *["coco"] * bool(self.object_classes())}
        for field in fields(Views):
            if field.name not in honoured and getattr(self.views, field.name) != field.default:
                raise UserError(f"This model is {self.noun}, which does not take {flag(field.name)}. Leave it out.")

    @abstractmethod
    def evaluate(self, examples: Split, on_unreadable: OnUnreadable, silent: bool = False) -> Evaluation:
        """Each rank scores a share, and all return the whole."""

    @abstractmethod
    def predict(self, sources: Sequence[ImageSource], on_unreadable: OnUnreadable) -> Iterator[tuple[int, Prediction]]:
        """The position and prediction of each readable source, in order."""

    def explain(self, source: ImageSource, label: str | None = None) -> Prediction:
        """The prediction, with the activation map of that class, or of the likeliest."""
        raise UserError("Only a classifier's predictions can be explained.")

    def columns(self) -> list[str]:
        """Of predictions.csv, after the path. Without any, there is no such file."""
        return []

    def row(self, prediction: Prediction) -> list[object]:
        return []

    def object_classes(self) -> list[str]:
        """The labels that a prediction's `objects` may have. With any, there is objects.csv, and --coco."""
        return []

    def pictures(self) -> dict[str, Draw]:
        """What is drawn for each image: its "mask", "overlay" or "explanation"."""
        return {}


def percent(part: float, whole: float) -> float:
    return 100 * float(part) / float(whole) if whole else 0.0


def class_in_words(name: str, description: str | None) -> str:
    return f"{description.split(',')[0]} ({name})" if description else name
