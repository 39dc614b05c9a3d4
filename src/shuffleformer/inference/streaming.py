"""One prediction after another, for images and for the frames of videos, with each one saved as it comes."""

import copy
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, nullcontext
from itertools import groupby
from typing import Any

import numpy as np

from shuffleformer.console import Meter
from shuffleformer.images.decoding import UnreadableImage
from shuffleformer.images.video import Frame, Video
from shuffleformer.inference.inputs import with_path
from shuffleformer.inference.saving import Saver
from shuffleformer.loading.ahead import in_background
from shuffleformer.tasks.inference import Inference, OnUnreadable, Prediction

BATCH_FRAMES, BATCH_PIXELS = 32, 2**23


def stream_predictions(
    inference: Inference, sources: Sequence[Any], every: int, saver: Saver | None, on_unreadable: OnUnreadable
) -> Generator[Prediction, None, None]:
    with Meter("predicting", count_images(sources, every)) as meter:
        for are_videos, group in groupby(sources, lambda source: isinstance(source, Video)):
            rows: Iterator[Prediction]
            if are_videos:
                rows = (row for video in group for row in _of_video(inference, video, every, saver, on_unreadable))
            else:
                rows = _of_images(inference, list(group), saver, on_unreadable)
            for row in rows:
                yield row
                meter.advance(1, 1)


def count_images(sources: Sequence[Any], every: int) -> int:
    return sum(-(-source.header()[0] // every) if isinstance(source, Video) else 1 for source in sources)


def _of_images(
    inference: Inference, images: list[Any], saver: Saver | None, on_unreadable: OnUnreadable
) -> Iterator[Prediction]:
    for position, prediction in inference.predict(images, on_unreadable):
        row = with_path(images[position], prediction)
        yield saver.add(images[position], row) if saver else row


def _of_video(
    inference: Inference, video: Video, every: int, saver: Saver | None, on_unreadable: OnUnreadable
) -> Iterator[Prediction]:
    inference = copy.copy(inference)
    inference.workers = 0  # they would be started anew for each batch
    problems: list[str] = []
    batches = in_background(_batches(video, every, problems))
    with saver.frames_of(video, every) if saver else nullcontext() as save, closing(batches):
        for frames in batches:
            refused: list[str] = []
            for position, prediction in inference.predict([frame.image for frame in frames], refused.append):
                frame = frames[position]
                row = {"path": video.path, "frame": frame.number, "seconds": frame.seconds} | prediction
                row = save(frame, row) if save else row
                yield {key: value for key, value in row.items() if not isinstance(value, np.ndarray)}
            if refused:  # as every further frame would be
                on_unreadable(f"{video}: {refused[0].partition(': ')[2]}")
                return
    for problem in problems:
        on_unreadable(problem)


def _batches(video: Video, every: int, problems: list[str]) -> Iterator[list[Frame]]:
    batch: list[Frame] = []
    try:
        for frame in video.frames(every):
            batch.append(frame)
            if len(batch) >= min(BATCH_FRAMES, BATCH_PIXELS / (frame.image.width * frame.image.height)):
                yield batch
                batch = []
    except UnreadableImage as problem:
        problems.append(str(problem))
    if batch:
        yield batch
