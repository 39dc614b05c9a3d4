"""What a task that answers once for the whole image does with pooled features. None of it needs torch."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from shuffleformer.console import say
from shuffleformer.datasets.dataset import Dataset, Split
from shuffleformer.datasets.wordnet import match_words
from shuffleformer.errors import some_of
from shuffleformer.store.calibration import Calibration
from shuffleformer.tasks.framing import Framing
from shuffleformer.tasks.temperature import NEUTRAL, Temperature

EXAMPLES_SHOWN = 12


class FittedHead(NamedTuple):
    rows: np.ndarray  # (classes, features + 1), with the bias last
    temperature: Temperature = NEUTRAL  # from cross-validation

    def logits(self, features: np.ndarray) -> np.ndarray:
        return features @ self.rows[:, :-1].T + self.rows[:, -1]


class Answers(NamedTuple):
    """A model's, for the images of a split that could be read."""

    split: Split
    logits: np.ndarray
    features: np.ndarray


class LinearHead(ABC):
    @abstractmethod
    def framing(self, config: Any) -> Framing: ...

    @abstractmethod
    def fit(
        self, config: Any, data: Dataset, positions: np.ndarray, features: np.ndarray, prior: np.ndarray | None
    ) -> FittedHead:
        """To the features of these training images, pulled towards the rows `prior`. A teacher's head has none."""

    @abstractmethod
    def calibrate(
        self, answer: Callable[[Split], Answers], data: Dataset, prior: Temperature, name: str
    ) -> Calibration | None:
        """Of the saved model `name`, on the validation images."""


def known_classes(ours: list[str], theirs: list[str]) -> dict[int, int]:
    """Their index for each of ours that they have, by name or in ImageNet's words. Mere numbers name nothing."""
    if ours != theirs and all(name.isdecimal() for name in ours):
        return {}
    known = match_words(ours, theirs) | {name: index for index, name in enumerate(theirs)}
    return {index: known[name] for index, name in enumerate(ours) if name in known}


def kept_rows(ours: list[str], theirs: list[str]) -> dict[int, int]:
    """The rows of a start's head that the new one gets."""
    if (rows := known_classes(ours, theirs)) and ours != theirs:
        names = some_of([ours[index] for index in rows])
        say(f"The starting model already knows {len(rows)} of the {len(ours)} classes: {names}.")
    elif ours and not rows:
        say(f"The head is reset for {len(ours)} new classes; all other weights are kept.")
    return rows
