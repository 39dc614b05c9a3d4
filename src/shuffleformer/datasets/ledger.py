"""The account of a data set: what was read, and what was left out and why."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from shuffleformer.console import say
from shuffleformer.errors import some_of

Unit = Literal["file", "folder", "split", "row", "column", "outline"]


class LeftOut(NamedTuple):
    unit: Unit
    what: str  # with the reason, as in "images that have no label"
    items: list[str]  # paths, or places in a file
    were_examples: bool  # so that the data is smaller without them

    def __str__(self) -> str:
        return f"{len(self.items)} {self.what}: {some_of(self.items, 3)}"


@dataclass
class Ledger:
    used: set[str] = field(default_factory=set)  # the files that were read, apart from the images and masks
    left_out: list[LeftOut] = field(default_factory=list)
    mended: dict[str, list[str]] = field(default_factory=dict)  # places, by what was wrong and what was done

    def use(self, *files: object) -> None:
        self.used.update(map(str, files))

    def leave(self, unit: Unit, what: str, items: Iterable[object], *, were_examples: bool = False) -> None:
        if not (named := list(map(str, items))):
            return
        if same := next((entry for entry in self.left_out if entry.what == what), None):
            same.items.extend(named)
        else:
            self.left_out.append(LeftOut(unit, what, named, were_examples))

    def mend(self, what: str, places: list[str]) -> None:
        if places:
            self.mended.setdefault(what, []).extend(places)

    def say(self) -> None:
        for what, places in self.mended.items():
            say(f"Corrected {len(places)} {what}: {some_of(list(dict.fromkeys(places)), 3)}")
        for entry in self.left_out:
            say(f"Left out {entry}")

    def paths(self) -> set[str]:
        """Of the files and folders that are accounted for."""
        return self.used.union(*(entry.items for entry in self.left_out if entry.unit in ("file", "folder")))
