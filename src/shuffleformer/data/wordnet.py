"""Plain words for classes that are named by WordNet id, as ImageNet's are."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress

from timm.data import ImageNetInfo


def describe(classes: Sequence[str]) -> dict[str, str]:
    """For example n01440764 -> 'tench, Tinca tinca'. Other names are left out."""
    descriptions: dict[str, str] = {}
    if ids := [name for name in classes if re.fullmatch(r"n\d{8}", name)]:
        wordnet = ImageNetInfo()
        for name in ids:
            with suppress(KeyError):
                descriptions[name] = wordnet.label_name_to_description(name)
    return descriptions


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
