"""A model as a value that another process or machine can open. The engines' own copies cannot be pickled."""

import mmap
import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from shuffleformer.engines.base import Job, thread_limit
from shuffleformer.errors import UserError
from shuffleformer.store.onnx_file import OnnxFile, read_onnx
from shuffleformer.store.saved import Saved


class _HeldFile:
    """Pickles as the bytes that the file had at first. It is held open, since a run may replace its best model."""

    def __init__(self, path: Path) -> None:
        self._path, self._stamp = path.absolute(), _stamp(path)
        self._held = os.open(path, os.O_RDONLY) if os.name == "posix" else None  # Windows would lock it
        if self._held is not None:
            weakref.finalize(self, os.close, self._held)

    def __reduce__(self) -> tuple[Any, ...]:
        if _stamp(self._path if self._held is None else self._held) != self._stamp:
            raise UserError(f"{self._path} has changed since it was loaded. Load it again to pickle the predictor.")
        if self._held is None:
            return bytes, (self._path.read_bytes(),)
        with mmap.mmap(self._held, 0, access=mmap.ACCESS_READ) as content:
            return bytes, (content[:],)


def _stamp(file: Path | int) -> tuple[int, int]:
    return (status := os.stat(file)).st_size, status.st_mtime_ns


class PortableJob:
    """A job, with the content of its model's file. A network in memory pickles by itself."""

    def __init__(self, job: Job) -> None:
        model = job.model
        path = model.path if isinstance(model, OnnxFile) else model.weights if isinstance(model, Saved) else None
        self._job = replace(job, model=replace(model, session=None)) if isinstance(model, OnnxFile) else job
        self._content: Any = path and _HeldFile(path)

    @contextmanager
    def opened(self) -> Iterator[Job]:
        """After unpickling: the job, with a file that lasts while an engine reads it."""
        with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            model, path = self._job.model, Path(folder, "model")
            if isinstance(model, Saved | OnnxFile):
                path.write_bytes(self._content)
                model = replace(model, weights=path) if isinstance(model, Saved) else read_onnx(path, thread_limit())
            yield replace(self._job, model=model)
