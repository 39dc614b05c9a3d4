"""The pictures that predict writes: masks, overlays, explanations and videos."""

import colorsys
import hashlib
import io
import os
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, lru_cache
from importlib.util import find_spec
from itertools import chain, count
from pathlib import Path
from typing import IO, Any

from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from shuffleformer.datasets.images import ImageFiles
from shuffleformer.datasets.tables.class_lists import Color
from shuffleformer.images.decoding import UnreadableImage, open_image
from shuffleformer.images.sources import as_view
from shuffleformer.images.video import Video, is_video
from shuffleformer.outputs import Outputs

PREDICTION_MARK = "shuffleformer prediction"
FILES = {
    "mask": "masks/{}.png",
    "overlay": "overlays/{}.jpg",
    "explanation": "explanations/{}.jpg",
    "video": "videos/{}.mp4",
    "frames": "frames/{}/frame_000000.jpg",
}
MAX_NAME_BYTES = 245  # of 255, which leaves room for a number and the extension


def distinct_colors(count: int) -> list[Color]:
    """Hues a golden angle apart, in three shades, so that neighbouring indices never look alike."""
    shades = ((0.85, 1.0), (0.95, 0.65), (0.45, 0.95))
    hues = ((0.58 + 0.381966 * i) % 1 for i in range(count))
    colors = (colorsys.hsv_to_rgb(hue, *shades[i // 5 % 3]) for i, hue in enumerate(hues))
    return [(round(255 * red), round(255 * green), round(255 * blue)) for red, green, blue in colors]


def output_names(paths: Sequence[str]) -> dict[str, str]:
    """Each input's stem; where stems repeat, even in another letter case, as much of its path as tells it apart."""
    twins = defaultdict(list)
    for path in paths:
        twins[Path(path).stem.casefold()].append(path)
    names, taken = {}, set()
    for group in sorted(twins.values(), key=len):
        common = os.path.commonpath([os.path.dirname(os.path.abspath(path)) for path in group])
        for path in group:
            folder, stem = os.path.split(os.path.splitext(os.path.relpath(path, common))[0])
            while len(os.fsencode(stem)) > MAX_NAME_BYTES:
                stem = stem[:-1]
            name = stem = os.path.join(folder, stem)
            copies = 1
            while name.casefold() in taken:
                copies += 1
                name = f"{stem}-{copies}"
            names[path] = name
            taken.add(name.casefold())
    return names


def is_prediction(path: str | Path) -> bool:
    if is_video(str(path)):
        return Video(str(path)).header()[2] == PREDICTION_MARK
    try:
        with open_image(path) as image:
            return image.info.get("comment") in (PREDICTION_MARK, PREDICTION_MARK.encode())
    except UnreadableImage:
        return False


class PictureFolder:
    """Files named after these images. A name that another image's file has taken gets a number."""

    def __init__(self, outputs: Outputs, sources: Sequence[Any], keys: Sequence[str]) -> None:
        self._outputs, self._keys = outputs, keys
        self._names = output_names(list(map(_as_path, sources)) if keys else [])
        self._sources = lru_cache(1)(_sources)  # a video is asked about for each frame
        self.folders: dict[Path, None] = {}  # that were written into
        taken = {name.casefold() for name in self._names.values()}
        for path, stem in self._names.items():
            numbered = (name for number in count(2) if (name := f"{stem}-{number}").casefold() not in taken)
            name = next(name for name in chain([stem], numbered) if self._is_for(path, name))
            self._names[path] = name
            taken.add(name.casefold())
            for key in keys:
                outputs.check(_file(key, name))

    def _is_for(self, path: str, name: str) -> bool:
        earlier = {source for key in self._keys for source in self._outputs.sources(_file(key, name))}
        return not earlier or not earlier.isdisjoint(_sources(path))

    def path(self, source: Any, key: str) -> Path:
        return self._outputs.folder / self._name(source, key)

    def write(self, source: Any, key: str, picture: Image.Image) -> Path:
        name = self._name(source, key)
        content = (_png if name.endswith(".png") else _jpeg)(picture)
        return self._outputs.write(name, content, self._sources(_as_path(source)))

    def write_frame(self, video: Video, number: int, image: Image.Image) -> str:
        """Returns its path within frames/. CVAT finds a video's frame by such a name."""
        name = f"{self._name(video, 'frames').rpartition('/')[0]}/frame_{number:06}.jpg"
        self._outputs.write(name, _jpeg(image), self._sources(video.path))
        return name.partition("/")[2]

    def copy(self, source: Any, key: str, file: IO[bytes]) -> None:
        self._outputs.copy(self._name(source, key), file, self._sources(_as_path(source)))

    def _name(self, source: Any, key: str) -> str:
        name = _file(key, self._names[_as_path(source)])
        self.folders[self._outputs.folder / name.partition("/")[0]] = None
        return name


def captioned(image: Image.Image, text: str) -> Image.Image:
    """With a line of text in a strip below it."""
    size = max(min(image.size) // 24, 12)
    picture = image.crop((0, 0, image.width, image.height + 2 * size))
    text = " ".join(text.split())[:200]
    fitting = min(size, int(size * (image.width - size) / max(font(size).getlength(text), 1)))
    ImageDraw.Draw(picture).text((size / 2, image.height + size), text, "white", font(max(fitting, 8)), anchor="lm")
    return picture


@cache
def font(size: int) -> ImageFont.FreeTypeFont:
    """matplotlib's, which has other scripts than Latin. Importing it would be slow."""
    spec: Any = find_spec("matplotlib")
    return ImageFont.truetype(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size)


def _file(key: str, name: str) -> str:
    return FILES[key].format(Path(name).as_posix())


def _as_path(source: Any) -> str:
    """A page, or an image in a shard, is named like a file of its own."""
    path, page = str(as_view(source).source), as_view(source).page
    if page is not None:
        return f"{os.path.splitext(path)[0]}-page-{page + 1}{os.path.splitext(path)[1]}"
    return path if os.path.lexists(path) else f"{path}.png"


def _png(mask: Image.Image) -> bytes:
    text = PngImagePlugin.PngInfo()
    text.add_text("comment", PREDICTION_MARK)
    return _encode(mask, "PNG", pnginfo=text)


def _jpeg(overlay: Image.Image) -> bytes:
    return _encode(overlay, "JPEG", quality=90, subsampling=0, comment=PREDICTION_MARK)


def _sources(path: str) -> list[str]:
    """An image is the same one if it lies in the same place, or has the same bytes."""
    place = hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()
    content = ImageFiles(Path(), [path]).digest(0) if os.path.isfile(path) else ""
    return [digest[:16] for digest in (place, content) if digest]


def _encode(image: Image.Image, format: str, **options: Any) -> bytes:
    content = io.BytesIO()
    image.save(content, format, **options)
    return content.getvalue()
