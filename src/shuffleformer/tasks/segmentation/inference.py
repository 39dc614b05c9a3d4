"""Scoring a segmenter, and making masks with it. Both see an image through the same steps."""

from collections.abc import Iterator, Sequence
from functools import partial
from math import isqrt
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from shuffleformer.console import Meter, say
from shuffleformer.data.examples import Examples
from shuffleformer.data.images import MAX_PIXELS, ImageSource, UnreadableImage, read_image
from shuffleformer.data.joint_augmentation import fit_scale
from shuffleformer.data.loading import in_order, load_batches
from shuffleformer.data.mask_folders import MaskFolders, MaskSurvey
from shuffleformer.data.masks import IGNORE
from shuffleformer.data.preprocessing import to_tensor
from shuffleformer.errors import UserError
from shuffleformer.models.fpn import segments_one_size
from shuffleformer.store.spec import ModelSpec
from shuffleformer.tasks.base import Inference, Metrics, OnUnreadable, Prediction, percent
from shuffleformer.tasks.segmentation import outputs
from shuffleformer.tasks.segmentation.overlay import distinct_colors, draw_overlay
from shuffleformer.tasks.segmentation.windows import segment

# The most that goes through the network at once, unless --window says otherwise. ADE20K's 2048×512 just fits.
WINDOW_PIXELS, WINDOW_LOGITS = 2**20, 2**28


def network_size(spec: ModelSpec, size: tuple[int, int], scale: float | None) -> tuple[int, int]:
    """The width and height at which the network sees an image: the training scale, then up to multiples of 32."""
    _, height, width = spec.preprocessing.input_size
    if spec.preprocessing.crop_mode == "squash" and scale is None:
        return width, height
    factor = scale or fit_scale(size, spec.fit)
    wide, high = (-(-max(round(side * factor), 1) // 32) * 32 for side in size)
    return (max(wide, width), max(high, height)) if segments_one_size(spec.architecture) else (wide, high)


def _read(sources: Sequence[ImageSource], spec: ModelSpec, scale: float | None, index: int) -> tuple[Tensor, Tensor]:
    image = read_image(sources[index])
    width, height = network_size(spec, image.size, scale)
    if width * height > 2 * MAX_PIXELS:
        raise UnreadableImage(f"{sources[index]}: at this scale it would be {width}×{height}; lower --scale")
    return to_tensor(image.resize((width, height), Image.Resampling.BILINEAR)), torch.tensor(image.size[::-1])


class SegmenterInference(Inference):
    score = "miou"

    def check_views(self) -> None:
        if self.views.window and segments_one_size(self.spec.architecture):
            raise UserError(f"{self.spec.architecture} always uses windows of its training size. Leave --window out.")

    def find_examples(self, root: Path, split: str) -> Examples[str]:
        folders = MaskFolders.require(root)
        examples = self.choose_split(folders.pairs, folders.splits_folder, folders.has_splits(), split)
        survey = MaskSurvey(self.spec.masks)
        survey.add(examples)
        if len(self.spec.classes) == 2 and survey.looks_binary():
            raise UserError(
                f"The masks hold only 0 and 255, as {survey.witness[255]} does.\n"
                "This model was trained without --binary-masks, so it needs them as 0 and 1."
            )
        survey.check_range(len(self.spec.classes), "Masks must be written as those that the model was trained on.")
        return examples

    def _window(self, image: Tensor) -> tuple[int, ...]:
        if segments_one_size(self.spec.architecture):
            return self.spec.preprocessing.input_size[1:]
        pixels = min(WINDOW_PIXELS, WINDOW_LOGITS // len(self.spec.classes))
        if not self.views.window and image[0].numel() <= pixels:
            return image.shape[1:]
        return (self.views.window or isqrt(pixels) // 32 * 32,) * 2

    def predict(self, sources: Sequence[ImageSource], on_unreadable: OnUnreadable) -> Iterator[tuple[int, Prediction]]:
        read = partial(_read, sources, self.spec, self.views.scale)
        # Few workers: the network is the slow part, and each holds whole photos.
        for batch in load_batches(read, in_order(len(sources), 1), min(self.workers, len(sources) // 8, 4)):
            for problem in batch.unreadable:
                on_unreadable(problem)
            if batch.keys:
                (image,), (size,) = batch.tensors
                mask = segment(self.logits, image, self._window(image), tuple(size.tolist()))
                yield batch.keys[0], {"mask": mask.astype(np.uint8 if len(self.spec.classes) <= 256 else np.uint16)}

    def evaluate(self, examples: Examples[str], on_unreadable: OnUnreadable, silent: bool = False) -> Metrics:
        counts, samples = np.zeros((3, len(self.spec.classes)), np.int64), 0
        with Meter("evaluating", len(examples), silent=silent) as meter:
            for position, prediction in self.predict(examples.paths, on_unreadable):
                truth = self.spec.masks.read(examples.labels[position])
                truth, guess = truth[truth != IGNORE], prediction["mask"][truth != IGNORE]
                counts += [np.bincount(x, minlength=counts.shape[1]) for x in (truth, guess, truth[truth == guess])]
                samples += 1
                meter.advance(1, 1)
        if not counts.any():
            raise UserError(f"There is nothing to score in {examples.root}: no readable image has a labelled pixel.")
        return {"samples": samples} | self._metrics(*counts)

    def _metrics(self, present: np.ndarray, guessed: np.ndarray, right: np.ndarray) -> Metrics:
        """From pixel counts over the whole data set. A class that is neither present nor guessed is left out."""
        union, rules = present + guessed - right, self.spec.masks
        scored = (union > 0) & ~rules.ignores(np.arange(len(union)) + rules.label_shift)
        per_class = {
            self.spec.classes[i]: {
                "iou": percent(right[i], union[i]),
                "precision": percent(right[i], guessed[i]),
                "recall": percent(right[i], present[i]),
                "pixels": int(present[i]),
            }
            for i in np.flatnonzero(scored)
        }
        miou = 100 * float(np.mean(right[scored] / union[scored]))
        return {"miou": miou, "pixel_accuracy": percent(right.sum(), present.sum()), "per_class": per_class}

    def save(self, predictions: Iterator[Prediction], paths: Sequence[str], out: Path | None) -> list[Prediction]:
        out = out or Path("predictions")
        files = {path: outputs.output_files(out, name) for path, name in outputs.output_names(paths).items()}
        for file in (file for pair in files.values() for file in pair):
            outputs.check_replaceable(file)
        classes, rules = self.spec.classes, self.spec.masks
        colors = ((rules.colors or [])[rules.label_shift :] + distinct_colors(len(classes)))[: len(classes)]
        results = []
        for prediction in predictions:
            path, mask = prediction["path"], prediction["mask"]
            mask_file, overlay_file = files[path]
            outputs.write_mask(mask_file, mask)
            outputs.write_overlay(overlay_file, draw_overlay(read_image(path), mask, classes, colors))
            results.append({"path": path, "mask": str(mask_file), "overlay": str(overlay_file)})
        if results:
            say(f"Wrote {out / 'masks'} and {out / 'overlays'}")
        return results
