"""What a layout provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from shuffleformer.datasets.dataset import Split
from shuffleformer.datasets.group_column import GroupColumn
from shuffleformer.datasets.images import Images
from shuffleformer.datasets.ledger import Ledger
from shuffleformer.datasets.options import Options
from shuffleformer.datasets.scanning.folder import Folder
from shuffleformer.datasets.scanning.lookup import ImageIndex
from shuffleformer.datasets.scanning.names import UNSPLIT, split_of_file
from shuffleformer.datasets.tables.class_lists import ClassList, find_class_lists
from shuffleformer.datasets.tables.groups import GroupChoice
from shuffleformer.datasets.tables.listing import ELSEWHERE, Listing
from shuffleformer.datasets.targets import Targets
from shuffleformer.images.listing import find_images

NamedSplits = Iterator[tuple[str, Split]]


class Layout(ABC):
    """The data under `root`, read in one way. It lists what is there, and neither holds out nor checks."""

    name: ClassVar[str]
    """For --layout."""
    title: ClassVar[str]
    gives: ClassVar[tuple[type[Targets], ...]]
    """The kinds of targets that it may hold."""
    expected: ClassVar[str]
    """A sentence that shows the layout, for errors."""
    takes: ClassVar[tuple[str, ...]] = ()
    """What it can be told of its labels: their file, their folder, or their columns."""
    sidecar: ClassVar[str] = ""
    """The suffix of its files of labels, if there is one for each image."""
    is_evident = True
    """Or else the names only allow this layout, and any evident one comes first."""
    has_spare_images = False
    """Whether the format itself says which images are examples, so that others are no cause for doubt."""

    def __init__(self, folder: Folder, options: Options, parts: dict[str, Any] | None = None) -> None:
        self.folder, self.root, self.options, self.ledger = folder, folder.path, options, Ledger()
        self.groups, self.group_column = GroupChoice(options, self.ledger), GroupColumn()
        self.home = self.root  # of the examples: an image outside it is no cause for doubt
        self.parts = parts or {}  # whatever `read` needs, by the split that it is named after

    @classmethod
    @abstractmethod
    def detect(cls, folder: Folder, options: Options) -> "Layout | str":
        """The data in `folder`, or why it lacks this layout: from names, and the ends of a few files."""

    def open(self) -> str | None:
        """The first step of reading, for what all splits share. It gives a reason if the names have misled."""
        return None

    @abstractmethod
    def read(self, part: str) -> NamedSplits:
        """That split, or those that it turns out to hold. All else that it reads or leaves goes into `ledger`."""

    def yields_to(self, other: "Layout") -> bool:
        """Whether the other match explains this one, so that the two are no doubt."""
        return False

    def split_of(self, labels: Path) -> str:
        """The name of a file that the user chose says nothing."""
        return UNSPLIT if self.options.labels else split_of_file(labels, self.root)

    def enter(self, listing: Listing, used: list[int]) -> None:
        """Account for a table, of which these columns were read."""
        self.ledger.use(listing.table.path)
        self.ledger.leave("column", "columns", listing.table.other_columns(used))
        self.groups.offer(listing.table, listing.groups, (self.index.paths[i] for i in listing.images))
        for place, split in listing.absent.items():
            what = "rows of images outside the data" if split == ELSEWHERE else "rows whose file was not found"
            is_spare = split in ("test", ELSEWHERE)
            self.ledger.leave("row", "test " * (split == "test") + what, [place], were_examples=not is_spare)

    def mask_folders(self) -> list[Path]:
        """Those whose images are no images."""
        return []

    def embedded_images(self) -> Images | None:
        """Those to learn from without labels, if they are not files."""
        return None

    def class_lists(self, first_value: int = 0) -> list[ClassList]:
        """Files near the data that may name its classes, the nearest first."""
        return find_class_lists(self.folder, first_value)

    @cached_property
    def index(self) -> ImageIndex:
        return ImageIndex(self.root, find_images(self.root, keep_aliases=True))
