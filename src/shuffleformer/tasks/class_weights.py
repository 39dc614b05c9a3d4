"""The --class-weights option."""

import re

import numpy as np

from shuffleformer.errors import UserError, did_you_mean


def class_weights(choice: str | None, classes: list[str], counts: np.ndarray) -> np.ndarray | None:
    """Weights whose mean over the training data is one, so that they leave the loss's scale alone."""
    if choice in (None, "none"):
        return None
    if choice in ("balanced", "sqrt"):
        weights = (counts > 0) / np.maximum(counts, 1) ** (1 if choice == "balanced" else 0.5)
    else:
        weights = _weights_by_name(str(choice), classes)
    if not weights @ counts:
        raise UserError("--class-weights gives no weight to any class in the training data.")
    return (weights * counts.sum() / (weights @ counts)).astype(np.float32)


def _weights_by_name(text: str, classes: list[str]) -> np.ndarray:
    weights = np.ones(len(classes))
    for name, weight in re.findall(r"\s*(.+?)\s*(?:=\s*([^,]*),?|$)", text.strip()) or [("", "")]:
        if not re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*", weight):
            raise UserError(f"--class-weights must be balanced, sqrt, none or like \"cat=1,dog=2.5\", not '{text}'.")
        if name not in classes:
            raise UserError(f"--class-weights names '{name}', which is not a class.{did_you_mean(name, classes)}")
        weights[classes.index(name)] = float(weight)
    return weights
