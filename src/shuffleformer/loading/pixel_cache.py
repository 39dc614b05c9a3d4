"""Training images, decoded once into a file that all workers and ranks of a machine map into memory.

An entry is the pixels of each image, then a row of ROW per image, then the number of rows. It holds exactly what
decoding gives, so it changes the speed and never the result.
"""

import errno
import hashlib
import mmap
import os
import shutil
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import PIL
from filelock import FileLock

from shuffleformer.atomic import writing
from shuffleformer.console import Meter, say
from shuffleformer.datasets.images import Images
from shuffleformer.images.decoding import read_image
from shuffleformer.loading.workers import load_batches
from shuffleformer.machine import cache_folder

FORMAT_VERSION = 2
AUTOMATIC_BYTES = 4 * 10**9
SPARE_DISK_BYTES = 10**9
ROW = np.dtype([("start", "<i8"), ("height", "<i8"), ("width", "<i8"), ("stamp", "<i8", 3), ("checksum", "<u8")])


class ImageCache:
    """The uint8 (h, w, 3) pixels of each image, shrunk as far as every rule allows for its width and height."""

    def __init__(self, images: Images, *rules: Callable[[tuple[int, int]], float]) -> None:
        self._images, self._rules = images, rules
        self._pixels, self._rows = np.empty(0, np.uint8), np.empty(0, ROW)

    def __getitem__(self, index: int) -> np.ndarray:
        if index < len(self._rows):
            start, height, width, stamp, checksum = self._rows[index].item()
            if height and tuple(stamp.tolist()) == self._images.stamp(index):
                pixels = self._pixels[start : start + 3 * height * width]
                if _checksum(pixels.data, index, height, width) == checksum:
                    return pixels.reshape(height, width, 3)
                self._discard()
        return np.asarray(read_image(self._images[index], self._spare_detail))

    def _spare_detail(self, size: tuple[int, int]) -> float:
        return min(rule(size) for rule in self._rules)

    def _discard(self) -> None:
        """This run goes on with the entry's sound images, and the next builds a new one."""
        with suppress(OSError):
            self._entry.unlink()
            say(f"The cache {self._entry} was damaged, and has been removed. The images are read from their files.")

    @property
    def is_cached(self) -> bool:
        return len(self._rows) > 0

    def use_cache(self, gigabytes: float | None, workers: int) -> None:
        """Open or build this data's entry. Without a size, only if all of it fits into the automatic cache."""
        limit = AUTOMATIC_BYTES if gigabytes is None else int(min(gigabytes, 1e9) * 1e9)
        needed = self._estimate() if limit else 0
        if not limit or (gigabytes is None and needed > limit):
            return
        # Apart, so that a small run never evicts an entry that someone asked for.
        folder = cache_folder() / ("automatic" if gigabytes is None else "requested")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            entry = folder / f"{self._name(limit)}.pixels"
            with FileLock(folder / ".lock"):
                if not entry.exists() or not entry.stat().st_size:
                    _evict(folder, limit - min(needed, limit), entry)
                    self._build(entry, limit, min(needed, limit), workers)
                    _evict(folder, limit - entry.stat().st_size, entry)
                entry.touch()
                self._open(entry)
        except OSError as error:
            say(f"Going on without a cache: {folder}: {error.strerror}. Set SHUFFLEFORMER_CACHE to move it.")
        else:
            cached = np.count_nonzero(self._rows["height"])
            say(f"Cache   {cached} of {len(self._images)} images, {len(self._pixels) / 1e9:.2f} GB, in {folder}")

    def _estimate(self) -> int:
        sample = np.unique(np.linspace(0, len(self._images) - 1, 16).astype(int))
        batches = load_batches(self._stamped, sample[:, None].tolist(), 0)
        sizes = [batch.tensors[1].numel() if batch.keys else 0 for batch in batches]
        return int((np.mean(sizes) + ROW.itemsize) * len(self._images))

    def _name(self, limit: int) -> str:
        # The shrinking rule is known by what it does to a square, a wide and a tall image.
        rule = [self._spare_detail(size) for size in ((4096, 4096), (65536, 256), (256, 65536))]
        digest = hashlib.sha256(ascii((FORMAT_VERSION, PIL.__version__, limit, rule)).encode())
        for index, source in enumerate(self._images):
            digest.update(ascii((str(source), list(self._images.stamp(index)))).encode())
        return digest.hexdigest()[:32]

    def _stamped(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self._images.stamp(index)), self[index].copy()

    def _build(self, entry: Path, limit: int, needed: int, workers: int) -> None:
        if shutil.disk_usage(entry.parent).free < 1.1 * needed + SPARE_DISK_BYTES:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        rows = np.zeros(min(len(self._images), max(limit - 8, 0) // ROW.itemsize), ROW)
        batches = load_batches(self._stamped, ([i] for i in range(len(rows))), workers if needed > 10**8 else 0)
        with writing(entry) as file, Meter("caching", len(rows)) as meter:
            for batch in batches:
                if batch.keys:  # training names an unreadable image
                    stamp, pixels = (tensor[0].numpy() for tensor in batch.tensors)
                    if file.tell() + pixels.size + rows.nbytes + 8 > limit:
                        break
                    content = pixels.tobytes()
                    checksum = _checksum(content, batch.keys[0], *pixels.shape[:2])
                    rows[batch.keys[0]] = (file.tell(), *pixels.shape[:2], stamp, checksum)
                    file.write(content)
                meter.advance(1, 1)
            file.write(rows.tobytes() + len(rows).to_bytes(8, "little"))

    def _open(self, entry: Path) -> None:
        with entry.open("rb") as file:
            content = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
        end_of_pixels = len(content) - 8 - int.from_bytes(content[-8:].tobytes(), "little") * ROW.itemsize
        if end_of_pixels < 0:
            entry.unlink()
            raise OSError(errno.EIO, "its entry was damaged, and has been removed")
        self._entry = entry
        self._pixels, self._rows = content[:end_of_pixels], content[end_of_pixels:-8].view(ROW)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """A worker that is not forked decodes for itself, instead of being sent a copy of the cache."""
        return ImageCache, (self._images, *self._rules)


def _checksum(pixels: bytes | memoryview, *place: int) -> int:
    return zlib.crc32(pixels, zlib.crc32(ascii(place).encode()))


def _evict(folder: Path, room: int, keep: Path) -> None:
    """Drop the entries used longest ago until the others fit into `room`. A run that has one open keeps reading it."""
    for unfinished in folder.glob(".*.partial"):
        unfinished.unlink()
    for entry in sorted(set(folder.glob("*.pixels")) - {keep}, key=os.path.getmtime, reverse=True):
        room -= entry.stat().st_size
        if room < 0:
            entry.unlink()
