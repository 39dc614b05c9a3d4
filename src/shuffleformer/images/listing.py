"""Finding the images in a folder: the one walk of the file system."""

import mimetypes
import os
import re
import stat
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

from shuffleformer.console import say
from shuffleformer.errors import UserError, some_of
from shuffleformer.images.decoding import CAMERA_RAW, HEIC, UnreadableImage, open_image

_COMMON = {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".jp2", ".ppm", ".pgm"}
IMAGE_SUFFIXES = (".jpg", *sorted(_COMMON | HEIC | CAMERA_RAW | {".jxl", ".psd", ".tga", ".svg", ".exr"}))
_CLUTTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information", "thumbs.db", "lost+found"}


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts 2 before 10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", name.lower()))], name


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _CLUTTER


def visible_entries(folder: str | Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        kept = [entry for entry in entries if _is_visible(entry.name)]
    return sorted(kept, key=lambda entry: entry.name)


def is_image(path: str) -> bool:
    """Images that cannot be decoded count too, so that they are named instead of passed over."""
    if path.lower().endswith(IMAGE_SUFFIXES):
        return True
    if kind := mimetypes.guess_type(os.path.basename(path))[0]:
        return kind.startswith("image/")
    if not os.path.isfile(path):
        return False
    try:
        with open_image(path):
            return True
    except UnreadableImage:
        return False


class Walk:
    """Visits each file under `root` once, in a fixed order, and names what it leaves out.

    A link is followed unless it leads back up, or to what the walk reaches under another name. So one walk should
    cover all the class folders of a split. With `keep_aliases` every link to a file counts, as it must where files
    are looked up by name: two images may share one mask.
    """

    def __init__(self, root: str | Path, *, keep_aliases: bool = False) -> None:
        self.root, self._keep_aliases = os.fspath(root), keep_aliases
        self._real_root = os.path.realpath(root)
        self._real_folder = cache(os.path.realpath)
        self._reached: set[str] = set()  # real paths of folders, and of the files that links led to
        self._left_out: list[str] = []
        # A linked class folder owns its files, whichever class has a link to them.
        self._homes = {self._real_root: self.root}
        for entry in visible_entries(root):
            if entry.is_symlink() and os.path.isdir(entry) and not self._objection(entry.path, self._real_root):
                self._homes[os.path.realpath(entry)] = entry.path

    def subfolders(self) -> list[Path]:
        """Those of the root, as classes. One that cannot be read is refused: a score without it would mislead."""
        folders = []
        for entry in visible_entries(self.root):
            if entry.is_symlink() and not os.path.exists(entry) and not _has_file_suffix(entry.name):
                raise UserError(f"{entry.path} {_dangles(entry.path)}. Repair or remove the link.")
            if not os.path.isdir(entry):
                continue
            if entry.is_symlink() and (objection := self._objection(entry.path, self._real_root)):
                self._left_out.append(f"{entry.path} {objection}")
            elif not os.access(entry, os.R_OK | os.X_OK):
                raise UserError(f"You may not read the folder {entry.path}. Change its permissions, or move it away.")
            else:
                folders.append(Path(entry.path))
        self._report()
        return folders

    def files(self, folder: str | Path | None = None, wanted: Callable[[str], bool] = bool) -> Iterator[str]:
        """Under `folder`, which is the root or lies in it. What was left out is said after the last file."""
        start = self.root if folder is None else os.fspath(folder)
        yield from self._descend(start, os.path.realpath(start), wanted)
        self._report()

    def images(self, folder: str | Path | None = None) -> Iterator[str]:
        return self.files(folder, is_image)

    def _descend(self, folder: str, real: str, wanted: Callable[[str], bool]) -> Iterator[str]:
        self._reached.add(real)
        try:
            entries = visible_entries(folder)
        except PermissionError:
            self._left_out.append(f"{folder} is a folder that you may not read")
            return
        for entry in entries:
            if entry.is_symlink():
                yield from self._follow(entry.path, real, wanted)
            elif (target := f"{real.rstrip(os.sep)}{os.sep}{entry.name}") in self._reached:
                self._left_out.append(f"{entry.path} was already reached through a link")
            elif entry.is_dir():
                yield from self._descend(entry.path, target, wanted)
            elif wanted(entry.path):
                if entry.is_file():
                    yield entry.path
                else:  # reading a pipe would wait for ever
                    self._left_out.append(f"{entry.path} is not a regular file")

    def _follow(self, link: str, real_parent: str, wanted: Callable[[str], bool]) -> Iterator[str]:
        try:
            mode = os.stat(link).st_mode
        except OSError:
            if wanted(link):
                yield link  # whoever reads it names it, and decides whether to go on
            else:
                self._left_out.append(f"{link} {_dangles(link)}")
            return
        is_folder = stat.S_ISDIR(mode)
        if not is_folder and not wanted(link):
            return
        if not is_folder and not stat.S_ISREG(mode):
            self._left_out.append(f"{link} is not a regular file")
        elif not is_folder and self._keep_aliases:
            yield link
        elif objection := self._objection(link, real_parent, target := self._target(link, real_parent)):
            self._left_out.append(f"{link} {objection}")
        elif is_folder:
            yield from self._descend(link, target, wanted)
        else:
            self._reached.add(target)
            yield link

    def _target(self, link: str, real_parent: str) -> str:
        """`realpath`, without looking at every folder on the way again for each of a million links."""
        folder, name = os.path.split(os.path.join(real_parent, os.readlink(link)))
        target = os.path.join(self._real_folder(folder), name)
        is_plain = name not in ("", ".", "..") and os.name == "posix" and not os.path.islink(target)
        return target if is_plain else os.path.realpath(link)

    def _objection(self, link: str, real_parent: str, target: str | None = None) -> str | None:
        target = target or os.path.realpath(link)
        if target in self._homes and Path(self._homes[target]) == Path(link):
            return None
        if any(
            f"{below}{os.sep}".startswith(target.rstrip(os.sep) + os.sep) for below in (real_parent, self._real_root)
        ):
            return "links back to a folder above it"
        if self._comes_by_itself(target):
            return f"links to {target}, which is already included"
        return None

    def _comes_by_itself(self, target: str) -> bool:
        """Whether it lies in a folder that is walked anyway. A hidden store, such as git-annex's, is not."""
        while target not in self._homes and target not in self._reached:
            target, name = os.path.split(target)
            if not name or not _is_visible(name):
                return False
        return True

    def _report(self) -> None:
        if self._left_out:
            say(f"Left out: {some_of(self._left_out)}.")
            self._left_out.clear()


def _has_file_suffix(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES) or mimetypes.guess_type(name)[0] is not None


def _dangles(link: str) -> str:
    return f"links to {os.readlink(link)}, which cannot be reached"


def find_images(folder: str | Path, *, keep_aliases: bool = False) -> Iterator[str]:
    """Every image under `folder`, as `Walk` finds them."""
    return Walk(folder, keep_aliases=keep_aliases).images()
