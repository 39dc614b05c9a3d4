"""Applying a model to new images: the predictor object, and the predict command."""

import math
from collections.abc import Callable, Iterable
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Any, NoReturn, Self, overload

import numpy as np

from shuffleformer.console import say
from shuffleformer.engines.base import Job
from shuffleformer.errors import UserError
from shuffleformer.images.decoding import ImageSource, UnreadableImage
from shuffleformer.images.video import Video
from shuffleformer.inference.embedding import embed_images
from shuffleformer.inference.inputs import (
    as_paths,
    common_folder,
    image_files,
    is_one_image,
    report_unreadable,
    with_path,
)
from shuffleformer.inference.model import OpenModel, open_any_model, open_for_inference
from shuffleformer.inference.pickling import PortableJob
from shuffleformer.inference.saving import Saver, output_folder
from shuffleformer.inference.streaming import count_images, stream_predictions
from shuffleformer.store.reference import ModelSource
from shuffleformer.tasks.inference import Inference, OnUnreadable, Prediction, Views
from shuffleformer.tasks.thresholds import Threshold


class Predictor:
    """A loaded model, as `load` returns it. Call it on images to get predictions.

    An image is a path, the bytes of a file, an open binary file, a PIL image, or an RGB array of the shape (height,
    width, channels). OpenCV's arrays are BGR, so pass `frame[..., ::-1]`. For several images, pass an iterable, or an
    array with four axes.

    Several threads may share a predictor. It can also be pickled, weights included, for other processes.
    """

    def __init__(self, job: Job, views: Views) -> None:
        self._portable = PortableJob(job)
        self._inference = OpenModel(job, 0).ready_for(math.inf, views)

    def __getstate__(self) -> tuple[PortableJob, Views]:
        return self._portable, self._inference.views

    def __setstate__(self, state: tuple[PortableJob, Views]) -> None:
        """The engine is chosen anew, for the machine that unpickles it."""
        self._portable, views = state
        with self._portable.opened() as job:
            self._inference = OpenModel(job, 0).ready_for(math.inf, views)

    def __copy__(self) -> Self:
        return self  # nothing in it changes

    @property
    def classes(self) -> list[str]:
        """The class names, in the order of the model's outputs. A backbone has none."""
        return list(self._inference.spec.classes)

    @overload
    def __call__(self, images: ImageSource) -> Prediction: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, images: Iterable[ImageSource]) -> list[Prediction]: ...
    def __call__(self, images: Any) -> Prediction | list[Prediction]:
        """Predict one image, or several.

        Args:
            images: One image, or an iterable of images.

        Returns:
            A dict for one image, or a list of dicts for several. Scores are from 0 to 1. A classifier gives `top`, a
            list of `{label, score}` with the best first, and `unsure`, with a `reason` if that is true. A multi-label
            classifier adds `labels`. A detector gives `objects`, a list of `{label, score, box}`; a box is left, top,
            right and bottom, in pixels of the upright image. A segmenter gives `mask` (an array of class indices),
            `areas` by class, and `objects`, which also have an `area` and a `polygon`.

        Raises:
            UserError: If an image cannot be read.
        """
        if is_one_image(images):
            return self([images])[0]
        sources = list(images)
        return [with_path(sources[i], found) for i, found in self._with_classes().predict(sources, _refuse)]

    def embed(self, images: ImageSource | Iterable[ImageSource]) -> np.ndarray:
        """Compute the pooled features of one image, or several.

        Args:
            images: One image, or an iterable of images.

        Returns:
            A float32 vector for one image, or an array with a row per image. The vectors are not normalised.
        """
        sources: Any = [images] if is_one_image(images) else images
        embeddings = embed_images(self._inference.runner, list(sources), 0, _refuse, silent=True)[1]
        return embeddings[0] if is_one_image(images) else embeddings

    @overload
    def explain(self, images: ImageSource, label: str | None = None) -> Prediction: ...  # type: ignore[overload-overlap]
    @overload
    def explain(self, images: Iterable[ImageSource], label: str | None = None) -> list[Prediction]: ...
    def explain(self, images: Any, label: str | None = None) -> Prediction | list[Prediction]:
        """Predict with a classifier, and compute a class activation map.

        The model's head must be global pooling and one linear layer, as in a ShuffleFormer or a ResNet.

        Args:
            images: One image, or an iterable of images.
            label: The class to explain. The default is the most likely class.

        Returns:
            The prediction, or a list of them, with five more keys. `label` and `logit` are the explained class and its
            logit before temperature scaling. `map` is a float32 array with a cell per 32 input pixels, whose mean is
            the logit minus the class's bias. `box` is the left, top, right and bottom of the image area that the map
            covers. `overlay` is a PIL image with the map drawn on it.
        """
        if not is_one_image(images):
            return [self.explain(source, label) for source in images]
        return with_path(images, self._with_classes().explain(images, label))

    def _with_classes(self) -> Inference:
        if not self.classes:
            raise UserError("This is a backbone without classes. Use its embed, or fine-tune it with train's --init.")
        return self._inference


def load(
    model: ModelSource,
    *,
    flip: bool = False,
    window: int | None = None,
    scale: float | None = None,
    top: int | None = None,
    threshold: Threshold | None = None,
    min_area: float | None = None,
    engine: str = "auto",
    precision: str = "auto",
    device: str = "auto",
) -> Predictor:
    """Load a model for prediction. Its task, classes and preprocessing are stored with it.

    Args:
        model: A run folder (its best model), a model folder, `hf-hub:OWNER/NAME`, a pretrained timm name or an ONNX
            file.
        flip: Average the predictions for each image and its left-right mirror image.
        window: Segmenters and detectors: the tile size in pixels, a multiple of 32. Images above a megapixel are always
            tiled.
        scale: Segmenters and detectors: resize each image by this factor (at most 16), instead of as in training.
        top: Classifiers: the number of classes in each prediction's `top`. The default is 5.
        threshold: The minimum score, from 0 to 1, at which a class or an object is predicted: one number, or one per
            class, as in `{"crack": 0.2}`. By default, the model's own thresholds, if it has any.
        min_area: Segmenters and detectors: leave out objects with an area of fewer pixels than this.
        engine: `"native"` is the built-in CPU engine for ShuffleFormers, and `"torch"` is PyTorch. `"auto"` uses the
            native engine if it can run the model and there is no GPU.
        precision: `"int16"` or `"int8"` (faster, less exact) on the native engine; `"fp32"`, `"bf16"` or `"fp16"` in
            PyTorch. `"auto"` is int16 on the native engine, and otherwise the device's fastest.
        device: `"cpu"`, `"mps"`, `"cuda"` or `"cuda:N"`. `"auto"` tries CUDA, then MPS, then the CPU.

    Returns:
        A `Predictor`. Call it on an image, as in `load("runs/pets")("cat.jpg")`.

    Raises:
        UserError: If the model cannot be loaded, an option does not apply to its task, or the engine that you named
            cannot run it.
    """
    views = Views(flip, window, scale, top, threshold=threshold, min_area=min_area)
    return Predictor(open_any_model(model, engine, device, precision, 0).job, views)


def predict(
    model: ModelSource,
    paths: str | Path | Iterable[str | Path],
    *,
    out: str | Path | None = None,
    flip: bool = False,
    window: int | None = None,
    scale: float | None = None,
    top: int | None = None,
    threshold: Threshold | None = None,
    min_area: float | None = None,
    explain: bool = False,
    coco: bool = False,
    every: int = 1,
    save_video: bool = False,
    engine: str = "auto",
    precision: str = "auto",
    device: str = "auto",
    workers: int | None = None,
    on_unreadable: OnUnreadable | None = None,
    on_prediction: Callable[[Prediction], None] | None = None,
) -> list[Prediction]:
    """Run a model on image and video files, as `shuffleformer predict` does.

    For images in memory, or for repeated calls, use `load`.

    Args:
        model: A run folder (its best model), a model folder, `hf-hub:OWNER/NAME`, a pretrained timm name or an ONNX
            file.
        paths: Image or video files, or folders to search at any depth.
        out: A folder for the results: predictions.csv or objects.csv, masks/ and overlays/. Without it, masks and the
            files of `explain`, `coco` and `save_video` go to ./predictions.
        flip: As in `load`.
        window: As in `load`.
        scale: As in `load`.
        top: As in `load`.
        threshold: As in `load`.
        min_area: As in `load`.
        explain: Classifiers: draw a class activation map on each image, in explanations/.
        coco: Segmenters and detectors: also write the objects in COCO format, as annotations.json.
        every: Videos: use only every Nth frame.
        save_video: Videos: write a copy with the predictions drawn on it, in videos/.
        engine: As in `load`.
        precision: As in `load`.
        device: As in `load`.
        workers: The number of processes that load images. By default, chosen from the number of cores.
        on_unreadable: Called with a message for each unreadable file, which is skipped. By default it is printed.
        on_prediction: Called with each prediction, which is then not returned. Use it for long videos, to save memory.

    Returns:
        A dict per image or frame, with its `path` and the keys that a `Predictor` returns. `mask`, `overlay` and
        `explanation` are the paths of the files written. A video's rows also have `frame`, from 0, and `seconds`.
    """
    if every < 1:
        raise UserError(f"--every must be 1 or more, not {every}.")
    files = image_files(paths := as_paths(paths), with_videos=True)
    if (every > 1 or save_video) and not any(isinstance(file, Video) for file in files):
        raise UserError(f"{'--save-video' if save_video else '--every'} is for videos, and none was given.")
    if explain and not save_video and any(isinstance(file, Video) for file in files):
        say("A video's explanations are drawn only into its annotated copy. For that, add --save-video.")
    views = Views(flip, window, scale, top, explain, threshold, min_area, coco)
    opened = open_for_inference(model, engine, device, precision, workers)
    inference = opened.ready_for(count_images(files, every), views)
    folder = output_folder(inference, out, save_video)
    rows: list[Prediction] = []
    with Saver(inference, folder, files, common_folder(paths), save_video) if folder else nullcontext() as saver:
        with closing(stream_predictions(inference, files, every, saver, on_unreadable or report_unreadable)) as stream:
            for row in stream:
                (on_prediction or rows.append)(row)
        if saver:
            saver.finish()
    return rows


def _refuse(problem: str) -> NoReturn:
    raise UnreadableImage(f"Cannot read {problem}.")
