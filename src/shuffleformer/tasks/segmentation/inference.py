"""Scoring a segmenter, and making masks with it. Both see an image through the same steps."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import chain
from math import isqrt

import numpy as np
from PIL import Image

from shuffleformer.console import Meter, printable
from shuffleformer.datasets.dataset import Split
from shuffleformer.datasets.tables.class_lists import Color
from shuffleformer.errors import UserError
from shuffleformer.images.decoding import MAX_PIXELS, ImageSource, UnreadableImage, read_image
from shuffleformer.images.fitting import fit_scale, read_for
from shuffleformer.images.sources import name_of, seen_with
from shuffleformer.loading.ahead import read_ahead
from shuffleformer.loading.schedule import in_order
from shuffleformer.store.spec import ModelSpec
from shuffleformer.tasks.findings import Evaluation, Findings, Metrics, Picture, embed, thumbnail
from shuffleformer.tasks.inference import Draw, Inference, OnUnreadable, Prediction, percent
from shuffleformer.tasks.intervals import resampled_intervals
from shuffleformer.tasks.segmentation.comparison import SHOWN_SIDE, Comparison, summed_loss
from shuffleformer.tasks.segmentation.objects import areas_of, background_of, find_objects
from shuffleformer.tasks.segmentation.overlay import (
    class_colors,
    draw_overlay,
    tint,
    tinted_classes,
    with_palette,
)
from shuffleformer.tasks.segmentation.windows import parts
from shuffleformer.tasks.thresholds import class_thresholds

# The most that goes through the network at once, unless --window says otherwise. ADE20K's 2048×512 just fits.
WINDOW_PIXELS, WINDOW_LOGITS = 2**20, 2**28
OVERLAYS_SHOWN = 6
LOSS_POINTS = 64  # along a mask's longer side, at least
MAX_RESAMPLED = 500


def network_size(
    spec: ModelSpec, size: tuple[int, int], scale: float | None, one_size: bool = False
) -> tuple[int, int]:
    """The width and height at which the network sees an image: the training scale, then up to multiples of 32."""
    _, height, width = spec.preprocessing.input_size
    if spec.preprocessing.crop_mode == "squash" and scale is None:
        return width, height
    factor = scale or fit_scale(size, spec.fit)
    wide, high = (-(-max(round(side * factor), 1) // 32) * 32 for side in size)
    return (max(wide, width), max(high, height)) if one_size else (wide, high)


def _read(
    sources: Sequence[ImageSource], spec: ModelSpec, scale: float | None, one_size: bool, index: int
) -> tuple[np.ndarray, tuple[int, int]]:
    resized = partial(network_size, spec, scale=scale, one_size=one_size)
    image, size = read_for(seen_with(spec.pixels, sources[index]), resized)
    width, height = resized(size)
    if width * height > 2 * MAX_PIXELS:
        raise UnreadableImage(f"{name_of(sources[index])}: at this scale it would be {width}×{height}; lower --scale")
    return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR)), size[::-1]


def _worst(comparisons: Iterable[Comparison]) -> list[Comparison]:
    return sorted(comparisons, key=lambda one: (-one.wrong, one.position))[:OVERLAYS_SHOWN]


class SegmenterInference(Inference):
    score = "miou"
    noun = "a segmenter"
    options = ("flip", "window", "scale", "threshold", "min_area")

    @property
    def _one_size(self) -> bool:
        return not self.runner.takes_any_size

    @cached_property
    def _background(self) -> int | None:
        return background_of(self.spec)

    def check_views(self) -> None:
        super().check_views()
        self._thresholds = class_thresholds(self.views.threshold, self.spec.classes, 0)
        if self.views.window and self._one_size:
            raise UserError(f"{self.spec.architecture} always uses windows of its training size. Leave --window out.")

    def _window(self, image: np.ndarray) -> tuple[int, ...]:
        if self._one_size:
            return self.spec.preprocessing.input_size[1:]
        pixels = min(WINDOW_PIXELS, WINDOW_LOGITS // len(self.spec.classes))
        if not self.views.window and image[..., 0].size <= pixels:
            return image.shape[:2]
        return (self.views.window or isqrt(pixels) // 32 * 32,) * 2

    def _images(
        self, sources: Sequence[ImageSource], on_unreadable: OnUnreadable
    ) -> Iterator[tuple[int, np.ndarray, tuple[int, int]]]:
        read = partial(_read, sources, self.spec, self.views.scale, self._one_size)
        # Few workers: the network is the slow part, and each holds whole images.
        workers = min(self.workers, len(sources) // 8, 4)
        for (position,), ((image, size),) in read_ahead(read, in_order(len(sources), 1), workers, on_unreadable):
            yield position, image, size

    def predict(self, sources: Sequence[ImageSource], on_unreadable: OnUnreadable) -> Iterator[tuple[int, Prediction]]:
        classes = self.spec.classes
        for position, image, size in self._images(sources, on_unreadable):
            mask, scores = np.empty(size, np.uint8 if len(classes) <= 256 else np.uint16), np.empty(size, np.uint8)
            for place, view in parts(image, self._window(image), size):
                mask[place], scores[place] = self.runner.labels_and_scores(*view, self.views.flip)
            areas = {
                classes[i]: {"pixels": pixels, "percent": percent(pixels, mask.size)}
                for i, pixels in areas_of(mask, len(classes)).items()
            }
            objects = find_objects(mask, scores, classes, self._background, self._thresholds, self.views.min_area or 0)
            yield position, {"mask": mask, "areas": areas, "objects": objects}

    def object_classes(self) -> list[str]:
        return [name for index, name in enumerate(self.spec.classes) if index != self._background]

    def compare(self, examples: Split, positions: Sequence[int], on_unreadable: OnUnreadable) -> Iterator[Comparison]:
        for i, image, size in self._images([examples.images[position] for position in positions], on_unreadable):
            truth, guess = examples.targets.mask(positions[i], self.spec.masks), np.empty(size, np.int16)
            stride, total, count = max(max(size) // LOSS_POINTS, 1), 0.0, 0
            for place, view in parts(image, self._window(image), size):
                guess[place], logits = self.runner.labels_and_logits(*view, self.views.flip, stride)
                loss, points = summed_loss(logits, truth[place][::stride, ::stride])
                total, count = total + loss, count + points
            yield Comparison.of(positions[i], truth, guess, len(self.spec.classes), (total, count))

    def _count(
        self, examples: Split, on_unreadable: OnUnreadable, silent: bool
    ) -> tuple[list[Comparison], list[Comparison]]:
        """This rank's comparisons without their masks, and its worst with them."""
        every: list[Comparison] = []
        worst: list[Comparison] = []
        share = self.ranks.share(range(len(examples)))
        with Meter("evaluating", len(share), silent=silent) as meter:
            for comparison in self.compare(examples, share, on_unreadable):
                every.append(comparison.without_masks())
                worst = _worst([*worst, comparison])
                meter.advance(1, self.ranks.size)
        return every, worst

    def evaluate(self, examples: Split, on_unreadable: OnUnreadable, silent: bool = False) -> Evaluation:
        if self.views.threshold is not None:
            raise UserError("A segmenter is scored on pixels, which --threshold does not change. Leave it out.")
        shares, worst = zip(*self.ranks.on_each(partial(self._count, examples, on_unreadable, silent)), strict=True)
        compared = sorted(chain(*shares), key=lambda one: one.position)
        counts = np.array([one.pixels for one in compared])
        if not counts.any():
            raise UserError(f"There is nothing to score in {examples.root}: no readable image has a labelled pixel.")
        metrics = {"samples": len(compared)} | self._metrics(*counts.sum(0))
        total, points = np.sum([one.losses for one in compared], axis=0)
        metrics |= {"loss": float(total / points)} if points else {}
        return Evaluation(metrics, partial(self._findings, examples, counts, _worst(chain(*worst))))

    def _findings(self, examples: Split, counts: np.ndarray, worst: list[Comparison]) -> Findings:
        counts = counts[counts.any((1, 2))]
        groups = np.array([counts[i::MAX_RESAMPLED].sum(0) for i in range(min(len(counts), MAX_RESAMPLED))])
        intervals = resampled_intervals(groups, lambda pixels: self._scores(*pixels))
        return Findings(pictures=[self.picture(examples, one) for one in worst], intervals=intervals)

    def picture(self, examples: Split, comparison: Comparison) -> Picture:
        """The legend stays text, for a browser to draw in any script."""
        source, classes = examples.images[comparison.position], self.spec.classes
        image = thumbnail(source, SHOWN_SIDE)
        if comparison.detail:
            (left, top), (height, width) = comparison.detail, comparison.masks[0].shape
            with suppress(UnreadableImage):  # gone since it was scored
                image = read_image(source).crop((left, top, left + width, top + height))
        fitted = (Image.fromarray(mask).resize(image.size, Image.Resampling.NEAREST) for mask in comparison.masks)
        shown = tinted_classes(np.concatenate(comparison.masks), len(classes), self._background)
        tinted = (tint(image, np.asarray(mask), self._colors, self._background) for mask in fitted)
        return Picture(
            file=printable(examples.images.name(comparison.position)),
            jpegs=list(map(embed, (image, *tinted))),
            truth=classes[comparison.mistakes[0]],
            guess=classes[comparison.mistakes[1]],
            score=comparison.wrong,
            legend=[(classes[i].split(",")[0], self._colors[i]) for i in shown],
        )

    def _scored(self, union: np.ndarray) -> np.ndarray:
        """A class that is neither present nor guessed is left out."""
        return (union > 0) & ~self.spec.masks.unscored(len(union))

    def _scores(self, present: np.ndarray, guessed: np.ndarray, right: np.ndarray) -> dict[str, float]:
        scored = self._scored(union := present + guessed - right)
        miou = 100 * float(np.mean(right[scored] / union[scored]))
        return {"miou": miou, "pixel_accuracy": percent(right.sum(), present.sum())}

    def _metrics(self, present: np.ndarray, guessed: np.ndarray, right: np.ndarray) -> Metrics:
        """From pixel counts over the whole data set."""
        union = present + guessed - right
        per_class = {
            self.spec.classes[i]: {
                "iou": percent(right[i], union[i]),
                "precision": percent(right[i], guessed[i]),
                "recall": percent(right[i], present[i]),
                "pixels": int(present[i]),
            }
            for i in np.flatnonzero(self._scored(union))
        }
        return self._scores(present, guessed, right) | {"per_class": per_class}

    @cached_property
    def _colors(self) -> list[Color]:
        return class_colors(self.spec)

    def pictures(self) -> dict[str, Draw]:
        classes, colors = self.spec.classes, self._colors
        return {
            "mask": lambda _, found: with_palette(found["mask"], colors),
            "overlay": lambda image, found: draw_overlay(image, found["mask"], classes, colors, self._background),
        }
