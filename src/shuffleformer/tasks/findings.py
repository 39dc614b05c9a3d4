"""What an evaluation found beyond its numbers, as plain values for the report."""

import base64
import io
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from PIL import Image
from pydantic import BaseModel

from shuffleformer.datasets.tables.class_lists import Color
from shuffleformer.images.decoding import ImageSource, UnreadableImage, read_image

Metrics = dict[str, Any]


class Picture(BaseModel):
    file: str
    jpegs: list[str]  # in base64: an image and perhaps the maps of its guess and its truth, or two overlays
    truth: str = ""
    guess: str = ""
    score: float = 0  # the guess's probability, or the share of a mask that is wrong
    legend: list[tuple[str, Color]] = []

    @property
    def views(self) -> int:
        return len(self.jpegs)


class OperatingPoint(NamedTuple):
    """The last two are in percent, each image judged by a threshold that was chosen without it."""

    name: str
    wanted_recall: int
    threshold: float
    recall: float
    precision: float


class Findings(BaseModel):
    operating_points: list[OperatingPoint] = []
    lines: list[tuple[str, Color, list[float]]] = []  # of a chart: a name, and values at even steps from 0 to 1
    confusion: list[tuple[str, str, int]] = []  # true class, predicted class, images
    pictures: list[Picture] = []
    intervals: dict[str, list[float]] = {}  # by score, where the metrics alone do not give them


@dataclass(frozen=True)
class Evaluation:
    metrics: Metrics
    findings: Callable[[], Findings] = Findings  # on demand, since it reads images again
    rows: Callable[[], Iterable[Sequence[object]]] | None = None  # headings, then one for each image


def spaced(total: int, count: int) -> list[int]:
    """Positions at even steps, since data is mostly in the order of its classes."""
    return sorted({(2 * i + 1) * total // (2 * count) for i in range(count)})


def thumbnail(source: ImageSource, side: int) -> Image.Image:
    try:
        image = read_image(source, lambda size: max(size) / side)
    except UnreadableImage:  # gone since it was scored
        return Image.new("RGB", (side, side), "grey")
    image.thumbnail((side, side))
    return image


def embed(picture: Image.Image) -> str:
    content = io.BytesIO()
    picture.save(content, "JPEG", quality=85, subsampling=0)
    return base64.b64encode(content.getvalue()).decode()
