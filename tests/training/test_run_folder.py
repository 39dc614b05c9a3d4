"""A run loses nothing, and notices what has been lost."""

import json
import os
import re
import shutil
import signal
from unittest import mock

import pytest
import torch
from helpers import QUICK, contents
from safetensors.torch import load_file, save_file

import shuffleformer
from shuffleformer import UserError
from shuffleformer.config.settings import TrainConfig
from shuffleformer.datasets.images import ImageFiles
from shuffleformer.experiments.ablation import _final_score
from shuffleformer.training.data import open_dataset
from shuffleformer.training.step.learner import Learner

FOREIGN = {"a": torch.ones(1)}


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


def flip_a_bit(path, position=-5):
    content = bytearray(path.read_bytes())
    content[position] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda run: flip_a_bit(run / "state.safetensors"), "state.safetensors is damaged"),
        (lambda run: save_file(FOREIGN, run / "state.safetensors"), "another program"),
        (
            lambda run: save_file(FOREIGN, run / "state.safetensors", {"run": '{"format_version": 1}'}),
            "another program",
        ),
        (lambda run: flip_a_bit(run / "best/model.safetensors"), "best, is damaged"),
        (lambda run: shutil.rmtree(run / "best"), "best, is gone"),
        (lambda run: os.truncate(run / "metrics.jsonl", 50), "metrics.jsonl is damaged"),
        (lambda run: (run / "metrics.jsonl").write_text('{"loss": 1}'), "metrics.jsonl is damaged"),
    ],
    ids=["state", "foreign state", "empty state", "weights", "best", "cut metrics", "foreign metrics"],
)
def test_resuming_notices_damage(cli, run, damage, message):
    damage(run)
    before = contents(run)
    status, _, log = cli("train", "--out", run, "--resume")
    assert status == 2
    assert message in log
    assert contents(run) == before


def test_a_model_notices_damage_and_one_without_a_checksum_opens(run):
    tensors = {name: tensor.clone() for name, tensor in load_file(run / "best/model.safetensors").items()}
    flip_a_bit(run / "best/model.safetensors")
    with pytest.raises(UserError, match="checksum"):
        shuffleformer.load(run)
    save_file(tensors, run / "best/model.safetensors", {"format": "pt"})
    assert len(shuffleformer.load(run).classes) == 3
    shutil.rmtree(run / "best")
    with pytest.raises(UserError, match="is gone"):
        shuffleformer.load(run)


def test_a_second_run_that_came_in_after_the_first_look_is_kept(data, trained, tmp_path, monkeypatch):
    build, theirs = Learner.__init__, {}

    def overtaken(*arguments):
        theirs.update(contents(shutil.copytree(trained, tmp_path / "run")))
        build(*arguments)

    monkeypatch.setattr(Learner, "__init__", overtaken)
    with pytest.raises(UserError, match="Another run"):
        shuffleformer.train(data, tmp_path / "run", **QUICK)
    assert contents(tmp_path / "run") == theirs


@pytest.mark.skipif(not hasattr(signal, "SIGHUP"), reason="Windows has no SIGHUP")
def test_a_hangup_saves(data, tmp_path, monkeypatch):
    update = Learner.update
    monkeypatch.setattr(Learner, "update", lambda *args: signal.raise_signal(signal.SIGHUP) or update(*args))
    before = signal.signal(signal.SIGHUP, lambda *_: pytest.fail("The run let the signal through."))
    try:
        with pytest.raises(KeyboardInterrupt):
            shuffleformer.train(data, tmp_path / "run", **QUICK | {"batch_size": 4})
    finally:
        signal.signal(signal.SIGHUP, before)
    assert (tmp_path / "run/state.safetensors").exists()


def test_a_damaged_outcome_of_an_ablation_is_named(tmp_path):
    (outcome := tmp_path / "out/shuffle/seed-0/outcome.json").parent.mkdir(parents=True)
    outcome.write_text(json.dumps({"score": 1})[:-3])
    with pytest.raises(UserError, match=r"outcome\.json is damaged"):
        _final_score(TrainConfig.of({"out": outcome.parent}), "shuffle", "top1")


def test_a_run_goes_on_in_the_precision_that_it_began_in(data, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("shuffleformer.hardware.has_native_bf16", lambda _: False)
    shuffleformer.train(data, tmp_path / "run", **QUICK | {"precision": "auto"})
    monkeypatch.setattr("shuffleformer.hardware._fastest_precision", lambda _: "bf16")
    began = re.search(r"cpu in (fp32|int16)", capsys.readouterr().err)[0]
    shuffleformer.train(out=tmp_path / "run", resume=True)
    assert began in capsys.readouterr().err


def test_the_datas_fingerprint_is_the_same_on_windows(data, monkeypatch):
    dataset, name = open_dataset(TrainConfig.of({"data": data})), ImageFiles.name
    here = dataset.fingerprint()
    with monkeypatch.context() as windows:
        windows.setattr(ImageFiles, "name", lambda *arguments: name(*arguments).replace("/", "\\"))
        windows.setattr("shuffleformer.datasets.dataset.os", mock.Mock(sep="\\"))
        assert dataset.fingerprint() == here
