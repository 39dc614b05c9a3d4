import csv

import numpy as np
import pytest
from helpers import COLOURS, QUICK, history, write_classes, write_splits
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import precision_recall_fscore_support, recall_score, top_k_accuracy_score

import shuffleformer
from shuffleformer import UserError
from shuffleformer.tasks.class_weights import class_weights
from shuffleformer.tasks.classification.inference import classification_metrics


@given(st.integers(6, 12), st.integers(1, 60), st.integers(0, 99))
def test_metrics_equal_scikit_learns(classes, samples, seed):
    random = np.random.default_rng(seed)
    labels, scores = random.integers(classes, size=samples), random.random((samples, classes))
    ours = classification_metrics(labels, np.argsort(-scores)[:, :5], {}, [str(i) for i in range(classes)])
    for k in (1, 5):
        assert ours[f"top{k}"] == pytest.approx(100 * top_k_accuracy_score(labels, scores, k=k, labels=range(classes)))
    theirs = np.transpose(precision_recall_fscore_support(labels, scores.argmax(1), zero_division=0)) * [
        100,
        100,
        100,
        1,
    ]
    keys = "precision", "recall", "f1", "samples"
    np.testing.assert_allclose([[row[key] for key in keys] for row in ours["per_class"].values()], theirs)
    recalls = recall_score(labels, scores.argmax(1), labels=np.unique(labels), average="macro")
    assert ours["balanced_accuracy"] == pytest.approx(100 * recalls)
    assert ours["largest_class"]["top1"] == pytest.approx(100 * np.bincount(labels).max() / samples)


def test_a_damaged_image_is_skipped_in_training_and_fails_eval(data, tmp_path, capsys):
    for split in ("train", "val"):
        (data / split / "red" / "broken.jpg").write_bytes(b"not a picture")
    shuffleformer.train(data, tmp_path / "run", **QUICK | {"epochs": 2, "batch_size": 1})
    assert [(line["skipped_images"], line["samples"]) for line in history(tmp_path / "run")] == [(2, 9), (2, 9)]
    assert capsys.readouterr().err.count(f"Skipping {data}") == 2
    with pytest.raises(UserError, match=r"val/red/broken\.jpg"):
        shuffleformer.evaluate(tmp_path / "run", data)


def test_the_csv_keeps_names_as_text_and_twins_apart(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_splits(tmp_path / "data", colours={"=1+1": COLOURS["red"], '@a,"b"': COLOURS["blue"]})
    shuffleformer.train("data", "run", **QUICK)
    write_classes(tmp_path, 1, {"+x": (0, 0, 0), "猫": (0, 0, 0)})
    shuffleformer.predict("run", ["+x", "猫", "猫/0.png"], out="out")
    rows = list(csv.DictReader((tmp_path / "out" / "predictions.csv").read_text(encoding="utf-8").splitlines()))
    assert [row["path"] for row in rows] == ["'+x/0.png", "猫/0.png"]
    assert {row["label"] for row in rows} <= {"'=1+1", '\'@a,"b"'}


@pytest.mark.parametrize(
    ("choice", "want"), [("balanced", [5, 5 / 9]), ("sqrt", [2.5, 2.5 / 3]), ("a, b = 11", [5.5, 0.5]), ("c=1", [1, 1])]
)
def test_class_weights(choice, want):
    assert class_weights(choice, ["a, b", "c"], np.array([1, 9])) == pytest.approx(want)


@pytest.mark.parametrize("choice", ["", "balance", "c=-1", "c=1,5", "d=1", "c=0,a=0"])
def test_wrong_class_weights_are_refused(choice):
    with pytest.raises(UserError, match="--class-weights"):
        class_weights(choice, ["a", "c"], np.array([1, 9]))
