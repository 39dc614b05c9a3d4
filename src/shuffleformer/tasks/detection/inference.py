"""Finding objects with a detector, and scoring it. Both see an image through the same steps."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import chain

import numpy as np
from PIL import Image

from shuffleformer.console import Meter, say
from shuffleformer.datasets.dataset import Split
from shuffleformer.errors import UserError
from shuffleformer.images.decoding import MAX_PIXELS, ImageSource, UnreadableImage
from shuffleformer.images.fitting import read_for
from shuffleformer.images.sources import name_of, seen_with
from shuffleformer.loading.ahead import read_ahead
from shuffleformer.loading.schedule import in_order
from shuffleformer.store.spec import ModelSpec
from shuffleformer.tasks.detection.augment import FILL
from shuffleformer.tasks.detection.comparison import Comparison
from shuffleformer.tasks.detection.geometry import STRIDES, areas, clipped, decode, suppress
from shuffleformer.tasks.detection.overlay import draw_overlay
from shuffleformer.tasks.detection.scores import THRESHOLD
from shuffleformer.tasks.detection.sizes import scaled_size
from shuffleformer.tasks.detection.tiles import detect_in_tiles
from shuffleformer.tasks.findings import Evaluation
from shuffleformer.tasks.inference import Draw, Inference, OnUnreadable, Prediction
from shuffleformer.tasks.pictures import distinct_colors
from shuffleformer.tasks.thresholds import class_thresholds

WINDOW = 1024  # the side of the most that goes through the network at once, unless --window says otherwise
MOST_STRETCH = 0.1


def _in_whole_cells(side: int) -> int:
    """A little stretching does less harm than padding, which hides from the network where the image ends."""
    nearest = round(side / STRIDES[-1]) * STRIDES[-1]
    return nearest if abs(nearest - side) <= MOST_STRETCH * side else side


def _read(
    sources: Sequence[ImageSource], spec: ModelSpec, scale: float | None, index: int
) -> tuple[np.ndarray, tuple[int, int]]:
    """The image at the network's scale, and its own size."""
    image, size = read_for(seen_with(spec.pixels, sources[index]), partial(scaled_size, spec, scale=scale))
    width, height = scaled_size(spec, size, scale)
    if spec.preprocessing.crop_mode != "squash":
        width, height = _in_whole_cells(width), _in_whole_cells(height)
    if width * height > 2 * MAX_PIXELS:
        raise UnreadableImage(f"{name_of(sources[index])}: at this scale it would be {width}×{height}; lower --scale")
    return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR)), size


class DetectorInference(Inference):
    score = "ap"
    noun = "a detector"
    options = ("flip", "window", "scale", "threshold", "min_area")
    _has_told_of_scale = False

    def check_views(self) -> None:
        super().check_views()
        if self.views.window and not self.runner.takes_any_size:
            raise UserError(f"{self.spec.architecture} always uses windows of its training size. Leave --window out.")
        count = len(self.spec.classes)
        self._stored = self.runner.calibration.thresholds if self.runner.calibration else []
        if len(self._stored) not in (0, count):
            raise UserError(f"The model has {count} classes, but {len(self._stored)} thresholds. It is damaged.")
        self.thresholds = class_thresholds(self.views.threshold, self.spec.classes, np.array(self._stored or THRESHOLD))

    def _window(self, image: np.ndarray) -> tuple[int, ...]:
        if not self.runner.takes_any_size:
            return self.spec.preprocessing.input_size[1:]
        if not self.views.window and image[..., 0].size <= WINDOW**2:
            return image.shape[:2]
        return (self.views.window or WINDOW,) * 2

    def _candidates(self, tile: np.ndarray) -> np.ndarray:
        whole_cells = [-(-side // STRIDES[-1]) * STRIDES[-1] for side in tile.shape[:2]]
        height, width = whole_cells if self.runner.takes_any_size else self._window(tile)
        padded = Image.new("RGB", (width, height), FILL)
        padded.paste(Image.fromarray(tile))
        found = decode(self.runner.logits(np.asarray(padded)[None])[0], height, width)
        found["box"] = clipped(found["box"], (0, 0, *tile.shape[1::-1]))
        return found[areas(found["box"]) > 0]

    def _in_tile(self, tile: np.ndarray) -> np.ndarray:
        found = self._candidates(tile)
        if self.views.flip:
            mirrored = self._candidates(tile[:, ::-1])
            mirrored["box"][:, [0, 2]] = tile.shape[1] - mirrored["box"][:, [2, 0]]
            found = np.concatenate([found, mirrored])
        return suppress(found)

    def find(self, sources: Sequence[ImageSource], on_unreadable: OnUnreadable) -> Iterator[tuple[int, np.ndarray]]:
        """Each readable image's position and its objects, down to the least score."""
        read = partial(_read, sources, self.spec, self.views.scale)
        overlap = max(self.spec.preprocessing.input_size)  # so that a tile holds whole whatever a training crop did
        # Few workers: the network is the slow part, and each holds whole images.
        workers = min(self.workers, len(sources) // 8, 4)
        for (position,), ((image, size),) in read_ahead(read, in_order(len(sources), 1), workers, on_unreadable):
            if image[..., 0].size > WINDOW**2 and not (self.spec.fit or self.views.scale or self._has_told_of_scale):
                self._has_told_of_scale = True
                say(
                    "Large images are searched in tiles, for objects of the size in pixels that they had in training.\n"
                    f"If their objects are larger than that, give a --scale below {self.spec.scale:g}."
                )
            found = detect_in_tiles(self._in_tile, image, self._window(image), overlap)
            found["box"] = clipped(found["box"] * np.tile(np.divide(size, image.shape[1::-1]), 2), (0, 0, *size))
            yield position, found[areas(found["box"]) >= (self.views.min_area or 0)]

    def predict(self, sources: Sequence[ImageSource], on_unreadable: OnUnreadable) -> Iterator[tuple[int, Prediction]]:
        for position, found in self.find(sources, on_unreadable):
            objects = [
                {"label": self.spec.classes[label], "score": score, "box": box.astype(float).round(2).tolist()}
                for box, label, score in found[found["score"] >= self.thresholds[found["label"]]].tolist()
            ]
            yield position, {"objects": objects}

    def compare(self, examples: Split, on_unreadable: OnUnreadable, silent: bool = False) -> Comparison:
        def own_share() -> list[tuple[int, np.ndarray]]:
            share, results = self.ranks.share(range(len(examples))), []
            with Meter("evaluating", len(share), silent=silent) as meter:
                for i, found in self.find([examples.images[position] for position in share], on_unreadable):
                    results.append((share[i], found))
                    meter.advance(1, self.ranks.size)
            return results

        found = dict(chain(*self.ranks.on_each(own_share)))
        return Comparison(examples, sorted(found), [found[position] for position in sorted(found)])

    def evaluate(self, examples: Split, on_unreadable: OnUnreadable, silent: bool = False) -> Evaluation:
        comparison = self.compare(examples, on_unreadable, silent)
        if not comparison.matches.counts.any():
            raise UserError(
                f"There is nothing to score in {examples.root}: no readable image has a box, "
                "apart from crowds and difficult objects."
            )
        # The stored thresholds may have been chosen on these very images, so they give pictures and no score.
        given = not np.isnan(class_thresholds(self.views.threshold, self.spec.classes, np.nan)).any()
        shown = self.thresholds if self._stored or self.views.threshold is not None else None
        return Evaluation(comparison.metrics(self.thresholds if given else None), partial(comparison.findings, shown))

    def object_classes(self) -> list[str]:
        return self.spec.classes

    @cached_property
    def _colors(self) -> dict[str, tuple[int, int, int]]:
        return dict(zip(self.spec.classes, distinct_colors(len(self.spec.classes)), strict=True))

    def pictures(self) -> dict[str, Draw]:
        return {"overlay": lambda image, prediction: draw_overlay(image, prediction["objects"], self._colors)}
