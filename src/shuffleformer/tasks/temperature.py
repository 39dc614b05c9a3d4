"""Softmax, and the temperature that makes its probabilities fit."""

from math import log, sqrt
from typing import NamedTuple

import numpy as np

TEMPERATURES = (0.05, 20.0)
MIN_IMAGES = 10  # to calibrate on


class Temperature(NamedTuple):
    """What is known of one, as a normal distribution of its logarithm."""

    value: float
    precision: float


NEUTRAL = Temperature(1, 0.3**-2)


def log_softmax(logits: np.ndarray, temperature: float = 1) -> np.ndarray:
    shifted = (logits.astype(np.float64) - logits.max(1, keepdims=True)) / temperature
    return shifted - np.log(np.exp(shifted).sum(1, keepdims=True))


def softmax(logits: np.ndarray, temperature: float = 1) -> np.ndarray:
    return np.exp(log_softmax(logits, temperature))


def fit_temperature(logits: np.ndarray, labels: np.ndarray, prior: Temperature = NEUTRAL) -> Temperature:
    """The least cross-entropy, held near the prior: a few images say little, and without a mistake they say zero."""
    logits = logits.astype(np.float64)
    own = logits[np.arange(len(labels)), labels]
    low, high = TEMPERATURES
    for _ in range(20):  # bisection on the slope by the temperature's logarithm
        middle = sqrt(low * high)
        probabilities = softmax(logits, middle)
        expected = (probabilities * logits).sum(1)
        slope = (own - expected).sum() / middle + prior.precision * log(middle / prior.value)
        low, high = (middle, high) if slope < 0 else (low, middle)
    curvature = (probabilities * (logits - expected[:, None]) ** 2).sum() / middle**2
    return Temperature(middle, prior.precision + float(curvature))
