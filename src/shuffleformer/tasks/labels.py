"""What reading data asks of a task. Each task's module `labels` provides it."""

from typing import TYPE_CHECKING, Any, Protocol

from shuffleformer.datasets.dataset import Dataset, Split
from shuffleformer.datasets.targets import Targets
from shuffleformer.images.masks import MaskRules
from shuffleformer.store.spec import ModelSpec

if TYPE_CHECKING:
    from shuffleformer.datasets.source import Source


class Labels(Protocol):
    @property
    def TARGETS(self) -> type[Targets]:
        """The kind that it learns."""

    def strata(self, source: "Source", whole: Split, /) -> list[int]:
        """The groups of which each is to give its share to a held-out part."""

    def for_training(
        self, source: "Source", train: Split, val: Split, config: Any, resumed: ModelSpec | None, /
    ) -> Dataset:
        """With the classes of the data, or of the model that a stopped run saved. `config` has the task's settings."""

    def for_model(self, split: Split, classes: list[str], rules: MaskRules, /) -> Split: ...
