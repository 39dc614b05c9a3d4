import csv
import json
import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import COLOURS, QUICK, noisy
from sklearn.metrics import average_precision_score, f1_score

import shuffleformer
from shuffleformer.config.settings import TrainConfig
from shuffleformer.images.preprocessing import Preprocessing
from shuffleformer.tasks.multilabel.scores import best_threshold, multilabel_metrics, sigmoid
from shuffleformer.tasks.multilabel.training import MultiLabelTraining

NAMES = list(COLOURS)


def labels_of(number):
    return [name for bit, name in enumerate(NAMES) if number >> bit & 1]


@pytest.fixture(scope="module")
def run(tmp_path_factory, trained):
    """Each label is a channel that is lit. Its data lies beside it."""
    folder = tmp_path_factory.mktemp("multilabel")
    for split, numbers in (("train", range(48)), ("val", range(48, 88))):
        (place := folder / "data" / split).mkdir(parents=True)
        for i in numbers:
            noisy([200 if name in labels_of(i) else 40 for name in NAMES], i).save(place / f"{i}.png")
        rows = (f"{i}.png,{'|'.join(labels_of(i))}\n" for i in numbers)
        (place / "metadata.csv").write_text("file_name,labels\n" + "".join(rows))
    settings = QUICK | {"epochs": 4, "lr": 2e-3, "mixup": 0.2, "teacher": trained}
    shuffleformer.train(folder / "data", folder / "run", **settings, init=trained)
    return folder / "run"


def test_scores_equal_scikit_learns():
    random = np.random.default_rng(0)
    truths = random.random((60, 4)) < [0.5, 0.1, 0.9, 0]
    logits, thresholds = (random.normal(size=(60, 4)) + truths).round(1), np.array([0.5, 0.3, 0.7, 0.5])
    metrics = multilabel_metrics(truths, logits, sigmoid(logits) >= thresholds, thresholds, list("abcd"))
    assert metrics["map"] == pytest.approx(100 * average_precision_score(truths[:, :3], logits[:, :3]))
    f1 = f1_score(truths, sigmoid(logits) >= thresholds, average=None)
    assert [row["f1"] for row in metrics["per_class"].values()] == pytest.approx(100 * f1)
    assert metrics["f1"] == pytest.approx(100 * f1[:3].mean())


def test_a_threshold_moves_only_on_evidence():
    logits = np.arange(-30.0, 0)
    assert best_threshold(logits > -12, logits) == pytest.approx(1 / (1 + math.exp(11.5)))
    assert best_threshold(logits > -5, logits) == 0.5
    assert best_threshold(logits > -12, logits + 11.2) == 0.5


def test_mixed_images_have_mixed_labels_and_unlabelled_ones_no_loss():
    spec = SimpleNamespace(preprocessing=Preprocessing(mean=(0, 0, 0), std=(1, 1, 1)))
    task = SimpleNamespace(config=TrainConfig.of({"mixup": 5}), spec=spec, class_weights=None)
    images = (255 * torch.eye(3)).byte()[:, None, None].expand(3, 4, 4, 3)
    mixed, targets = MultiLabelTraining.prepare(task, images, torch.cat([torch.eye(3), torch.ones(3, 1)], 1))
    assert torch.allclose(mixed.mean((2, 3)), targets[:, :3], atol=1e-6)
    assert 0 < targets[1, 1] < 1
    loss = MultiLabelTraining.loss(
        task, torch.tensor([[0, math.log(3)], [9, 9]]), torch.tensor([[1.0, 0, 1], [0, 0, 0]])
    )
    assert loss.item() == pytest.approx((math.log(2) + math.log(4)) / 2)


@pytest.mark.parametrize("engine", ["native", "torch"])
def test_it_learns_and_is_scored_by_its_stored_thresholds(run, engine):
    scores = shuffleformer.evaluate(run, run.parent / "data", engine=engine)
    assert scores["map"] > 95
    assert scores["f1"] > 90
    stored = shuffleformer.load(run)._inference.runner.calibration.thresholds
    assert [row["threshold"] for row in scores["per_class"].values()] == stored


def test_predictions_reports_and_format(run, tmp_path, cli):
    status, printed, _ = cli("predict", run, run.parent / "data/val/53.png", "--out", tmp_path, "--explain")
    assert (status, printed.count("%")) == (0, 2)
    (row,) = csv.DictReader((tmp_path / "predictions.csv").read_text().splitlines())
    assert sorted(row["labels"].split("|")) == sorted(labels_of(53))
    assert "mAP" in cli("eval", run, "--data", run.parent / "data", "--split", "all", "--layout", "table")[1]
    page = (run / "report.html").read_text() + (run / "examples.html").read_text()
    assert all(words in page for words in ("mAP", "Threshold", "Training examples", "<bdi>green, red</bdi>"))
    assert json.loads((run / "best/config.json").read_text())["shuffleformer"]["task"] == "multilabel"


def test_an_exported_model_answers_alike(run, tmp_path):
    exported = shuffleformer.export(run, tmp_path / "a.onnx", data=run.parent / "data")
    ours, theirs = (
        shuffleformer.evaluate(m, run.parent / "data", precision="fp32") for m in (run, tmp_path / "a.onnx")
    )
    assert (theirs["per_class"], exported["fp32"]["map"]) == (ours["per_class"], ours["map"])


def test_f1_is_not_flattered_on_the_images_that_chose_the_thresholds(trained, tmp_path):
    """With labels by chance, a threshold that is tuned on all of them beats each that is tuned on the others."""
    random = np.random.default_rng(0)
    for split in ("train", "val"):
        (place := tmp_path / "data" / split).mkdir(parents=True)
        for i in range(40):
            noisy(random.integers(0, 255, 3), i).save(place / f"{i}.png")
        rows = (f"{i}.png,{'|'.join(np.array(list('abcdef'))[random.random(6) < 0.4])}\n" for i in range(40))
        (place / "metadata.csv").write_text("file_name,labels\n" + "".join(rows))
    shuffleformer.train(tmp_path / "data", tmp_path / "run", init=trained, freeze=True)
    honest = shuffleformer.evaluate(tmp_path / "run", tmp_path / "data", out=tmp_path / "out")
    rows = list(csv.DictReader((tmp_path / "out/predictions.csv").read_text().splitlines()))
    truths, guesses = ([[name in row[key] for name in "abcdef"] for row in rows] for key in ("label", "predicted"))
    assert honest["f1"] < 100 * f1_score(truths, guesses, average="macro") - 2
    assert shuffleformer.load(tmp_path / "run", threshold="a=0,b=1")(rows[0]["path"])["labels"].count("a") == 1
