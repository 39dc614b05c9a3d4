"""YOLO's boxes and polygons, as Ultralytics, Roboflow, CVAT and Label Studio write them: a text file for each image."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from shuffleformer.console import say
from shuffleformer.datasets.alignment import Size
from shuffleformer.datasets.layouts.outlines import Annotated, Outline, OutlineLayout, sized
from shuffleformer.datasets.masks.shapes import class_name
from shuffleformer.datasets.options import Options
from shuffleformer.datasets.scanning.folder import Folder
from shuffleformer.datasets.scanning.names import SPLITS, UNSPLIT, by_split, split_named, split_within
from shuffleformer.datasets.tables.cells import holds, malformed, read_lines, read_text, read_yaml
from shuffleformer.datasets.tables.class_lists import list_files
from shuffleformer.errors import UserError, some_of
from shuffleformer.images.listing import find_images

# A class, and shares of the image's sides.
_ROW = rb"(?i)\A\W*\d+(\.0+)?([\s,]+-?([01]|[01]?\.\d*|[\d.]+e-\d+)(?![\d.e])){4}"
_NAMES = rb"\b(names|nc)\W*:"
_NO_ROWS = "has no text files of boxes or outlines that are named after its photos"


class Yolo(OutlineLayout):
    name, title, takes, sidecar = "yolo", "YOLO", ("file", "folder"), ".txt"
    expected = "Expected DATA/SPLIT/images/NAME.jpg with DATA/SPLIT/labels/NAME.txt, and the names in DATA/data.yaml."

    def __init__(self, folder: Folder, options: Options) -> None:
        super().__init__(folder, options)
        self._labels = options.labels if options.labels and options.labels.is_dir() else None
        self._yaml, self._about = _description(folder, None if self._labels else options.labels)
        top = folder.child("images") or folder
        named = [(split_named(inner.name), (inner.child("images") or inner).path) for inner in top.with_images(16)]
        found = by_split(pair for pair in named if pair[0]) or ({UNSPLIT: [top.path]} if top.sample else {})
        # A description in the folder above is of the whole, and this folder is one split.
        described = self._described(found) if options.labels == self._yaml or self._yaml.parent == self.root else {}
        tests = {split: places for split, places in found.items() if split == "test"}
        self.parts, self.has_spare_images = (tests | described) if described else found, bool(described)

    @classmethod
    def detect(cls, folder: Folder, options: Options) -> Self | str:
        if options.labels and options.labels.is_file() and options.labels.suffix.lower() not in (".yaml", ".yml"):
            return "is not described by a YAML file"
        texts = list(folder.first_files(".txt"))
        is_evident = folder.has_sidecars(iter(texts)) and any(map(_has_rows, texts))
        described = (holds(path, _NAMES) for path in folder.files(".yaml", ".yml"))
        if not (is_evident or options.labels or any(described)):
            return _NO_ROWS
        found = cls(folder, options)
        if not found.parts or (not options.labels and folder.only_wraps(".txt") and not found._about):
            return "has no photos of its own"
        found.is_evident = is_evident
        return found

    def open(self) -> str | None:
        if "kpt_shape" in self._about:
            raise UserError(f"{self._yaml} describes key points, which are not supported.")
        images = self._images("train" if "train" in self.parts else next(iter(self.parts)))
        return None if any(map(_has_rows, map(self._label_file, images))) else _NO_ROWS

    def _described(self, found: dict[str, list[Path]]) -> dict[str, list[Path]]:
        """The places that data.yaml gives. Where they are not here, the folder `found` for that split stands in."""
        parts = {}
        for split in SPLITS:
            entries = self._about.get(split) or (split == "val" and self._about.get("validation")) or []
            entries = entries if isinstance(entries, list) else [entries]
            places = {str(entry): _locate(self._yaml, self._about, str(entry)) for entry in entries}
            absent = (f"{split}: {entry}" for entry, place in places.items() if not place)
            self.ledger.leave("row", f"paths in {self._yaml.name} that were not found", absent)
            parts[split] = list(filter(None, places.values())) or (found.get(split, []) if places else [])
        if parts["val"] == parts["train"]:  # a score on the training images would mean nothing
            del parts["val"]
        return {split: places for split, places in parts.items() if places and parts["train"]}

    def _images(self, split: str) -> Iterator[str]:
        for place in self.parts[split]:
            if place.is_dir():
                yield from find_images(place, keep_aliases=True)
            else:
                self.ledger.use(place)
                for line in read_lines(place):
                    yield str(_locate(place, {}, line) or _locate(self._yaml, self._about, line) or self.root / line)

    def _label_file(self, image: str) -> str:
        """In labels/ for the last images/ of its path, or else beside it."""
        parts = list(Path(image).with_suffix(".txt").parts)
        last = next((i for i in reversed(range(len(parts) - 1)) if parts[i].lower() == "images"), None)
        if self._labels:
            start = max(len(self.root.parts), (last or 0) + 1)
            places = [self._labels.joinpath(*parts[start:]), self._labels / parts[-1]]
        else:
            places = [
                Path(*parts[:last], name, *parts[last + 1 :]) for name in ("labels", "Labels") if last is not None
            ]
        return next((str(place) for place in places if place.is_file()), os.path.join(*parts))

    def _names(self) -> dict[int, str]:
        """In a text file, line n is class n whatever it says."""
        path, names = self._yaml, self._about.get("names")
        lists = [path for path in list_files(self.folder) if path.suffix.lower() in (".txt", ".names", ".labels")]
        if not names and (lists := [path for path in lists if not _has_rows(path)]):
            path = min(lists, key=lambda path: path.name != "classes.txt")
            names = read_text(path).rstrip().splitlines()
        self.ledger.use(path, self._yaml)
        with malformed(path):
            pairs = names.items() if isinstance(names, dict) else enumerate(names or [])
            return dict(sorted((int(number), class_name(name)) for number, name in pairs if name.strip()))

    def annotated(self, part: str) -> Iterator[Annotated]:
        images = {image: os.path.lexists(image) for image in self._images(part)}
        absent = (image for image, exists in images.items() if not exists)
        self.ledger.leave("row", "listed photos that were not found", absent, were_examples=True)
        files = {image: self._label_file(image) for image, exists in images.items() if exists}
        if not (rows := {image: read_lines(Path(path)) for image, path in files.items() if os.path.isfile(path)}):
            return
        self.ledger.use(*(files[image] for image in rows))
        if bare := [image for image in files if image not in rows]:
            say(f"{len(bare)} photos have no label file, which in YOLO means no objects: {some_of(bare, 1)}")
            texts = (
                path for home in {Path(files[image]).parent for image in rows} for path in Folder(home).files(".txt")
            )
            lost = (path for path in texts if _has_rows(path) and not self.index.matches(path.stem, path.parent))
            self.ledger.leave("file", "label files whose photo was not found", sorted(lost), were_examples=True)
        if not (names := self._names()):
            with malformed(f"the labels in {self.root}"):
                names = {
                    n: str(n) for n in sorted({int(float(_cells(row)[0])) for own in rows.values() for row in own})
                }
        self.listed += names.values()
        for image, path in files.items():
            size = self.size_of(image)
            outlines = [_outline(row, path, size, names) for row in rows.get(image, ())] if size else []
            yield Annotated(image, path, size, outlines)


def _description(folder: Folder, given: Path | None) -> tuple[Path, dict[str, Any]]:
    """data.yaml, which lies higher up if the folder is one split."""
    places = [folder, *[Folder(folder.path.parent)] * bool(split_within(folder.name))]
    found = {}
    for path in [given] if given else [path for place in places for path in place.files(".yaml", ".yml")]:
        content = read_yaml(path) if holds(path, _NAMES) else None
        if isinstance(content, dict) and content.keys() & {"names", "nc"}:
            found[path] = content
    chosen = [path for path in found if _locate(path, found[path], str(found[path].get("train")))] or list(found)
    chosen = [path for path in chosen if path.stem in ("data", "dataset", folder.name)] or chosen
    if any(found[path] != found[chosen[0]] for path in chosen):
        raise UserError(f"{some_of(chosen)} each describe the data. Choose one with --labels.")
    return (chosen[0], found[chosen[0]]) if chosen else (folder.path, {})


def _locate(file: Path, about: dict[str, Any], entry: str) -> Path | None:
    """As Ultralytics does: below `path`, and else without a leading ../. Another machine's folders are dropped."""
    base, parts = file.parent / str(about.get("path", "")), entry.replace("\\", "/").split("/")
    endings = (place.joinpath(*parts[start:]) for start in range(len(parts)) for place in (base, file.parent))
    places = [base / "/".join(parts), *endings] if entry else []
    return next((Path(os.path.normpath(place)) for place in places if os.path.exists(place)), None)


def _cells(row: str) -> list[str]:
    return re.split(r"[\s,]+", row)


def _has_rows(path: str | Path) -> bool:
    return holds(Path(path), _ROW)


def _outline(row: str, path: str, size: Size, names: dict[int, str]) -> Outline:
    with malformed(f"the line '{row[:40]}' of {path}"):
        first, *shares = map(float, _cells(row))
        if int(first) not in names:
            raise ValueError(f"its class is not among the {len(names)} that are named")
        points = [share * size[i % 2] for i, share in enumerate(shares[: len(shares) // 2 * 2])]  # without a score
        if len(points) >= 6:
            return Outline(names[int(first)], shape=[points])
        x, y, width, height = points
        return Outline(names[int(first)], sized(x - width / 2, y - height / 2, width, height))
