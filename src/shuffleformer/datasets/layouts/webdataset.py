"""WebDataset: tar files in which neighbouring files make an example if they share their name up to its first dot."""

import json
import posixpath
import re
import tarfile
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from shuffleformer.atomic import write_file
from shuffleformer.console import Meter
from shuffleformer.datasets.images import Images, JoinedImages
from shuffleformer.datasets.layouts.base import NamedSplits
from shuffleformer.datasets.layouts.shards import Shard, ShardLayout, cached_file
from shuffleformer.datasets.packed import Packed
from shuffleformer.datasets.scanning.names import IMAGE_SUFFIX, says_masks
from shuffleformer.datasets.tables.cells import from_records
from shuffleformer.datasets.wordnet import imagenet_classes
from shuffleformer.errors import UserError, some_of

KEPT_FROM_BYTES = 10**7  # a smaller shard is listed again as fast
MAX_LABEL_BYTES = 2**16

# Its key; each image's offset and length; and each small file's value, or those of its keys if it is JSON.
Example = tuple[str, dict[str, list[int]], dict[str, Any]]


class WebDataset(ShardLayout):
    name, title, suffix = "webdataset", "WebDataset shards", ".tar"
    expected = "Expected DATA/train-*.tar, each with NAME.jpg next to NAME.cls. Any other archive must be unpacked."

    def _list(self, paths: list[Path]) -> tuple[dict[str, Images], list[dict[str, Any]]]:
        """The images of each kind, with the images first, and each example's values."""
        shards: dict[str, list[Shard]] = {}
        values = []
        with Meter("listing shards", len(paths)) as meter:
            for path in paths:
                listed = _examples(path)
                bare = (f"{path}, {key}" for key, images, _ in listed if not images)
                self.ledger.leave("row", "examples without an image", bare, were_examples=True)
                if not (examples := [example for example in listed if example[1]]):
                    raise UserError(f"{path} holds no images.\n{self.expected}")
                for kind in shards or self._kinds(path, list(examples[0][1])):
                    places = np.array([images.get(kind) or _stand_in(images, kind) for _, images, _ in examples])
                    keys = Packed(key for key, _, _ in examples)
                    shards.setdefault(kind, []).append(Shard(self.root, path, kind, path, places, keys))
                values += [example[2] for example in examples]
                meter.advance(1, len(examples))
        return {kind: JoinedImages(of_kind) for kind, of_kind in shards.items()}, values

    def _kinds(self, path: Path, kinds: list[str]) -> list[str]:
        if (given := self.options.file_column) and given not in kinds:
            raise UserError(f"--file-column is '{given}', but the images in {path} end in {some_of(kinds, 12)}.")
        return sorted(kinds, key=lambda kind: (kind != given, says_masks(kind), kind.endswith("png")))

    def embedded_images(self) -> Images:
        return next(iter(self._list(self.parts.get("train") or next(iter(self.parts.values())))[0].values()))

    def read(self, part: str) -> NamedSplits:
        images, values = self._list(paths := self.parts[part])
        (image, *others), table = images, from_records(paths[0], values)
        # timm's shards of ImageNet number the classes in their usual order.
        names = imagenet_classes() if re.match(r"imagenet[-_]?1k-", paths[0].name) else None
        for listed in self.class_lists()[:1]:
            self.ledger.use(listed.path)
            names = listed.names
        numbered = [self.options.label_column or "cls", "label", "labels"] if names else []
        table = replace(table, classes={heading: names or [] for heading in numbered})
        firsts = {kind: images[kind][0].content() for kind in others}
        yield from self.examples(part, table, firsts, lambda kind: images[kind or image])


def _stand_in(images: dict[str, list[int]], kind: str) -> list[int]:
    """The same image with another extension, as a PNG among JPEGs; or nothing, which is named as unreadable."""
    same = [place for other, place in images.items() if other.split(".")[:-1] == kind.split(".")[:-1]]
    return same[0] if len(same) == 1 else [0, 0]


def _examples(path: Path) -> list[Example]:
    """Listing a tar takes a read for each of its files, so the result is kept in the cache folder."""
    kept = cached_file(path, "listing")
    with suppress(OSError, ValueError):
        return json.loads(kept.read_bytes())
    try:
        with path.open("rb") as file:
            examples = _list(file)
    except (OSError, tarfile.TarError) as error:
        raise UserError(f"Cannot read {path}: {error}.\nDownload it again; with git, run `git lfs pull`.") from None
    if path.stat().st_size >= KEPT_FROM_BYTES:
        with suppress(OSError):
            kept.parent.mkdir(parents=True, exist_ok=True)
            write_file(kept, json.dumps(examples).encode())
    return examples


def _list(file: IO[bytes]) -> list[Example]:
    examples: list[Example] = []
    uses, last = Counter[str](), None
    with tarfile.open(fileobj=file, mode="r:") as archive:
        for member in archive:
            folder, name = posixpath.split(member.name)
            stem, _, kind = name.partition(".")
            if not member.isreg() or member.issparse() or not stem or not kind:
                continue
            if (key := posixpath.join(folder, stem)) != last:
                last, kinds = key, set()
                uses[key] += 1
                examples.append((key if uses[key] == 1 else f"{key} ({uses[key]})", {}, {}))
            if (kind := kind.lower()) in kinds:
                raise tarfile.TarError(f"it has {member.name} twice in one example")
            kinds.add(kind)
            if IMAGE_SUFFIX.search(name):
                examples[-1][1][kind] = [member.offset_data, member.size]
            elif member.size <= MAX_LABEL_BYTES:
                file.seek(member.offset_data)
                with suppress(ValueError, RecursionError):
                    text = file.read(member.size).decode().strip()
                    value = json.loads(text) if kind.endswith("json") else text
                    examples[-1][2].update((value if isinstance(value, dict) else {kind: value}) | examples[-1][2])
        # tarfile takes a header that is cut short for the end, which the format marks with a block of zeros.
        file.seek(archive.offset)
        if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("unexpected end of data")
    return examples
