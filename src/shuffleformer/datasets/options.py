"""What the user said of the data."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from shuffleformer.datasets.targets import Targets


@dataclass(frozen=True)
class Options:
    layout: str = "auto"
    labels: Path | None = None
    file_column: str | None = None
    label_column: str | None = None
    group: str = "auto"  # as --group has it
    find_split: bool = True
    allow_unused: bool = False
    shares_labels: bool = False  # with another folder, whose rows are then no loss
    read_elsewhere: tuple[Path, ...] = ()  # files and folders that may lie in the data, and that the caller reads
    classes: frozenset[str] = frozenset()  # of a model, for which folders of these names are right
    is_resumed: bool = False  # so that a doubt is settled as it was when the run began: by the order of the layouts
    targets: type[Targets] | None = None  # the kind that is wanted, unless the data is to decide
    flags: Mapping[type[Targets], str] = field(default_factory=dict)  # that ask for each kind, for messages

    @property
    def forced(self) -> bool:
        return self.layout != "auto"

    @property
    def group_heading(self) -> str:
        """What --group names, which may also turn out to be a regular expression."""
        return "" if self.group in ("auto", "none", "folder") else self.group

    def for_other_tables(self) -> Self:
        return replace(self, labels=None, file_column=None, label_column=None, find_split=False)

    def flag_for(self, kind: type) -> str:
        return self.flags.get(kind, "--task")

    def about_labels(self) -> set[str]:
        place = {"folder" if self.labels.is_dir() else "file"} if self.labels else set()
        return place | ({"columns"} if self.file_column or self.label_column else set())
