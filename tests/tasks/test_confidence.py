import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from scipy.stats import binomtest

from shuffleformer.store.calibration import Calibration
from shuffleformer.tasks.classification.confidence import (
    Confidence,
    calibration_error,
    fit_calibration,
)
from shuffleformer.tasks.intervals import resampled_intervals, share_interval
from shuffleformer.tasks.temperature import fit_temperature, softmax


@pytest.mark.parametrize("temperature", [0.4, 1, 3])
def test_the_temperature_is_the_one_that_drew_the_labels(temperature):
    random = np.random.default_rng(0)
    honest = 2 * random.standard_normal((4000, 5))
    labels, logits = (honest + random.gumbel(size=honest.shape)).argmax(1), honest * temperature
    least = minimize_scalar(lambda t: -log_softmax(logits / t, 1)[np.arange(4000), labels].mean(), bounds=(0.1, 9))
    assert fit_temperature(logits, labels).value == pytest.approx(least.x, rel=0.01)
    in_two = fit_temperature(logits[3000:], labels[3000:], fit_temperature(logits[:3000], labels[:3000]))
    assert in_two == pytest.approx(fit_temperature(logits, labels), rel=0.05)
    assert least.x == pytest.approx(temperature, rel=0.05)


def test_a_few_photos_without_a_mistake_do_not_give_certainty():
    logits = np.tile([4.0, 0], (18, 1))
    assert softmax(logits)[0, 0] < softmax(logits, fit_temperature(logits, np.zeros(18, int)).value)[0, 0] < 0.995


def test_calibration_error_on_paper():
    # Two photos at 90% with one right, and two at 50% with both right.
    assert calibration_error(np.array([0.9, 0.9, 0.5, 0.5]), np.array([1, 0, 1, 1])) == pytest.approx(45)


def test_strangers_and_ties_are_unsure_and_few_others():
    random = np.random.default_rng(0)
    kinds = 2 * random.standard_normal((4, 32))

    def photos(labels):
        features = kinds[labels] + random.standard_normal((len(labels), 32))
        return features @ kinds[:3].T / 20, features, labels

    seen, val, own = (photos(np.arange(count) % 3) for count in (300, 200, 2000))
    stored = fit_calibration(*val, *seen[1:]).model_dump_json()
    confidence = Confidence(Calibration.model_validate_json(stored))

    def reasons(logits, features, _labels=None):
        return confidence.of(logits, confidence.similarities(features, len(logits)))[1]

    assert 0.01 < np.mean([bool(reason) for reason in reasons(*own)]) < 0.1
    assert set(reasons(*photos(np.full(50, 3)))) == {"unfamiliar"}
    assert reasons(np.array([[5, 5.001, 0]]), kinds[:1]) == ["close call"]


@pytest.mark.parametrize(("hits", "count"), [(0, 10), (45, 50), (9, 9), (700, 1000)])
def test_an_interval_is_wilsons(hits, count):
    want = binomtest(hits, count).proportion_ci(method="wilson")
    assert share_interval(hits, count) == pytest.approx([100 * want.low, 100 * want.high], abs=1e-4)


def test_the_bootstrap_of_a_share_is_near_wilsons():
    parts = np.column_stack([np.arange(400) < 280, np.ones(400)])
    found = resampled_intervals(parts, lambda total: {"share": 100 * total[0] / total[1]})
    assert found["share"] == pytest.approx(share_interval(280, 400), abs=0.7)
