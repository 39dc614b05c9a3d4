"""Parquet files as the Hugging Face Hub ships them: a column of images, and one of classes or of masks."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from shuffleformer.atomic import writing
from shuffleformer.console import Meter
from shuffleformer.datasets.images import Images, JoinedImages
from shuffleformer.datasets.layouts.base import NamedSplits
from shuffleformer.datasets.layouts.shards import Shard, ShardLayout, cached_file
from shuffleformer.datasets.scanning.names import says_masks
from shuffleformer.datasets.tables.cells import open_parquet, read_parquet
from shuffleformer.errors import UserError, some_of


class Parquet(ShardLayout):
    name, title, suffix = "parquet", "Parquet", ".parquet"
    expected = "Expected DATA/data/train-*.parquet, with a column of images and one of labels."

    def _image_column(self, images: dict[str, bytes]) -> str:
        if not images:
            raise UserError(
                f"The Parquet files in {self.root} have no column of images, and no photos lie beside them."
            )
        if (given := self.options.file_column) and given not in images:
            raise UserError(f"--file-column is '{given}', but the columns of images are {some_of(list(images))}.")
        return given or min(images, key=says_masks)

    def _images(self, paths: list[Path], column: str) -> Images:
        with Meter("copying shards", len(paths)) as meter:
            shards = []
            for path in paths:
                shards.append(Shard(self.root, path, column, *_mapped(path, column)))
                meter.advance(1, len(shards[-1]))
        return JoinedImages(shards)

    def embedded_images(self) -> Images:
        paths = self.parts.get("train") or next(iter(self.parts.values()))
        return self._images(paths, self._image_column(_first_images(paths[0])))

    def read(self, part: str) -> NamedSplits:
        paths = self.parts[part]
        image = self._image_column(images := _first_images(paths[0]))
        others = {name: content for name, content in images.items() if name != image}
        table = read_parquet(paths, list(images))
        yield from self.examples(part, table, others, lambda column: self._images(paths, column or image))


def _values(path: Path, column: str) -> Iterator[bytes]:
    """A few rows at a time, so that memory holds a page of the file and not a row group."""
    with open_parquet(path) as file:
        for batch in file.iter_batches(16, columns=[column], use_threads=False):
            for value in batch.column(column).to_pylist():
                yield (value["bytes"] if isinstance(value, dict) else value) or b""


def _first_images(path: Path) -> dict[str, bytes]:
    """By column. Images that have only a path make the file a table."""
    with open_parquet(path) as file:
        leaves = [
            leaf for leaf in file.schema if (leaf.physical_type, leaf.logical_type.type) == ("BYTE_ARRAY", "NONE")
        ]
    names = [name for leaf in leaves if "." not in (name := leaf.path.removesuffix(".bytes"))]
    return {name: content for name in names if (content := next(filter(None, _values(path, name)), None))}


def _mapped(path: Path, column: str) -> tuple[Path, np.ndarray]:
    """Parquet cannot give one value alone, so the column is copied once: the values, where each ends, their number."""
    from filelock import FileLock  # a server may do without it

    copy = cached_file(path, column)
    try:
        copy.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(copy.parent / ".lock"):
            if not copy.exists():
                with writing(copy) as file:
                    ends = np.cumsum([0, *map(file.write, _values(path, column))])
                    file.write(np.append(ends, len(ends)).astype("<i8").tobytes())
    except OSError as error:
        fix = "Set SHUFFLEFORMER_CACHE to another folder."
        raise UserError(f"Cannot copy the images of {path} to {copy.parent}: {error.strerror}.\n{fix}") from None
    size = copy.stat().st_size - 8
    count = int(np.fromfile(copy, "<i8", offset=size)[0])
    ends = np.fromfile(copy, "<i8", count, offset=size - 8 * count)
    return copy, np.column_stack([ends[:-1], np.diff(ends)])
