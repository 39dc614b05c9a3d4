import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

from shuffleformer.study import ridge
from shuffleformer.study.look_alikes import TIGHT, look_alikes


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
    assert len(set(look_alikes(features, strata, -1))) >= 8
