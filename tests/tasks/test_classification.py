import csv
import shutil

import numpy as np
import pytest
import torch
from helpers import COLOURS, QUICK, history, noisy, write_classes, write_splits
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import precision_recall_fscore_support, top_k_accuracy_score

import shuffleformer
from shuffleformer import UserError
from shuffleformer.config.settings import TrainConfig
from shuffleformer.data.wordnet import match_words
from shuffleformer.tasks.classification.inference import classification_metrics
from shuffleformer.tasks.classification.training import ClassifierTraining
from shuffleformer.tasks.weights import class_weights


def read(root):
    return ClassifierTraining.read_data(root, TrainConfig())


@given(st.integers(6, 12), st.integers(1, 60), st.integers(0, 99))
def test_metrics_equal_scikit_learns(classes, samples, seed):
    random = np.random.default_rng(seed)
    labels, scores = random.integers(classes, size=samples), random.random((samples, classes))
    ours = classification_metrics(labels, np.argsort(-scores)[:, :5], [str(i) for i in range(classes)])
    for k in (1, 5):
        assert ours[f"top{k}"] == pytest.approx(100 * top_k_accuracy_score(labels, scores, k=k, labels=range(classes)))
    theirs = np.transpose(precision_recall_fscore_support(labels, scores.argmax(1), zero_division=0)) * [
        100,
        100,
        100,
        1,
    ]
    np.testing.assert_allclose([list(row.values()) for row in ours["per_class"].values()], theirs)


@pytest.mark.parametrize(("train", "val"), [("train", "valid"), ("training", "validation"), ("Train", "VAL")])
def test_splits_are_found_by_any_name_among_clutter(data, train, val):
    write_classes(data / "train", 1, {".ipynb_checkpoints": (0, 0, 0), "__MACOSX": (0, 0, 0)})
    (data / "train" / "notes").mkdir()
    (data / "train" / "red" / "notes.txt").write_text("x")
    (data / "train").rename(data / train)
    (data / "val").rename(data / val)
    found = read(data)
    assert (found.classes, len(found.train), len(found.val)) == (["blue", "green", "red"], 24, 9)


def test_train_can_be_a_class(tmp_path):
    assert read(write_classes(tmp_path, 5, {"bus": (0, 0, 0), "train": (9, 9, 9)})).classes == ["bus", "train"]


def test_classes_match_by_name(tmp_path, trained):
    write_classes(tmp_path / "a" / "train", 2, dict.fromkeys(["1", "10", "2", "e\u0301"], (0, 0, 0)))
    write_classes(tmp_path / "a" / "val", 1, dict.fromkeys(["10", "\u00e9"], (0, 0, 0)))
    found = read(tmp_path / "a")
    assert (found.classes, found.val.labels.tolist()) == (["1", "2", "10", "é"], [2, 3])

    write_classes(tmp_path / "b" / "val", 4, {"red": COLOURS["red"]})
    scores = shuffleformer.evaluate(trained, tmp_path / "b")
    assert (scores["samples"], scores["top1"], list(scores["per_class"])) == (4, 100, ["red"])
    assert "top5" not in scores
    write_classes(tmp_path / "b" / "val", 1, {"gren": COLOURS["green"]})
    with pytest.raises(UserError, match=r"(?s)does not have: gren.*Did you mean 'green'"):
        shuffleformer.evaluate(trained, tmp_path / "b")


def test_imagenet_classes_match_in_words_where_that_is_unambiguous():
    classes = ["n01484850", "n02012849", "n03126707"]  # a shark, and the bird and the machine called crane
    assert match_words(["Great_White_Shark", "crane", "cat"], classes) == {"Great_White_Shark": 0}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([], "no images.\nExpected DATA/train/CLASS"),
        (["a.png", "b.png"], "no class folders.\nExpected"),
        (["train/a.png", "val/b.png"], "no class folders.\nExpected"),
        (["cat/a.png", "cat/b.png"], "one class"),
        (["cat/a.png", "dog/a.png"], "too few"),
        (["val/cat/a.png"], "no 'train' folder"),
        (["train/a/a.png", "train/b/a.png", "val/c/a.png"], "training data does not have: c"),
        (["train/a/a.png", "val/a/a.png", "valid/a/a.png"], "both 'val' and 'valid'"),
    ],
)
def test_a_wrong_layout_is_explained(tmp_path, files, message):
    for name in files:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        noisy((0, 0, 0), 0).save(tmp_path / name)
    with pytest.raises(UserError, match=message):
        read(tmp_path)


@pytest.mark.parametrize("inside", ["", "train"])
def test_a_runs_own_unsplit_data_is_scored_on_its_held_out_part(tmp_path, capsys, inside):
    write_classes(tmp_path / "data" / inside, 10)
    best = shuffleformer.train(tmp_path / "data", tmp_path / "run", **QUICK)
    assert "holding out 6 of 30" in capsys.readouterr().err
    moved = shutil.move(tmp_path / "data", tmp_path / "moved")
    noisy((0, 0, 0), 0).save(moved / inside / "red" / "added.png")
    scores = shuffleformer.evaluate(tmp_path / "run" / "best", moved, precision="fp32")
    assert (scores["samples"], scores["per_class"]) == (6, best["per_class"])
    same_names = write_classes(tmp_path / "other", 10, seed=5)
    assert shuffleformer.evaluate(tmp_path / "run", same_names)["samples"] == 30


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
    torch.testing.assert_close(class_weights(choice, ["a, b", "c"], np.array([1, 9])), torch.tensor(want).float())


@pytest.mark.parametrize("choice", ["", "balance", "c=-1", "c=1,5", "d=1", "c=0,a=0"])
def test_wrong_class_weights_are_refused(choice):
    with pytest.raises(UserError, match="--class-weights"):
        class_weights(choice, ["a", "c"], np.array([1, 9]))
