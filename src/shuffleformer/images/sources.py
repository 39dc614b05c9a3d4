"""What an image can be read from."""

import errno
import io
import os
import stat
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np
from PIL import Image

from shuffleformer.images.bands import PixelRules


class Embedded(ABC):
    """An image inside a larger file. Its `str` says where, and its `repr` is the same in every process."""

    @abstractmethod
    def content(self) -> bytes: ...


@dataclass(frozen=True)
class View:
    """One page of a source, or its bands and range as a model wants them."""

    source: Any
    page: int | None = None
    pixels: PixelRules = PixelRules()  # noqa: RUF009 (frozen)

    def __str__(self) -> str:
        return name_of(self.source) + ("" if self.page is None else f", page {self.page + 1}")


ImageSource = str | os.PathLike[str] | bytes | IO[bytes] | np.ndarray | Image.Image | Embedded | View


def as_view(source: ImageSource) -> View:
    return source if isinstance(source, View) else View(source)


def seen_with(pixels: PixelRules, source: ImageSource) -> ImageSource:
    """The source, to be read by a model's rules."""
    return replace(as_view(source), pixels=pixels) if pixels or pixels.may_be_deep else source


def name_of(source: Any) -> str:
    """For messages."""
    if isinstance(source, str | os.PathLike | Embedded | View):
        return str(source)
    if isinstance(source, bytes | bytearray | memoryview):
        return f"the {len(source)} bytes"
    if isinstance(source, np.ndarray):
        return f"the {source.dtype} array of shape {source.shape}"
    name = getattr(source, "filename", None) or getattr(source, "name", None)
    return name if isinstance(name, str) else f"the {type(source).__name__}"


def open_bytes(source: Any) -> AbstractContextManager[IO[bytes]]:
    """A file that can seek. One that the caller opened is left open."""
    if isinstance(source, str | os.PathLike):
        kind = os.stat(source).st_mode
        if not stat.S_ISREG(kind):  # opening a pipe would wait for ever
            raise OSError(errno.EINVAL, f"it is {'a folder' if stat.S_ISDIR(kind) else 'a pipe or device'}, not a file")
        return open(source, "rb")
    if isinstance(source, Embedded):
        return io.BytesIO(source.content())
    if isinstance(source, bytes | bytearray | memoryview):
        return io.BytesIO(source)
    if isinstance(source, io.TextIOBase) or not hasattr(source, "read"):
        raise TypeError("give a path, bytes, a file opened with 'rb', a numpy array or a PIL image")
    if getattr(source, "seekable", bool)():
        source.seek(0)
        return nullcontext(source)
    return io.BytesIO(source.read())
