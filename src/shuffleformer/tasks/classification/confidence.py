"""Probabilities that mean what they say, and knowing when not to answer."""

import numpy as np

from shuffleformer.store.calibration import Calibration
from shuffleformer.tasks.temperature import NEUTRAL, Temperature, fit_temperature, softmax

UNFAMILIAR, CLOSE_CALL = "unfamiliar", "close call"
BINS = 15
# The shares of the validation images that each reason may make unsure.
CLOSE_SHARE, FAR_SHARE = 0.02, 0.05
FAR_DEVIATIONS, MIN_FOR_QUANTILE = 1.9, 200
MAX_LEAD = 0.2
IMAGES_PER_CENTRE, MAX_CENTRES = 25, 64
LEAST_IN_CENTRE = 5  # where its class has so many: the centre of one image would hand its features on


class Confidence:
    """Applies a calibration."""

    def __init__(self, calibration: Calibration) -> None:
        self._calibration, self._centres = calibration, calibration.centre_rows()

    def similarities(self, features: np.ndarray | None, count: int) -> np.ndarray:
        """Of each image to the nearest centre; one where there is nothing to compare."""
        if features is not None and features.shape[1] == self._calibration.width and len(self._centres):
            return _similarities(features, self._centres)
        return np.ones(count)

    def of(self, logits: np.ndarray, similarities: np.ndarray) -> tuple[np.ndarray, list[str | None]]:
        """The probabilities, and each image's reason to be unsure, if it has one."""
        probabilities = softmax(logits, self._calibration.temperature)
        close, far = _leads(probabilities) < self._calibration.min_lead, similarities < self._calibration.min_similarity
        return probabilities, [UNFAMILIAR if far[i] else CLOSE_CALL if close[i] else None for i in range(len(far))]


def fit_calibration(
    logits: np.ndarray,
    features: np.ndarray,
    labels: np.ndarray,
    seen_features: np.ndarray,
    seen_labels: np.ndarray,
    prior: Temperature = NEUTRAL,
) -> Calibration:
    """From the validation images, and from the training images that the model has seen."""
    centres = _centres(seen_features, seen_labels)
    limits = fit_limits(logits, _similarities(features, centres), labels, prior)
    return limits.model_copy(update={"centres": centres.astype("<f2").tobytes(), "width": centres.shape[1]})


def fit_limits(
    logits: np.ndarray, similarities: np.ndarray, labels: np.ndarray, prior: Temperature = NEUTRAL
) -> Calibration:
    if len(labels) < 2:
        return Calibration()
    temperature = fit_temperature(logits, labels, prior).value
    return Calibration(
        temperature=temperature,
        min_lead=min(float(np.quantile(_leads(softmax(logits, temperature)), CLOSE_SHARE)), MAX_LEAD),
        min_similarity=_low_end(similarities),
    )


def calibration_error(confidences: np.ndarray, right: np.ndarray) -> float:
    """The expected calibration error in percent: the mean gap between confidence and accuracy, in equal bins."""
    bins = np.minimum((confidences * BINS).astype(int), BINS - 1)
    return 100 * float(np.abs(np.bincount(bins, confidences - right)).sum()) / len(right)


def _leads(probabilities: np.ndarray) -> np.ndarray:
    best = np.sort(probabilities, axis=1)[:, -2:]
    return best[:, -1] - best[:, :-1].sum(1)


def _directions(features: np.ndarray) -> np.ndarray:
    return features / np.linalg.norm(features, axis=-1, keepdims=True).clip(min=1e-12)


def _similarities(features: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return (_directions(features) @ centres.T).max(1)


def _low_end(similarities: np.ndarray) -> float:
    """What FAR_SHARE of further images is expected to fall below. The quantile of a few would be mostly luck."""
    if len(similarities) >= MIN_FOR_QUANTILE:
        return float(np.quantile(similarities, FAR_SHARE))
    return float(similarities.mean() - FAR_DEVIATIONS * similarities.std(ddof=1))


def _centres(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """At least one for each class, and more for a large one, whose images may be of several kinds."""
    per_centre = max(IMAGES_PER_CENTRE, len(labels) // MAX_CENTRES)
    classes = (_directions(features[labels == label]) for label in np.unique(labels))
    return np.concatenate([_k_means(images, max(len(images) // per_centre, 1)) for images in classes])


def _k_means(images: np.ndarray, count: int) -> np.ndarray:
    centres = images[np.linspace(0, len(images) - 1, count).astype(int)]
    for _ in range(10):
        nearest = (images @ centres.T).argmax(1)
        sizes = np.bincount(nearest)
        kept = np.flatnonzero(sizes >= min(LEAST_IN_CENTRE, sizes.max()))
        centres = _directions(np.stack([images[nearest == centre].mean(0) for centre in kept]))
    return centres
