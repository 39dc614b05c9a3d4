"""What a user gives as images: files and folders to a command, and nearly anything to a predictor."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from shuffleformer.console import say
from shuffleformer.datasets.images import ImageFiles
from shuffleformer.datasets.pixels import paged
from shuffleformer.errors import UserError
from shuffleformer.images.listing import Walk
from shuffleformer.images.sources import Embedded, ImageSource, as_view
from shuffleformer.images.video import NEEDS_EXTRA, Video, can_read_video, is_video
from shuffleformer.tasks.inference import Prediction
from shuffleformer.tasks.pictures import FILES, is_prediction

_OUTPUT_FOLDERS = {pattern.partition("/")[0] for pattern in FILES.values()}


def is_one_image(images: object) -> bool:
    """Bytes, a file and an array can all be iterated over. Only an array of four axes is a batch."""
    if isinstance(images, np.ndarray):
        return images.ndim != 4 and images.dtype.kind not in "OU"
    is_whole = isinstance(images, str | bytes | bytearray | memoryview) or hasattr(images, "read")
    return is_whole or not isinstance(images, Iterable)


def report_unreadable(problem: str) -> None:
    say(f"Cannot read {problem}.")


def as_paths(paths: str | Path | Iterable[str | Path]) -> list[Path]:
    return [Path(path).expanduser() for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def common_folder(paths: list[Path]) -> str:
    """Or, where they lie on several drives, that of the first."""
    folders = [os.path.abspath(path if path.is_dir() else path.parent) for path in paths]
    return os.path.commonpath([folder for folder in folders if Path(folder).anchor == Path(folders[0]).anchor])


def image_files(paths: str | Path | Iterable[str | Path], with_videos: bool = False) -> list[Any]:
    """Paths; or for a video, a page of a stack or an image in a shard, what reads it."""
    files: list[Any] = []
    for path in as_paths(paths):
        if not path.exists():
            raise UserError(f"{path} does not exist. Give image files, or folders of them.")
        if path.is_dir():
            files += _in_folder(path, with_videos)
        elif with_videos and (is_video(str(path)) or path.suffix.lower() == ".ts"):  # in a folder, that may be code
            if not can_read_video():
                raise UserError(f"{path} is a video, and needs {NEEDS_EXTRA}.")
            files.append(Video(str(path)))
        else:
            files += paged(ImageFiles(path.parent, [str(path)]))
    if not files:
        raise UserError("Give image files, or folders of them.")
    return list({os.path.abspath(str(file)): file for file in files}.values())


def _in_folder(folder: Path, with_videos: bool) -> list[Any]:
    from shuffleformer.datasets.source import open_images  # slow to import, and a predictor does without it

    videos = list(Walk(folder).files(wanted=is_video)) if with_videos else []
    found = [image for image in open_images(folder, besides=videos) if not _is_output(str(image), folder)]
    if videos and not can_read_video():
        if not found:
            raise UserError(f"{folder} has only videos, which need {NEEDS_EXTRA}.")
        say(f"Videos left out: {len(videos)}, such as {videos[0]}. They need {NEEDS_EXTRA}.")
    else:
        found += [Video(video) for video in videos if not _is_output(video, folder)]
    if not found:
        raise UserError(f"{folder} has no images. Give image files, or folders with images at any depth.")
    return found


def _is_output(file: str, folder: Path) -> bool:
    """Whether an earlier call wrote this, with its --out inside the folder of images."""
    return not _OUTPUT_FOLDERS.isdisjoint(
        Path(file if folder == Path() else file.removeprefix(str(folder))).parts
    ) and is_prediction(file)


def with_path(source: ImageSource, prediction: Prediction) -> Prediction:
    view = as_view(source)
    path = str(view.source) if isinstance(view.source, str | os.PathLike | Embedded) else None
    return {"path": path} | ({} if view.page is None else {"page": view.page + 1}) | prediction
