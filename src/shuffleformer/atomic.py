"""Writes that happen whole or not at all, whenever the process dies or the disk fills."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def _partial(path: Path) -> Path:
    return path.with_name(f".{path.name}.partial")


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    partial = _partial(path)
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)


def write_file(path: Path, content: bytes) -> None:
    with writing(path) as file:
        file.write(content)


def write_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    """A new folder appears complete. In an existing one each file is replaced whole, one after the other."""
    target = folder if folder.exists() else _partial(folder)
    target.mkdir(parents=True, exist_ok=True)
    try:
        for name, content in files.items():
            write_file(target / name, content)
        if target != folder:
            target.rename(folder)
    finally:
        shutil.rmtree(_partial(folder), ignore_errors=True)
