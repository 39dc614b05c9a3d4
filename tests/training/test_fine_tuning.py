import shutil
import signal

import pytest
import torch
import yaml
from helpers import ANGLES, COLOURS, QUICK, history, same_tensors, weights, write_scenes, write_splits
from safetensors.torch import load_file
from timm.layers import PatchEmbed

import shuffleformer
from shuffleformer import UserError
from shuffleformer.config.settings import TrainConfig
from shuffleformer.store.reference import ModelRef
from shuffleformer.store.saved import find_saved
from shuffleformer.tasks.recipes import RecipeInput
from shuffleformer.training import plan, start
from shuffleformer.training.plan import apply_recipe
from shuffleformer.training.run_folder import RunFolder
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


def test_freeze_gives_the_same_model_with_and_without_pytorch_and_stores_it_once(renamed, tuning, tmp_path):
    for precision in ("auto", "fp32"):
        shuffleformer.train(renamed, run := tmp_path / precision, **tuning | {"precision": precision}, freeze=True)
        assert [path.parent.name for path in run.rglob("*.safetensors") if load_file(path)] == ["best"]
        assert find_saved(ModelRef.parse(run / "last")).spec.photos.trained
    native, plain = (find_saved(ModelRef.parse(tmp_path / name)) for name in ("auto", "fp32"))
    assert native.spec == plain.spec
    assert (tmp_path / "auto/best/config.json").read_text() == (tmp_path / "fp32/best/config.json").read_text()
    assert native.calibration.temperature == pytest.approx(plain.calibration.temperature, rel=0.05)
    ours, theirs = (weights(tmp_path / name / "best")["head.fc.weight"] for name in ("auto", "fp32"))
    assert (ours - theirs).norm() < 0.05 * theirs.norm()


def test_a_head_alone_survives_a_stop_and_notices_other_data(trained, data, renamed, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "report", lambda *_: signal.raise_signal(signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            shuffleformer.train(data, tmp_path / "run", init=trained, freeze=True)
    assert shuffleformer.train(out=tmp_path / "run", resume=True) == shuffleformer.train(
        out=tmp_path / "run", resume=True
    )
    with pytest.raises(UserError, match="has changed since the run began"):
        shuffleformer.train(renamed, tmp_path / "run", resume=True)
    handed_on = shutil.copytree(tmp_path / "run/best", tmp_path / "handed on")
    assert "may include training photos" in shuffleformer.evaluate(handed_on, data / "train")["caveats"][0]


def test_a_segmenter_cannot_start_a_classifier(stripe_segmenter, data, tmp_path):
    with pytest.raises(UserError, match="cannot start a classifier"):
        shuffleformer.train(data, tmp_path / "run", init=stripe_segmenter, freeze=True)


def test_init_keeps_its_starts_view_unless_told_otherwise(renamed, stripe_classifier, tmp_path):
    for name, given in {"kept": {}, "told": {"crop": True, "image_size": 48}}.items():
        shuffleformer.train(renamed, tmp_path / name, init=stripe_classifier, freeze=True, **given)
    start, kept, told = (
        find_saved(ModelRef.parse(run)).spec.preprocessing
        for run in (stripe_classifier, tmp_path / "kept", tmp_path / "told")
    )
    assert (kept, start.crop_mode) == (start, "squash")
    assert (told.crop_mode, told.input_size) == ("center", (3, 48, 48))
    assert not settings_of(tmp_path / "kept")["flip"]  # rising and falling stripes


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
    assert "already knows 2 of the 3 classes: blue, red." in capsys.readouterr().err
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


def test_a_vit_sees_no_size_but_the_given_one(data, tmp_path, monkeypatch):
    shuffleformer.train(data, tmp_path / "a", **QUICK | {"model": "test_vit", "image_size": 96})
    seen, forward = set(), PatchEmbed.forward
    monkeypatch.setattr(PatchEmbed, "forward", lambda self, x: seen.add(x.shape[2:]) or forward(self, x))
    more = write_splits(tmp_path / "more", colours=dict(zip("xyz", COLOURS.values(), strict=True)))
    shuffleformer.train(more, tmp_path / "b", init=tmp_path / "a", image_size=48, freeze=True, **MACHINE)
    assert seen == {(48, 48)}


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


def test_a_frozen_segmenters_backbone_stays_frozen_when_it_resumes(trained, tmp_path, monkeypatch):
    update, scenes = Learner.update, write_scenes(tmp_path / "data")
    with monkeypatch.context() as patch:
        patch.setattr(Learner, "update", lambda *a: signal.raise_signal(signal.SIGTERM) or update(*a))
        with pytest.raises(KeyboardInterrupt):
            shuffleformer.train(scenes, tmp_path / "run", init=trained, freeze=True, steps=3, image_size=32, **MACHINE)
    shuffleformer.train(out=tmp_path / "run", resume=True)
    old, new = weights(trained / "best"), weights(tmp_path / "run/last")
    assert torch.equal(new["backbone.stages_3.embed.weight"], old["stages.3.embed.weight"])


def test_a_frozen_segmenter_trains_its_head_alone(trained, tmp_path):
    shuffleformer.train(
        write_scenes(tmp_path / "data"), tmp_path / "run", init=trained, freeze=True, steps=2, **MACHINE
    )
    old, new = weights(trained / "best"), weights(tmp_path / "run/last")
    assert all(torch.equal(new[n.replace("stages.", "backbone.stages_")], t) for n, t in old.items() if "stages" in n)
    assert new["head.units.0.norm.bias"].all()


@pytest.fixture
def pretrained(trained, monkeypatch):
    for module in (start, plan):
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
    request = start.Request(start.TrainConfig.of(settings))
    assert start.choose_start(request, start.Ranks()) == (request, None)


def test_without_the_hub_the_default_stops_with_the_cause(pretrained, data, tmp_path, monkeypatch):
    def offline(name):
        raise UserError(f"Cannot download {name}: no route.\nCheck the connection.")

    monkeypatch.setattr(start, "find_weights", offline)
    with pytest.raises(UserError, match=r"no route.\nCheck the connection. --from-scratch needs no download"):
        shuffleformer.train(data, tmp_path / "run", **pretrained)
    assert not (tmp_path / "run").exists()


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


def tuned(images, settings, **facts):
    return apply_recipe(TrainConfig.of(settings), RecipeInput(images, 224, True, trained_size=(9, 9), **facts))


@pytest.mark.parametrize(
    ("images", "settings"), [(5000, {}), (200, {"fit_head": False}), (200, {"keep_start": 0}), (200, {"ema": 0.9})]
)
def test_a_high_rate_comes_only_with_the_start_in_the_average(images, settings):
    averaged, plain = tuned(200, {}), tuned(images, settings)
    assert averaged.keep_start > plain.keep_start == 0
    assert averaged.lr > plain.lr


def test_our_own_weights_have_their_tables_rate_unless_the_user_gives_one():
    assert [tuned(200, given, inherited_lr=0.123).lr for given in ({}, {"lr": 1})] == [0.123, 1]


@pytest.mark.parametrize(
    ("val_images", "settings", "every"), [(99, {}, 130), (100, {}, 44), (99, {"patience": 2}, None)]
)
def test_few_validation_photos_choose_only_between_the_head_and_the_end(val_images, settings, every):
    assert tuned(200, settings, val_images=val_images).eval_every == every
