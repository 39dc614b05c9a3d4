"""What `audit` asks of a task whose labels only a trained model can judge."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from shuffleformer.console import say
from shuffleformer.datasets.dataset import Split
from shuffleformer.tasks.findings import Picture


class Verdict(NamedTuple):
    classes: Sequence[str] = ()  # that the image has
    label: str = ""
    suggested: str = ""
    score: float | None = None  # from 0 to 1: the higher, the more suspect
    is_suspect: bool = False


class Reviewer(ABC):
    """Sets the labels of `examples` beside the answers of its task's `inference`."""

    noun: ClassVar[str]  # for those labels, in the plural
    page: ClassVar[Path]  # the template that shows its `pictures`

    def __init__(self, inference: Any, examples: Split) -> None:
        self.inference, self.examples, self.classes = inference, examples, inference.spec.classes

    @abstractmethod
    def verdicts(self) -> list[Verdict]:
        """One for each example."""

    @abstractmethod
    def pictures(self, positions: list[int]) -> dict[int, Picture]:
        """Of these suspects, in this order. It comes after `verdicts`."""


def skip(problem: str) -> None:
    say(f"Skipping {problem}.")
