import json
import shutil

import numpy as np
import pytest
from helpers import COLOURS, QUICK, Page, history, noisy, write_scenes, write_splits
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import shuffleformer
from shuffleformer import UserError
from shuffleformer.report.events import EventLog
from shuffleformer.report.page import write_report
from shuffleformer.tasks.classification.inference import classification_metrics
from shuffleformer.tasks.classification.task import TASK
from shuffleformer.tasks.findings import Findings


def test_a_runs_report_has_curves_scores_and_settings(trained):
    page = Page(trained / "report.html")
    assert [picture.format for picture in page.pictures] == ["PNG"] * 3
    assert len(Page(trained / "examples.html").pictures) == 12
    assert all(
        words in page.text
        for words in (
            "100.00% top-1 70.1 to 100.0",
            "validation loss is",
            "has reached step 36",
            "lr 0.005",
            "There are none.",
        )
    )
    assert "ignore_index" not in page.text


def test_eval_shows_a_wrongly_labelled_photo(trained, data, tmp_path):
    shutil.move(data / "val/red/0.png", data / "val/blue/odd one.png")
    metrics = shuffleformer.evaluate(trained, data, out=tmp_path / "out")
    assert json.loads((tmp_path / "out/metrics.json").read_text()) == metrics
    page = Page(tmp_path / "out/report.html")
    assert "blue green red blue 3 1 green 3 red 2" in page.text
    assert "Labelled blue blue/odd one.png" in page.text
    photo, _predicted, _labelled = page.pictures
    assert np.asarray(photo).mean((0, 1)) == pytest.approx(COLOURS["red"], abs=5)


def test_eval_does_not_replace_a_runs_report(trained, data):
    with pytest.raises(UserError, match="report of its own"):
        shuffleformer.evaluate(trained, data, out=trained)


def test_names_stay_text(tmp_path):
    names = ["<script>alert(1)", '"><b onclick=x>{{ 7*7 }}$\\bad$']
    data = write_splits(tmp_path / "data", 2, 1, dict.fromkeys(names, (9, 9, 9)))
    for name in names:
        noisy((9, 9, 9), 0).save(data / "val" / name / '" onerror="x\udcff.png')
    shuffleformer.train(data, run := tmp_path / "<iframe>", **QUICK | {"epochs": 2})
    page = Page(run / "report.html")
    assert all(name in page.text for name in [*names, "<iframe>", '" onerror="x'])
    assert not any(
        tag in ("script", "iframe") or {"onclick", "onerror"} & set(attributes) for tag, attributes in page.tags
    )


def test_a_segmenters_report_has_iou_and_overlays(tmp_path):
    best = shuffleformer.train(write_scenes(tmp_path / "data"), tmp_path / "run", **QUICK)
    page = Page(tmp_path / "run/report.html")
    assert f"{best['miou']:.2f}% mIoU" in page.text
    assert all(f"{name} {row['iou']:.1f}" in page.text for name, row in best["per_class"].items())
    assert [picture.size for picture in page.pictures[3:]] == [(64, 48)] * 6
    share = max(row["pixels"] for row in best["per_class"].values()) / (2 * 64 * 48)
    assert f"an mIoU of {100 * share / 3:.1f}% and a pixel accuracy of {100 * share:.1f}%" in page.text
    assert [picture.size for picture in Page(tmp_path / "run/examples.html").pictures] == [(32, 32)] * 12


def test_a_thousand_classes_make_a_small_page(tmp_path):
    labels = np.arange(5000) % 1000
    guesses = np.where(labels % 7, labels, np.random.default_rng(0).integers(1000, size=5000))
    names = [f"class {i}" for i in range(1000)]
    findings = Findings(confusion=[(names[a], names[b], 1) for a, b in zip(labels, guesses, strict=True)])
    write_report(
        tmp_path, "big", TASK, classification_metrics(labels, guesses[:, None], {}, names), findings, {"model": "m"}
    )
    assert "The other 975 classes" in Page(tmp_path / "report.html").text
    assert (tmp_path / "report.html").stat().st_size < 500_000


@pytest.mark.parametrize(("classes", "is_shown"), [(6, False), (30, True)])
def test_top_five_is_a_headline_only_among_many(tmp_path, classes, is_shown):
    labels = np.arange(classes)
    metrics = classification_metrics(labels, (labels[:, None] + np.arange(5)) % classes, {}, list(map(str, labels)))
    write_report(tmp_path, "few", TASK, metrics | {"caveats": ["Some are <copies>."]}, Findings(), {"model": "m"})
    text = Page(tmp_path / "report.html").text
    assert ("top-5" in text, "Some are <copies>." in text) == (is_shown, True)


def test_tensorboard_reads_each_evaluation_once(trained, tmp_path):
    run, lines = shutil.copytree(trained, tmp_path / "run"), history(trained)
    for _ in range(2):
        events = EventAccumulator(str(run)).Reload()
        assert [(event.step, event.value) for event in events.Scalars("train/loss")] == [
            (line["step"], pytest.approx(line["train_loss"])) for line in lines
        ]
        assert events.Scalars("val/top1")[-1].value == 100
        resumed = EventLog(run)
        resumed.catch_up(lines)
        resumed.close()
