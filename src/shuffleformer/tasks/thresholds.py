"""The --threshold option: one score for all classes, or one for each that is named."""

import re
from collections.abc import Mapping

import numpy as np

from shuffleformer.errors import UserError, did_you_mean

Threshold = float | str | Mapping[str, float]


def parse_threshold(threshold: Threshold) -> dict[str | None, float]:
    """By class name. None stands for every class."""
    pairs: list[tuple[str | None, object]]
    if isinstance(threshold, Mapping):
        pairs = [(str(name), value) for name, value in threshold.items()]
    elif "=" in str(threshold):
        pairs = re.findall(r"\s*(.+?)\s*(?:=\s*([^,]*),?|$)", str(threshold).strip())
    else:
        pairs = [(None, threshold)]
    try:
        values = {name: float(str(value)) for name, value in pairs}
    except ValueError:
        values = {}
    if len(values) < len(pairs) or not all(0 <= value <= 1 for value in values.values()):
        raise UserError(
            f"--threshold must be a score from 0 to 1, as in 0.3 or \"crack=0.2,dent=0.4\", not '{threshold}'."
        )
    return values


def class_thresholds(threshold: Threshold | None, classes: list[str], defaults: np.ndarray | float) -> np.ndarray:
    """One for each class: the user's, or else its default."""
    given = {} if threshold is None else parse_threshold(threshold)
    for name in given.keys() - {None, *classes}:
        raise UserError(f"--threshold names '{name}', which is not a class.{did_you_mean(str(name), classes)}")
    own = np.broadcast_to(given.get(None, defaults), len(classes))
    return np.array([given.get(name, default) for name, default in zip(classes, own, strict=True)], np.float64)
