from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression

from shuffleformer.tasks import probe


def fit_probe(features, targets, classes, **options):
    """With tensors, for the references here."""
    arrays = {name: value.numpy() if torch.is_tensor(value) else value for name, value in options.items()}
    fitted = probe.fit_probe(features.numpy(), targets.numpy(), classes, **arrays)
    rows = torch.from_numpy(fitted.rows)
    found = {"weight": rows[:, :-1], "bias": rows[:, -1], "held_out_logits": torch.from_numpy(fitted.held_out_logits)}
    return SimpleNamespace(**vars(fitted) | found)


def blobs(count, width, gap):
    labels = torch.arange(count) % 3
    return (torch.randn(count, width) + gap * (torch.arange(width) % 3 == labels[:, None])) * torch.linspace(
        1, 3, width
    ) + 5, labels


@pytest.mark.parametrize(("count", "width"), [(90, 12), (30, 70)])
@pytest.mark.parametrize("several_labels", [False, True])
def test_one_penalty_gives_scikit_learns_solution(monkeypatch, count, width, several_labels):
    monkeypatch.setattr(probe, "PENALTIES", (4.0,))
    monkeypatch.setattr(probe, "GAINS", (1,))
    (x, labels), weights = blobs(count, width, 0.5), torch.rand(count) + 0.5
    ours = fit_probe(x, F.one_hot(labels) if several_labels else labels, 3, weights=weights)
    logits, standard = F.linear(x, ours.weight, ours.bias), (x - x.mean(0)) / x.var(0, correction=0).mean().sqrt()
    theirs = LogisticRegression(C=1 / 4, tol=1e-8).fit(standard, labels == 1 if several_labels else labels, weights)
    got = logits.sigmoid() if several_labels else logits.softmax(1)
    np.testing.assert_allclose(got[:, 1], theirs.predict_proba(standard)[:, 1], atol=0.01)


def test_cross_validation_is_humble_on_noise_even_with_repeated_images_and_bold_on_signal():
    confidence = []
    for gap in (0, 1.5):
        x, labels = blobs(60, 100, gap)
        x, labels = x.repeat(2, 1), labels.repeat(2)
        fitted = fit_probe(x, labels, 3, groups=np.arange(120) % 60)
        assert fitted.held_out.tolist() == list(range(120))
        right = (fitted.held_out_logits.argmax(1) == labels).float().mean()
        assert right > 0.9 if gap else right < 0.5
        confidence.append(F.linear(x, fitted.weight, fitted.bias).softmax(1).amax(1).mean())
    assert confidence[0] < 0.6 < 0.9 < confidence[1]


def test_a_timid_fit_gets_the_gain_that_makes_it_as_sure_as_it_is_right(monkeypatch):
    monkeypatch.setattr(probe, "PENALTIES", (300.0,))
    x, labels = blobs(3300, 30, 0.5)

    def sureness_less_accuracy():
        fitted = fit_probe(x[:300], labels[:300], 3)
        sureness, answers = F.linear(x[300:], fitted.weight, fitted.bias).softmax(1).max(1)
        return sureness.mean() - (answers == labels[300:]).float().mean()

    assert abs(sureness_less_accuracy()) < 0.07
    monkeypatch.setattr(probe, "GAINS", (1,))
    assert sureness_less_accuracy() < -0.2


@pytest.mark.parametrize("several_labels", [False, True])
def test_thirty_right_answers_do_not_make_a_fit_certain(several_labels):
    x, labels = blobs(30, 30, 5)
    logits = fit_probe(x, F.one_hot(labels) if several_labels else labels, 3).held_out_logits
    assert 0.9 < (logits.sigmoid() if several_labels else logits.softmax(1)).amax(1).mean() < 0.995


def test_a_feature_that_hardly_varies_gets_hardly_any_weight():
    x, labels = blobs(60, 12, 1)
    weight = fit_probe(torch.column_stack([x, 1e-3 * torch.randn(60)]), labels, 3).weight
    assert weight[:, -1].norm() < 0.05 * weight[:, :-1].norm(dim=0).mean()


def test_many_images_choose_on_one_fold_and_are_all_judged_on_request(monkeypatch):
    x, labels = blobs(100, 20, 0.7)
    whole = fit_probe(x, labels, 3)
    monkeypatch.setattr(probe, "IMAGES_FOR_ALL_FOLDS", 50)
    assert len(fit_probe(x, labels, 3).held_out) == 20
    judged = fit_probe(x, labels, 3, all_folds=True)
    assert judged.held_out.tolist() == list(range(100))
    assert (judged.held_out_logits.argmax(1) == whole.held_out_logits.argmax(1)).float().mean() > 0.9


def test_a_good_prior_carries_over_to_images_that_the_few_examples_say_nothing_of():
    x, labels = blobs(306, 200, 0.45)
    centres = 0.45 * (torch.arange(200) % 3 == torch.arange(3)[:, None]) / torch.linspace(1, 3, 200)
    prior = torch.cat([centres, -5 * centres.sum(1, keepdim=True)], 1)
    fits = (fit_probe(x[:6], labels[:6], 3, prior=given) for given in (prior, None))
    with_prior, without = ((F.linear(x[6:], f.weight, f.bias).argmax(1) == labels[6:]).float().mean() for f in fits)
    assert with_prior > 0.95 > 0.85 > without


def test_a_few_known_rows_are_kept_only_where_they_help():
    x, labels = blobs(30, 200, 0.45)
    helpful, noisy = torch.zeros(2, 3, 201)
    helpful[0, :-1] = 0.45 * (torch.arange(200) % 3 == 0) / torch.linspace(1, 3, 200)
    noisy[0, :-1] = torch.randn(200)
    for prior in (helpful, noisy):
        prior[0, -1] = -prior[0, :-1] @ x.mean(0)
    plain = fit_probe(x, labels, 3)
    assert fit_probe(x, labels, 3, prior=helpful).held_out_loss < plain.held_out_loss
    assert torch.equal(fit_probe(x, labels, 3, prior=noisy).weight, plain.weight)


def test_one_image_a_class_and_constant_features_stay_finite():
    for x in (torch.eye(2), torch.ones(2, 2)):
        fitted = fit_probe(x, torch.arange(2), 3)
        assert torch.cat([fitted.weight.flatten(), fitted.bias]).isfinite().all()


@pytest.mark.parametrize("seed", range(3))
def test_a_weak_signal_beside_strong_nuisances_is_not_given_up_for_a_strong_penalty(seed):
    """Sixty things, four shots of each. The best possible answer is right for 84%."""
    random = np.random.default_rng(seed)
    labels, spread = np.arange(2060) % 2, np.r_[np.full(8, 6), np.ones(92)]
    things = random.normal(size=(2060, 100)) * spread + np.r_[np.zeros(8), np.full(92, 0.21)] * labels[:, None]
    shots = np.arange(60).repeat(4)
    rows = probe.fit_probe(things[shots], labels[shots], 2, groups=shots).rows
    assert ((things[60:] @ rows[:, :-1].T + rows[:, -1]).argmax(1) == labels[60:]).mean() > 0.62
