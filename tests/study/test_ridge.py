from itertools import accumulate

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

from shuffleformer.study import ridge
from shuffleformer.study.look_alikes import LOOSE, TIGHT, look_alikes


def test_each_group_is_judged_as_by_a_fit_without_it(monkeypatch):
    monkeypatch.setattr(ridge, "PENALTIES", (0.3,))
    random = np.random.default_rng(0)
    labels, groups = random.choice(3, 40, p=[0.6, 0.3, 0.1]), random.integers(0, 12, 40)
    features, changed, wanted = *(random.normal(size=(2, 40, 9)) + labels[:, None]), np.eye(3)[labels]
    found = ridge.CrossValidation(features, wanted, labels, groups)
    weights = 40 / 3 / np.bincount(labels)[labels]
    inputs, others = (
        np.column_stack([(x - features.mean(0)) / features.var(0).sum() ** 0.5, np.ones(40)])
        for x in (features, changed)
    )
    for own in (groups == group for group in np.unique(groups)):
        fit = Ridge(0.3, fit_intercept=False).fit(inputs[~own], wanted[~own], weights[~own])
        assert found.errors[own] == pytest.approx(weights[own] * ((fit.predict(inputs[own]) - wanted[own]) ** 2).sum(1))
        assert (
            found.guesses_for(np.flatnonzero(own), changed[own]).tolist() == fit.predict(others[own]).argmax(1).tolist()
        )


@given(st.integers(0, 999), st.integers(2, 6))
def test_shots_of_one_thing_are_one_cluster_and_no_class_is(seed, shots):
    random, things = np.random.default_rng(seed), np.arange(24).repeat(shots)
    strata = things % 2
    features = random.normal(size=(24, 64))[things] + 0.2 * random.normal(size=(len(things), 64)) + 5 * strata[:, None]
    clusters = look_alikes(features, strata, TIGHT)
    assert np.array_equal(clusters[:, None] == clusters, things[:, None] == things)
    coarsest = look_alikes(features, strata, -1)
    assert all(len(set(coarsest[strata == stratum])) >= 4 for stratum in (0, 1))


@pytest.mark.parametrize("seed", range(5))
def test_a_look_that_both_classes_share_is_no_leak(seed):
    """Eight batches of good and bad parts. Four features show the fault, by 4 deviations in all: 98% can be told."""
    random = np.random.default_rng(seed)
    batches, labels = np.arange(8).repeat(30), np.arange(240) % 2
    signal = np.column_stack([3 * random.normal(size=(8, 60))[batches], np.tile(2 * labels[:, None], 4)])
    features = signal + random.normal(size=(240, 64))
    clusters = look_alikes(features, labels, LOOSE)
    assert np.array_equal(clusters[:, None] == clusters, batches[:, None] == batches)
    assert ridge.CrossValidation(features, np.eye(2)[labels], labels, clusters).accuracy > 0.85


@pytest.mark.parametrize(("cosine", "is_followed"), [(0.97, True), (0.7, False)])
def test_a_clip_is_followed_to_its_end_and_a_chain_of_loose_likenesses_is_not(cosine, is_followed):
    """Eight chains of 100 images, in which each has that cosine with the next."""
    steps = np.random.default_rng(0).normal(size=(100, 8, 512))
    chains = np.array(list(accumulate(steps, lambda last, step: cosine * last + (1 - cosine**2) ** 0.5 * step)))
    sizes = np.unique(look_alikes(chains.reshape(800, 512), np.zeros(800, int), LOOSE), return_counts=True)[1]
    assert sizes.tolist() == [100] * 8 if is_followed else 10 < sizes.max() <= 30
