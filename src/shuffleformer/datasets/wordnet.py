"""Plain words for classes that are named by WordNet id, as ImageNet's are."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

from shuffleformer.packing.pretrained import imagenet_classes


def _timm_table(name: str) -> list[str]:
    """Read as a file: importing timm would import torch."""
    try:
        table = Path(str(distribution("timm").locate_file(f"timm/data/_info/{name}.txt")))
    except PackageNotFoundError:  # as on a server
        return []
    return table.read_text(encoding="utf-8").splitlines()


@cache
def _lemmas() -> dict[str, str]:
    return dict(line.split("\t") for line in _timm_table("imagenet_synset_to_lemma"))


def as_imagenet(names: list[str]) -> list[str]:
    """The Hub gives ImageNet's classes in words, and models know them by id. Any other names stay."""
    ids = imagenet_classes() if len(names) == 1000 else []
    same = sum(_lemmas().get(wnid) == name for wnid, name in zip(ids, names, strict=False))
    return ids if same > 900 else names


def describe(classes: Sequence[str]) -> dict[str, str]:
    """For example n01440764 -> 'tench, Tinca tinca'. Other names are left out."""
    return {name: _lemmas()[name] for name in classes if re.fullmatch(r"n\d{8}", name) and name in _lemmas()}


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", name).strip().casefold()


def match_words(folders: Iterable[str], classes: Sequence[str]) -> dict[str, int]:
    """The class of each folder that is named in words, like great_white_shark. 'crane' fits two, so it gets none."""
    descriptions = describe(classes)
    words = [
        (word, index)
        for index, name in enumerate(classes)
        if name in descriptions
        for word in {_plain(part) for part in (descriptions[name], *descriptions[name].split(","))}
    ]
    uses = Counter(word for word, _ in words)
    unique = {word: index for word, index in words if uses[word] == 1}
    return {folder: unique[_plain(folder)] for folder in folders if _plain(folder) in unique}
