import signal

import pytest
import torch
import yaml
from helpers import ANGLES, COLOURS, QUICK, history, same_tensors, weights, write_scenes, write_splits

import shuffleformer
from shuffleformer import UserError
from shuffleformer.config.recipes import Situation
from shuffleformer.config.settings import TrainConfig
from shuffleformer.store.reference import ModelRef
from shuffleformer.store.saved import find_saved
from shuffleformer.training import assembly, head_start, initial_weights
from shuffleformer.training.plan import apply_recipe
from shuffleformer.training.step.learner import Learner

MACHINE = {"device": "cpu", "precision": "fp32", "workers": 0}


@pytest.fixture(scope="module")
def renamed(stripe_classifier, tmp_path_factory):
    """The stripes under names that the model does not know, and in another order."""
    folder = tmp_path_factory.mktemp("renamed")
    for split in ("train", "val"):
        (folder / split).mkdir()
        for name, angle in ANGLES.items():
            (folder / split / f"at {angle}").symlink_to(stripe_classifier.parent / "data" / split / name)
    return folder


@pytest.fixture
def tuning(stripe_classifier):
    return MACHINE | {"init": stripe_classifier, "flip": False, "crop": False}


def settings_of(run):
    return yaml.safe_load((run / "config.yaml").read_text())


def changed(old, new):
    old, new = weights(old), weights(new)
    return {name for name in old if old[name].shape != new[name].shape or not torch.equal(old[name], new[name])}


def test_freeze_fits_the_head_and_nothing_else(renamed, tuning, stripe_classifier, tmp_path):
    best = shuffleformer.train(renamed, tmp_path, **tuning, freeze=True)
    assert [line["step"] for line in history(tmp_path)] == [0]
    assert best["top1"] > history(stripe_classifier)[-1]["top1"] - 5
    assert changed(stripe_classifier / "best", tmp_path / "best") == {"head.fc.weight", "head.fc.bias"}
    assert (tmp_path / "report.html").exists()
    assert shuffleformer.train(out=tmp_path, resume=True) == best


def test_freeze_calibrates_on_the_features_of_its_fit_as_on_new_ones(renamed, tuning, tmp_path, monkeypatch):
    def centres(name):
        shuffleformer.train(renamed, tmp_path / name, **tuning | {"flip": True}, freeze=True)
        return find_saved(ModelRef.parse(tmp_path / name)).calibration.centre_rows()

    kept = centres("kept")
    monkeypatch.setattr(head_start, "MAX_PHOTOS", 0)
    assert kept == pytest.approx(centres("new"), abs=2e-3)


def test_few_photos_also_count_as_crops_that_no_worker_changes(renamed, tuning, tmp_path):
    runs = {"wide": {"crop_area": 0.9}, "close": {"crop_area": 0.3}, "worker": {"crop_area": 0.3, "workers": 1}}
    for name, settings in runs.items():
        shuffleformer.train(renamed, tmp_path / name, **tuning | settings | {"crop": True}, steps=1, lr=1e-30)
    assert "head.fc.weight" in changed(tmp_path / "close/best", tmp_path / "wide/best")
    assert not changed(tmp_path / "close/best", tmp_path / "worker/best")


def test_best_is_never_worse_than_the_head_and_patience_ends_the_run(renamed, tuning, tmp_path):
    settings = tuning | {"lr": 3, "steps": 40, "eval_every": 2, "patience": 2, "warmup_epochs": 0}
    best = shuffleformer.train(renamed, tmp_path, **settings)
    assert [line["step"] for line in history(tmp_path)] == [0, 2, 4]
    assert history(tmp_path)[-1]["top1"] + 20 < best["top1"]
    assert shuffleformer.evaluate(tmp_path, renamed, precision="fp32")["top1"] == best["top1"]
    assert (tmp_path / "report.html").exists()
    shuffleformer.train(out=tmp_path, resume=True)
    assert len(history(tmp_path)) == 3


def test_each_layer_moves_at_its_own_rate(renamed, tuning, stripe_classifier, tmp_path):
    rates = {"lr": 1e-3, "layer_decay": 0.5, "backbone_rate": 0.8, "warmup_epochs": 0, "weight_decay": 0}
    shuffleformer.train(renamed, tmp_path, **tuning, **rates, steps=1, drop_path=0, keep_start=0)
    old, new = weights(stripe_classifier / "best"), weights(tmp_path / "last")
    layers = ["stages.3.blocks.0.mlp.fc1.bias", "stages.3.embed.bias", "stages.2.blocks.0.mlp.fc1.bias"]
    # AdamW's first step is the rate itself. An embedding and its first block are one layer.
    assert [(new[name] - old[name]).abs().max().item() for name in layers] == pytest.approx(
        [8e-4, 8e-4, 4e-4], rel=0.01
    )


def test_the_start_keeps_its_share_of_what_is_saved(renamed, tuning, stripe_classifier, tmp_path, monkeypatch):
    name, update, visited = "stages.3.embed.bias", Learner.update, []

    def watched(learner, *arguments):
        loss = update(learner, *arguments)
        visited.append(learner.objective.network.get_parameter(name).detach().clone())
        return loss

    monkeypatch.setattr(Learner, "update", watched)
    shuffleformer.train(renamed, tmp_path, **tuning, steps=2, lr=0.01, warmup_epochs=0, keep_start=0.25)
    start = weights(stripe_classifier / "best")[name]
    assert (visited[0] - start).abs().max() > 1e-3
    torch.testing.assert_close(weights(tmp_path / "last")[name], start / 4 + visited[0] / 4 + visited[1] / 2)


def test_known_classes_keep_their_rows(trained, tmp_path, capsys):
    data = write_splits(
        tmp_path / "data", colours={"red": COLOURS["red"], "amber": (220, 160, 0), "blue": (40, 40, 200)}
    )
    shuffleformer.train(data, tmp_path / "run", init=trained, fit_head=False, steps=1, lr=1e-12, warmup_lr=0)
    assert "keeps its rows for 2 of the 3 classes" in capsys.readouterr().err
    old, new = (weights(run / "best")["head.fc.weight"] for run in (trained, tmp_path / "run"))
    torch.testing.assert_close(new[[1, 2]], old[[0, 2]])


def test_a_head_that_knows_every_class_is_kept(trained, data, tmp_path):
    shuffleformer.train(data, tmp_path / "run", init=trained, freeze=True)
    assert not changed(trained / "best", tmp_path / "run/best")


@pytest.mark.parametrize("model", ["test_resnet", "test_vit"])
def test_timms_models_are_tuned_head_first_under_their_own_statistics(data, tmp_path, model):
    shuffleformer.train(data, tmp_path / "a", **QUICK | {"model": model})
    other = write_splits(tmp_path / "other", colours=dict(zip("xyz", COLOURS.values(), strict=True)))
    shuffleformer.train(other, tmp_path / "b", init=tmp_path / "a", steps=2, **MACHINE)
    assert (history(tmp_path / "b")[0]["step"], history(tmp_path / "b")[0]["top1"]) == (0, 100)
    assert not any("running" in name for name in changed(tmp_path / "a/best", tmp_path / "b/last"))


@pytest.mark.parametrize(("taught", "ema"), [(False, None), (True, None), (True, 0.9)])
def test_it_resumes_bit_for_bit(renamed, tuning, trained, tmp_path, monkeypatch, taught, ema):
    settings, update = tuning | {"steps": 4, "ema": ema} | ({"teacher": trained} if taught else {}), Learner.update
    shuffleformer.train(renamed, tmp_path / "whole", **settings)
    with monkeypatch.context() as patch:
        patch.setattr(Learner, "update", lambda *a: signal.raise_signal(signal.SIGTERM) or update(*a))
        with pytest.raises(KeyboardInterrupt):
            shuffleformer.train(renamed, tmp_path / "run", **settings)
    shuffleformer.train(out=tmp_path / "run", resume=True)
    assert history(tmp_path / "run") == history(tmp_path / "whole")
    assert same_tensors(weights(tmp_path / "run/last"), weights(tmp_path / "whole/last"))


def test_a_frozen_segmenter_trains_its_head_alone(trained, tmp_path):
    shuffleformer.train(
        write_scenes(tmp_path / "data"), tmp_path / "run", init=trained, freeze=True, steps=2, **MACHINE
    )
    old, new = weights(trained / "best"), weights(tmp_path / "run/last")
    assert all(torch.equal(new[n.replace("stages.", "backbone.stages_")], t) for n, t in old.items() if "stages" in n)
    assert new["head.classifier.bias"].all()


@pytest.fixture
def pretrained(trained, monkeypatch):
    for module in (initial_weights, assembly):
        monkeypatch.setattr(module, "PRETRAINED", str(trained))
    return MACHINE | {"steps": 1, "image_size": 32, "batch_size": 2}


@pytest.mark.parametrize("write", [write_splits, write_scenes])
def test_with_no_model_named_it_starts_from_the_pretrained_weights(pretrained, trained, tmp_path, capsys, write):
    shuffleformer.train(write(tmp_path / "data"), tmp_path / "run", **pretrained)
    assert "Start   the pretrained weights" in capsys.readouterr().err
    assert [settings_of(tmp_path / "run")[name] for name in ("model", "recipe")] == [str(trained), "finetune"]


@pytest.mark.parametrize(
    "settings",
    [{"from_scratch": True}, {"model": "resnet18"}, {"mixer": "pool"}, {"recipe": "imagenet"}, {"recipe": "default"}],
    ids=str,
)
def test_these_still_mean_scratch(pretrained, settings):
    request = initial_weights.Request(initial_weights.TrainConfig.of(settings))
    assert initial_weights.choose_start(request, initial_weights.Ranks()) == (request, None)


def test_without_the_hub_the_default_says_so_and_trains_from_scratch(pretrained, data, tmp_path, monkeypatch, capsys):
    def offline(name):
        raise UserError(f"Cannot download {name}: no route.\nCheck the connection.")

    monkeypatch.setattr(initial_weights, "open_model", offline)
    with pytest.raises(UserError, match=r"no route.\n--freeze needs"):
        shuffleformer.train(data, tmp_path / "run", freeze=True)
    shuffleformer.train(data, tmp_path / "run", **pretrained, optimizer="adamw")
    assert "no route.\nTraining from scratch" in capsys.readouterr().err
    assert [settings_of(tmp_path / "run")[name] for name in ("model", "recipe")] == ["shuffleformer_minute", "default"]


def test_a_config_stored_before_these_settings_means_what_it_did(tuning, renamed, tmp_path):
    shuffleformer.train(renamed, tmp_path / "a", **tuning, steps=1)
    added = ("fit_head", "keep_start", "layer_decay", "backbone_rate")
    old = {name: value for name, value in settings_of(tmp_path / "a").items() if name not in added}
    (tmp_path / "old.yaml").write_text(yaml.safe_dump(old))
    shuffleformer.train(out=tmp_path / "b", config=tmp_path / "old.yaml")
    assert [[line["step"] for line in history(tmp_path / run)] for run in "ab"] == [[0, 1], [1]]
    assert settings_of(tmp_path / "b")["layer_decay"] == 1
    shuffleformer.train(out=tmp_path / "c", config=tmp_path / "old.yaml", fit_head=True)
    assert [settings_of(tmp_path / run)["keep_start"] for run in "abc"] == [0.3, 0, 0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"from_scratch": True, "model": "resnet18.a1_in1k"}, "--from-scratch contradicts"),
        ({"freeze": True, "model": QUICK["model"]}, "--freeze needs labels and trained weights"),
        ({"ema": 0.9, "keep_start": 0.3}, "--ema or --keep-start, not both"),
    ],
)
def test_contradictions_are_refused(data, tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        shuffleformer.train(data, tmp_path / "run", **settings)


def tuned(images, settings, **situation):
    return apply_recipe(TrainConfig(**settings), Situation(images, 224, True, trained_size=(9, 9), **situation))


@pytest.mark.parametrize(
    ("images", "inherited", "settings", "expected"),
    [
        (2000, False, {}, (0.3, 7e-4, 0)),
        (2001, False, {}, (0, 3e-4, 0.1)),
        (200, True, {}, (0.3, 1e-4, 0.1)),
        (2001, True, {}, (0, 1e-4, 0.1)),
        (200, False, {"fit_head": False}, (0, 3e-4, 0.1)),
        (200, False, {"keep_start": 0}, (0, 3e-4, 0.1)),
        (200, False, {"ema": 0.9}, (0, 3e-4, 0.1)),
        (9, False, {"lr": 1}, (0.3, 1, 0)),
    ],
)
def test_a_high_rate_comes_only_with_the_start_in_the_average(images, inherited, settings, expected):
    config = tuned(images, settings, inherited=inherited)
    assert (config.keep_start, config.lr, config.smoothing) == expected


@pytest.mark.parametrize(
    ("val_images", "settings", "every"), [(99, {}, 130), (100, {}, 44), (99, {"patience": 2}, None)]
)
def test_few_validation_photos_choose_only_between_the_head_and_the_end(val_images, settings, every):
    assert tuned(200, settings, val_images=val_images).eval_every == every
