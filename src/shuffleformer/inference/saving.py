"""What predict writes, for every task. Nothing is kept in memory from one image to the next."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from PIL import Image

from shuffleformer.console import say
from shuffleformer.errors import UserError
from shuffleformer.images.decoding import read_image, upright_size
from shuffleformer.images.sources import as_view, seen_with
from shuffleformer.images.video import Frame, Video, VideoWriter
from shuffleformer.outputs import Outputs
from shuffleformer.spreadsheets import to_csv
from shuffleformer.tasks import objects
from shuffleformer.tasks.inference import Inference, Prediction
from shuffleformer.tasks.pictures import PREDICTION_MARK, PictureFolder, captioned
from shuffleformer.tasks.registry import TASKS

TABLE, OBJECTS, COCO = "predictions.csv", "objects.csv", "annotations.json"


def output_folder(inference: Inference, out: str | Path | None, save_video: bool) -> Path | None:
    """Without --out, only what was asked for or cannot be printed is written, and an overlay is neither."""
    if out is not None:
        return Path(out).expanduser()
    is_needed = save_video or inference.views.coco or inference.pictures().keys() - {"overlay"}
    return Path("predictions") if is_needed else None


class Saver(ExitStack):
    """Refuses before the work if a file is in the way. The tables appear whole, in `finish`.

    `root` is the folder from which the COCO file names the images.
    """

    def __init__(self, inference: Inference, folder: Path, sources: Sequence[Any], root: str, save_video: bool) -> None:
        super().__init__()
        self._inference, self._root, self._save_video, coco = inference, root, save_video, inference.views.coco
        videos = [source for source in sources if isinstance(source, Video)]
        images = [source for source in sources if not isinstance(source, Video)]
        for image in (image for image in images if coco and not isinstance(image, str)):
            raise UserError(f"--coco names each image by its file, and {image} has none. Save it as an image file.")
        self._places = ["page"] * any(as_view(image).page is not None for image in images)
        self._places += ["frame", "seconds"] * bool(videos)
        columns = {TABLE: inference.columns(), OBJECTS: inference.object_classes() and objects.COLUMNS}
        tables = [name for name in columns if columns[name]]
        self._outputs = Outputs(folder, *tables, *[COCO] * coco)
        self._pictures = PictureFolder(self._outputs, images, list(inference.pictures()))
        self._videos = PictureFolder(self._outputs, videos, ["video"] * save_video + ["frames"] * coco)
        folder.mkdir(parents=True, exist_ok=True)
        self._files = {name: self.enter_context(self._spool()) for name in tables + [COCO] * coco}
        for name in tables:
            self._files[name].write(to_csv([["path", *columns[name], *self._places]]))
        if coco:
            spare = self.enter_context(self._spool())
            self._coco = objects.CocoFile(self._files[COCO], spare, inference.object_classes())
        self._is_empty = True

    def _spool(self) -> IO[bytes]:
        return TemporaryFile(dir=self._outputs.folder)  # /tmp may be memory

    def add(self, source: Any, prediction: Prediction) -> Prediction:
        """The prediction, with the file of each picture under that picture's key."""
        self._tabulate(prediction)
        if COCO in self._files:
            self._coco.add(Path(os.path.relpath(source, self._root)).as_posix(), upright_size(source), prediction)
        if not (pictures := self._inference.pictures()):
            return prediction
        image = read_image(seen_with(self._inference.spec.pixels, source))
        files = {key: self._pictures.write(source, key, draw(image, prediction)) for key, draw in pictures.items()}
        return prediction | {key: str(file) for key, file in files.items()}

    @contextmanager
    def frames_of(self, video: Video, every: int) -> Iterator[Callable[[Frame, Prediction], Prediction]]:
        """`add`, for the frames of a video. They get no pictures of their own."""
        with self._spool() as file:
            with ExitStack() as stack:
                if self._save_video:
                    writer = stack.enter_context(closing(VideoWriter(file, video.header()[1] / every, PREDICTION_MARK)))

                def add(frame: Frame, prediction: Prediction) -> Prediction:
                    self._tabulate(prediction)
                    if COCO in self._files:
                        name = self._videos.write_frame(video, frame.number, frame.image)
                        self._coco.add(name, frame.image.size, prediction)
                    if not self._save_video:
                        return prediction
                    writer.write(self._annotated(frame.image, prediction), frame.seconds)
                    return prediction | {"video": str(self._videos.path(video, "video"))}

                yield add
            if file.tell():
                self._videos.copy(video, "video", file)

    def _annotated(self, image: Image.Image, prediction: Prediction) -> Image.Image:
        pictures, spec = self._inference.pictures(), self._inference.spec
        image = read_image(seen_with(spec.pixels, image))
        if "overlay" in pictures:
            return pictures["overlay"](image, prediction)
        image = pictures["explanation"](image, prediction) if "explanation" in pictures else image
        return captioned(image, TASKS[spec.task].in_words(prediction, self._inference.views.top or 1) or "")

    def _tabulate(self, prediction: Prediction) -> None:
        self._is_empty = False
        path, places = prediction["path"], [prediction.get(key, "") for key in self._places]
        if TABLE in self._files:
            self._files[TABLE].write(to_csv([[path, *self._inference.row(prediction), *places]]))
        if OBJECTS in self._files:
            self._files[OBJECTS].write(to_csv([path, *row, *places] for row in objects.object_rows(prediction)))

    def finish(self) -> None:
        if self._is_empty:
            return
        if COCO in self._files:
            self._coco.finish()
        written = [self._outputs.copy(name, file) for name, file in self._files.items()]
        if written := [*written, *self._pictures.folders, *self._videos.folders]:
            say(f"Wrote {', '.join(map(str, written))}")
