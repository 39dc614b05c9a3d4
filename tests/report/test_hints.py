import pytest

from shuffleformer.report.hints import fit_hint


@pytest.mark.parametrize(
    ("training", "validation", "top1", "hint"),
    [
        ([1.2, 0.6, 0.3, 0.1], [1.0, 0.7, 0.9, 1.2], [60, 75, 74, 72], "Overfitting: after epoch 2"),
        ([1.6, 1.6, 1.6, 1.6], [1.6, 1.6, 1.6, 1.6], [20, 24, 18, 22], "Underfitting: guessing would get 20%"),
        ([1.6, 1.4, 1.2, 1.0], [1.5, 1.3, 1.1, 0.9], [35, 45, 55, 65], "Underfitting: the validation score was still"),
        ([1.2, 0.7, 0.5, 0.45], [0.8, 0.5, 0.42, 0.43], [70, 84, 88, 88], None),
        ([0.9, 0.6, 0.5, 0.45], [0.05, 0.02, 0.03, 0.04], [99, 100, 100, 99], None),
    ],
)
def test_only_plain_cases_get_a_hint(training, validation, top1, hint):
    lines = [
        {"epoch": epoch, "train_loss": a, "loss": b, "top1": c}
        for epoch, (a, b, c) in enumerate(zip(training, validation, top1, strict=True), 1)
    ]
    found = fit_hint(lines, 5)
    assert found.startswith(hint) if hint else found is None
