"""Fine-tuning that goes on learning from the donor. A small random one and its heir stand for the packaged weights."""

import shutil
import signal
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
import yaml
from donors import SHORT, write_donor, write_photos
from helpers import history, same_tensors, weights, write_scenes, write_splits
from PIL import Image

import shuffleformer
from shuffleformer import UserError
from shuffleformer.config.weights import Weights
from shuffleformer.pretraining import block_fit
from shuffleformer.teachers.donors.factory import open_donor
from shuffleformer.training import plan, start
from shuffleformer.training.step.learner import Learner

QUICK = {"device": "cpu", "precision": "fp32", "workers": 0, "image_size": 32, "steps": 4}


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    folder = tmp_path_factory.mktemp("heir")
    write_splits(folder / "data"), write_photos(folder / "photos", 30)
    packaged = Weights(SimpleNamespace(reference=str(write_donor(folder / "donor"))), "", 1e-3)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(block_fit, "MIXER_STEPS", 2)
        shuffleformer.pretrain(folder / "photos", folder / "heir", **SHORT | {"steps": 1}, donor=folder / "donor")
        patch.setattr(start, "PRETRAINED", str(folder / "heir"))
        patch.setattr(plan, "weights_named", {str(folder / "heir"): packaged, "shuffleformer_tiny_light": packaged}.get)
        yield folder


def settings_of(run):
    return yaml.safe_load((run / "config.yaml").read_text())


def likeness(place, run):
    """Of the model's features to the donor's, on the validation photos."""
    photos, donor = sorted(place.glob("data/val/*/*")), place / "donor"
    ours = torch.from_numpy(shuffleformer.embed(run / "last", photos)["embeddings"])
    view = shuffleformer.load(run)._inference.spec.preprocessing
    images = torch.stack([torch.from_numpy(view.resize_and_crop(Image.open(photo))) for photo in photos]) / 255
    images = ((images - torch.tensor(view.mean)) / torch.tensor(view.std)).movedim(-1, 1)
    theirs = open_donor(str(donor), (32, 32))(images, False)[0].mean((2, 3))
    return F.cosine_similarity(ours - theirs.mean(0), theirs - theirs.mean(0)).mean()


def test_a_classifier_learns_the_donors_features_unasked_and_then_needs_no_donor(place, tmp_path, capsys):
    for name, distil in {"with": None, "without": False}.items():
        shuffleformer.train(place / "data", tmp_path / name, **QUICK | {"steps": 16}, distil=distil)
    assert (
        capsys.readouterr().err.count(
            "donor, the source of the weights, at 32×32 px: distilling its features and logits"
        )
        == 1
    )
    assert 1 - likeness(place, tmp_path / "with") < 0.5 * (1 - likeness(place, tmp_path / "without"))
    start, taught = weights(place / "heir/best"), weights(tmp_path / "with/last")
    assert taught.keys() == start.keys()
    unchanged = {
        name.split(".")[1] for name in start if name.startswith("stages") and torch.equal(start[name], taught[name])
    }
    assert unchanged == {"0", "1"}


def test_a_step_is_in_proportion_to_each_tensors_size(place, tmp_path):
    shuffleformer.train(place / "data", tmp_path, **QUICK | {"steps": 1}, warmup_epochs=0, lr=1e-3, weight_decay=0)
    before, after = weights(place / "heir/best"), weights(tmp_path / "last")
    for name in ("stages.2.embed.weight", "stages.3.blocks.0.mlp.fc1.weight"):
        size = before[name].square().mean().sqrt().item()
        assert (after[name] - before[name]).abs().max().item() == pytest.approx(
            1e-3 * size / 0.05, rel=0.01
        )  # Adam's first


def test_a_stopped_run_resumes_exactly(place, tmp_path, monkeypatch):
    update = Learner.update

    def stopping(self, images, targets, step):
        if step.number == 1:
            signal.raise_signal(signal.SIGTERM)
        return update(self, images, targets, step)

    shuffleformer.train(place / "data", tmp_path / "whole", **QUICK)
    with monkeypatch.context() as patch:
        patch.setattr(Learner, "update", stopping)
        with pytest.raises(KeyboardInterrupt):
            shuffleformer.train(place / "data", tmp_path / "run", **QUICK)
    shuffleformer.train(out=tmp_path / "run", resume=True)
    assert same_tensors(weights(tmp_path / "run/last"), weights(tmp_path / "whole/last"))
    assert history(tmp_path / "run") == history(tmp_path / "whole")


def test_unlabelled_photos_need_no_teacher_to_be_named(place, tmp_path, capsys):
    shuffleformer.train(place / "data", tmp_path / "run", **QUICK, unlabelled=place / "photos")
    assert "30 unlabelled" in capsys.readouterr().err
    best = shuffleformer.train(out=tmp_path / "backbone", **QUICK, unlabelled=place / "photos")
    assert best["similarity"] > 0


def test_a_segmenter_learns_from_it_only_on_request(place, tmp_path):
    scenes = write_scenes(tmp_path / "data")
    for name, distil in {"unasked": None, "asked": True}.items():
        shuffleformer.train(scenes, tmp_path / name, **QUICK | {"steps": 2}, distil=distil)
    assert [settings_of(tmp_path / name)["teacher"] for name in ("unasked", "asked")] == [None, str(place / "donor")]
    assert history(tmp_path / "asked")[-1]["train_loss"] > history(tmp_path / "unasked")[-1]["train_loss"]


def test_freeze_and_another_teacher_leave_the_donor_out(place, tmp_path, trained):
    for name, settings in {"frozen": {"freeze": True}, "taught": {"teacher": trained}}.items():
        shuffleformer.train(place / "data", tmp_path / name, **QUICK, **settings)
        assert not settings_of(tmp_path / name)["distil"]


def test_a_start_without_a_donor_or_with_another_is_refused(place, tmp_path):
    own = shutil.copytree(place / "heir/best", tmp_path / "own")
    with pytest.raises(UserError, match="--distil needs the pretrained weights"):
        shuffleformer.train(place / "data", tmp_path / "run", **QUICK, init=own, distil=True)
    other = write_donor(tmp_path / "other", dims=[8, 16, 32, 32])
    with pytest.raises(UserError, match="has 32 features where the model has 64"):
        shuffleformer.train(place / "data", tmp_path / "run", **QUICK, init=own, distil=True, teacher=other)
