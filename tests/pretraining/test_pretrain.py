import json
import shutil
import signal
from pathlib import Path
from unittest import mock

import pytest
import timm
import torch
from donors import SHORT, write_donor, write_photos
from helpers import history, same_tensors, weights

import shuffleformer
from shuffleformer import UserError
from shuffleformer.config.files import read_values
from shuffleformer.config.pretraining import PretrainConfig
from shuffleformer.models import variants
from shuffleformer.models.backbone import ShuffleFormer
from shuffleformer.pretraining import block_fit, fit
from shuffleformer.report import plots
from shuffleformer.training.step.learner import Learner


@pytest.fixture(scope="module", autouse=True)
def _few_mixer_steps_and_no_plots():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(block_fit, "MIXER_STEPS", 4)
        patch.setattr(plots, "curves", lambda *_: None)
        yield


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pretraining")
    write_donor(folder / "donor"), write_photos(folder / "some", 30), write_photos(folder / "more/deep", 20, seed=1)
    pretrain(folder, folder / "run")
    return folder


def pretrain(place, out, **settings):
    settings = SHORT | {"data": [place / "some", place / "more"], "donor": place / "donor"} | settings
    return shuffleformer.pretrain(out=out, **settings)


def test_it_leaves_ordinary_models_with_the_donors_classes(place):
    assert {path.name for path in (place / "run").iterdir() if path.is_dir()} >= {"fitted", "best", "last"}
    assert "similarity to the teacher" in (place / "run/report.html").read_text()
    assert not (place / "run/.streams").exists()
    model = timm.create_model(f"local-dir:{place}/run/best", pretrained=True)
    assert [len(stage.blocks) for stage in model.stages] == [1, 1, 2, 1]
    gains = model.head.fc.weight / weights(place / "donor")["head.fc.weight"]
    torch.testing.assert_close(gains, gains.mean().abs().expand_as(gains))
    assert shuffleformer.load(place / "run")(place / "some/0.png")["top"][0]["label"] in "abcde"
    assert history(place / "run")[-1]["samples"] == 5


def test_distilling_gains_on_held_out_photos(place, tmp_path):
    pretrain(place, tmp_path, init=place / "run/fitted", steps=16, eval_every=8, lr=0.05)
    assert history(tmp_path)[-1]["similarity"] > history(place / "run")[0]["similarity"]
    assert history(tmp_path)[-1]["train_loss"] < 0.9 * history(tmp_path)[0]["train_loss"]


def test_a_step_is_a_share_of_each_tensors_size(place, tmp_path):
    pretrain(place, tmp_path, init=place / "run/fitted", steps=1, lr=0.01)
    before, after = weights(place / "run/fitted"), weights(tmp_path / "last")
    assert torch.equal(after["stages.0.embed.weight"], before["stages.0.embed.weight"])
    for name in ("stages.1.embed.weight", "stages.2.blocks.0.mlp.fc1.weight"):
        assert (after[name] - before[name]).norm() / before[name].norm() == pytest.approx(0.2 * 0.01, rel=0.01)


def test_a_constant_rate_stays(place, tmp_path):
    pretrain(place, tmp_path, init=place / "run/fitted", schedule="constant", lr=0.02)
    assert [line["lr"] for line in history(tmp_path)] == [0.02, 0.02]


@pytest.mark.parametrize("setting", [{"mixup": 0.5}, {"rand_augment": "rand-m7"}], ids=min)
def test_augmentation_changes_the_distillation_but_not_the_fit(place, tmp_path, setting):
    pretrain(place, tmp_path, **setting)
    assert same_tensors(weights(tmp_path / "fitted"), weights(place / "run/fitted"))
    assert not same_tensors(weights(tmp_path / "last"), weights(place / "run/last"))


def test_parts_of_a_batch_draw_their_scales_and_the_score_has_the_whole_size(place, tmp_path, monkeypatch):
    seen, features = {True: set(), False: set()}, ShuffleFormer.forward_features

    def watching(self, images):
        seen[torch.is_grad_enabled()].add(images.shape[2:])
        return features(self, images)

    monkeypatch.setattr(ShuffleFormer, "forward_features", watching)
    pretrain(place, tmp_path, init=place / "run/fitted", image_size=(64, 96), scales=(0.5, 0.75), accumulate=4)
    assert seen == {True: {(32, 48), (48, 72)}, False: {(64, 96)}}


def test_a_stopped_run_resumes_exactly_and_without_a_second_fit(place, tmp_path, monkeypatch):
    update = Learner.update

    def stopping(self, images, targets, step):
        if step.number == 2:
            signal.raise_signal(signal.SIGTERM)
        return update(self, images, targets, step)

    with monkeypatch.context() as patch:
        patch.setattr(Learner, "update", stopping)
        with pytest.raises(KeyboardInterrupt):
            pretrain(place, tmp_path / "run")
    monkeypatch.setattr(fit, "BlockFit", None)
    moved = [shutil.copytree(place / name, tmp_path / name) for name in ("some", "more")]
    shuffleformer.pretrain(moved, tmp_path / "run", resume=True)
    assert same_tensors(weights(tmp_path / "run/last"), weights(place / "run/last"))
    assert history(tmp_path / "run") == history(place / "run")


def test_a_fit_that_is_interrupted_leaves_the_folder_free(place, tmp_path, monkeypatch):
    monkeypatch.setattr(fit._Fit, "_fit_embedding", mock.Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        pretrain(place, tmp_path)
    assert {path.name for path in tmp_path.iterdir()} <= {".lock"}


def test_a_deeper_size_learns_from_a_teacher_too(place, tmp_path, trained, monkeypatch):
    monkeypatch.setitem(variants.SIZES, "shuffleformer_tiny", {"depths": (1, 2, 3, 1), "dims": (8, 16, 32, 64)})
    for name, teacher in {"with": trained, "without": None}.items():
        pretrain(place, tmp_path / name, init=place / "run", model="shuffleformer_tiny", teacher=teacher, steps=2)
    taught, untaught = (weights(tmp_path / name / "last") for name in ("with", "without"))
    assert taught["stages.1.blocks.1.mlp.fc2.weight"].any()
    assert taught.keys() == untaught.keys()
    assert not same_tensors(taught, untaught)


def test_the_command_takes_a_file_and_flags(place, tmp_path, cli):
    (tmp_path / "recipe.yaml").write_text(json.dumps(SHORT | {"init": str(place / "run")}))
    flags = ["--data", place / "some", place / "more", "--donor", place / "donor", "--config", tmp_path / "recipe.yaml"]
    status, printed, _ = cli("pretrain", *flags, "--out", tmp_path / "run", "--steps", 3, "--json")
    assert status == 0
    assert json.loads(printed) in history(tmp_path / "run")
    assert history(tmp_path / "run")[-1]["step"] == 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data": None}, "Give --data"),
        ({"data": "absent"}, "does not exist"),
        ({"step": 3}, "no setting 'step'. Did you mean 'steps'"),
        ({"fit_views": 0}, "--fit-views cannot be 0"),
        ({"rand_augment": "strong"}, "--rand-augment 'strong' is not a policy"),
        ({"model": "shuffleformer_minute"}, r"cannot inherit from a donor of widths \(8, 16, 32, 64\)"),
    ],
)
def test_bad_settings_are_named(place, tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        pretrain(place, tmp_path, **settings)


def test_other_models_and_runs_are_refused(place, tmp_path, trained):
    with pytest.raises(UserError, match="must be a ConvNeXt"):
        pretrain(place, tmp_path, donor=trained)
    with pytest.raises(UserError, match="does not have the shape"):
        pretrain(place, tmp_path, init=trained)
    with pytest.raises(UserError, match="not those of a pretrain run"):
        pretrain(place, trained, resume=True)


def test_a_run_goes_on_only_as_it_began(place, tmp_path):
    run = place / "run"
    with pytest.raises(UserError, match="Add --resume"):
        pretrain(place, run)
    with pytest.raises(UserError, match="--steps was 4, now 5"):
        pretrain(place, run, resume=True, steps=5)
    with pytest.raises(UserError, match="--data holds has changed"):
        pretrain(place, run, resume=True, data=place / "some")
    with pytest.raises(UserError, match="--donor holds has changed"):
        pretrain(place, run, resume=True, donor=write_donor(tmp_path / "other", seed=1))


def test_photos_that_cannot_be_read_are_named(place, tmp_path):
    for path in write_photos(tmp_path / "photos", 4).iterdir():
        path.write_bytes(b"")
    with pytest.raises(UserError, match="None of the photos can be read"):
        pretrain(place, tmp_path / "run", data=tmp_path / "photos")


def test_the_recipes_are_valid():
    recipes = list(Path(__file__).parents[2].glob("recipes/*.yaml"))
    assert recipes
    assert all(PretrainConfig.of(read_values(recipe)[0]).given() for recipe in recipes)
