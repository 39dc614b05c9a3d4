import csv
import json
import re
import shutil

import numpy as np
import pytest
from helpers import COLOURS, QUICK, Page, history, noisy, write_classes
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

import shuffleformer
from shuffleformer import UserError
from shuffleformer.tasks.classification import inference
from shuffleformer.tasks.operating_points import auroc, precision_against_recall


@given(st.integers(2, 60), st.integers(0, 99))
def test_auroc_is_scikit_learns_with_ties(count, seed):
    random = np.random.default_rng(seed)
    truths = np.arange(count) < random.integers(1, count)
    scores = (random.normal(size=count) + truths).round()
    assert auroc(truths, scores) == pytest.approx(100 * roc_auc_score(truths, scores))
    assert auroc(truths | True, scores) is None


def test_a_threshold_reaches_its_recall_on_new_images_and_promises_no_more():
    random, truths, reached, promised = np.random.default_rng(0), np.arange(60)[:, None] < 20, [], []
    for _ in range(100):
        points = precision_against_recall(
            ["a"], truths, random.random((60, 1)) / 2 + truths / 4, np.full(60, -1)
        ).operating_points
        assert [point.wanted_recall for point in points] == [80, 90, 95]
        reached.append([100 * min(1.5 - 2 * point.threshold, 1) for point in points])
        promised.append([point.recall for point in points])
    assert np.all(np.mean(reached, 0) >= [80, 90, 94.5])
    assert np.mean(promised, 0) == pytest.approx(np.mean(reached, 0), abs=4)


def test_eval_writes_a_row_for_each_image_and_takes_a_threshold(stripe_classifier, tmp_path, cli):
    data = stripe_classifier.parent / "data"
    metrics = shuffleformer.evaluate(stripe_classifier, data, out=tmp_path)
    rows = list(csv.DictReader((tmp_path / "predictions.csv").read_text().splitlines()))
    assert (list(rows[0]), len(rows)) == (["path", "label", "predicted", "score"], 120)
    balanced = balanced_accuracy_score(*([row[key] for row in rows] for key in ("label", "predicted")))
    assert metrics["balanced_accuracy"] == pytest.approx(100 * balanced)
    answers = shuffleformer.load(stripe_classifier)([row["path"] for row in rows])
    level = np.array([next(guess["score"] for guess in one["top"] if guess["label"] == "level") for one in answers])
    truths = np.array([row["label"] == "level" for row in rows])
    assert metrics["per_class"]["level"]["auroc"] == pytest.approx(100 * roc_auc_score(truths, level))

    for threshold in (0.02, 0.9):
        printed = cli(
            "predict", stripe_classifier, *(row["path"] for row in rows), "--threshold", f"level={threshold}", "--json"
        )
        assert [one["top"][0]["label"] == "level" for one in json.loads(printed[1])] == list(level >= threshold)
    scored = shuffleformer.evaluate(stripe_classifier, data, threshold={"level": 0.9})
    assert scored["per_class"]["level"]["recall"] == pytest.approx(100 * np.mean(level[truths] >= 0.9))
    assert shuffleformer.load(stripe_classifier, threshold=1)(rows[0]["path"])["unsure"]
    # The run's own report gives thresholds for the calibrated scores too.
    ours, runs = (
        Page(folder / "report.html").text.split("Target recall")[1].split("Give a threshold")[0]
        for folder in (tmp_path, stripe_classifier)
    )
    assert ours == runs
    ours, runs = (
        re.findall(r"Predicted\D+\d+%", Page(folder / "report.html").text) for folder in (tmp_path, stripe_classifier)
    )
    assert ours == runs != []


@pytest.mark.parametrize(
    ("threshold", "message"), [("30", "from 0 to 1"), ("red=0,3", "from 0 to 1"), ("rde=0.3", "Did you mean 'red'")]
)
def test_a_wrong_threshold_is_explained(trained, threshold, message):
    with pytest.raises(UserError, match=message):
        shuffleformer.load(trained, threshold=threshold)(noisy(COLOURS["red"], 0))


def test_a_rare_class_counts(trained, tmp_path, cli):
    random = np.random.default_rng(0)
    for split, counts in (("train", (100, 5)), ("val", (60, 60))):
        for label, count in enumerate(counts):
            (folder := tmp_path / "data" / split / f"kind {label}").mkdir(parents=True)
            for i in range(count):
                noisy((random.normal(80 + 50 * label, 20), 100, 100), [len(split), label, i]).save(folder / f"{i}.png")
    recalls = [
        shuffleformer.train(tmp_path / "data", tmp_path / str(given), init=trained, freeze=True, class_weights=given)[
            "per_class"
        ]["kind 1"]["recall"]
        for given in (None, "none")
    ]
    assert recalls[0] > max(recalls[1], 50)
    assert "largest class would give top-1 50.00%" in cli("eval", tmp_path / "None", "--data", tmp_path / "data")[1]


def test_best_is_picked_by_balanced_accuracy(data, tmp_path, monkeypatch):
    scores = iter([(90, 50), (70, 60), (95, 55)])
    real = inference.classification_metrics

    def scripted(*arguments):
        return real(*arguments) | dict(zip(("top1", "balanced_accuracy"), next(scores), strict=True))

    monkeypatch.setattr(inference, "classification_metrics", scripted)
    assert shuffleformer.train(data, tmp_path / "run", **QUICK | {"epochs": 3}) == history(tmp_path / "run")[1]


def test_what_is_handed_on_holds_no_marks_and_no_folder(trained, tmp_path):
    data = write_classes(tmp_path / "private" / "data", 8)
    start = shutil.copytree(trained, tmp_path / "private" / "start")
    shuffleformer.train(data, run := tmp_path / "private" / "run", init=start, freeze=True)
    shuffleformer.evaluate(run, data, out=tmp_path / "scores")
    shuffleformer.audit(data, tmp_path / "audit", model=start)
    marks = json.loads((run / "marks.json").read_text())["trained"][:40].encode()
    for file in (
        *(run / "best").iterdir(),
        run / "report.html",
        tmp_path / "scores/report.html",
        tmp_path / "audit/audit.html",
    ):
        assert not any(secret in file.read_bytes() for secret in (b"private", marks)), file
    assert not Page(run / "report.html").pictures
