import multiprocessing
import os
import shutil
import signal
import time

import pytest
import torch
import yaml
from filelock import FileLock
from helpers import COLOURS, QUICK, contents, history, same_tensors, weights, write_splits
from PIL import Image
from safetensors.torch import load_file
from torch._dynamo.testing import CompileCounterWithBackend

import shuffleformer
from shuffleformer import UserError
from shuffleformer.tasks.classification.training import ClassifierTraining
from shuffleformer.training.step.learner import Learner

# Everything that has state or draws random numbers is on.
BUSY = QUICK | {"epochs": 3, "batch_size": 5, "norm": "batch", "ema": 0.9, "mixup": 0.4, "erase": 0.5, "drop_path": 0.2}
BUSY |= {"rand_augment": "rand-m9", "muon_refresh": 3}


def before_update(monkeypatch, action):
    update = Learner.update

    def spied(self, images, targets, step):
        action(self, step.number)
        return update(self, images, targets, step)

    monkeypatch.setattr(Learner, "update", spied)


def test_a_run_learns_and_leaves_a_complete_folder(trained):
    assert {"config.yaml", "metrics.jsonl", "state.safetensors", "best", "last"} <= set(os.listdir(trained))
    lines = history(trained)
    assert [line["epoch"] for line in lines] == list(range(1, 13))
    assert lines[-1]["train_loss"] < lines[0]["train_loss"]
    assert (
        shuffleformer.evaluate(trained, trained.parent / "data")["top1"] == max(line["top1"] for line in lines) == 100
    )


@pytest.mark.parametrize(
    "settings",
    [{"batch_size": size, "recipe": "imagenet"} for size in (1, 3, 7, 64)]
    + [{"precision": p} for p in ("bf16", "fp16")],
    ids=str,
)
def test_two_classes_train_in_any_batch_and_precision(tmp_path, settings):
    data = write_splits(tmp_path / "data", 4, 1, {name: COLOURS[name] for name in ("red", "blue")})
    best = shuffleformer.train(
        data, tmp_path / "run", **QUICK | {"steps": 24, "epochs": None, "eval_every": 24, "lr": 3e-3} | settings
    )
    # A new model says about a half to both classes, and mixup keeps the training loss from showing more.
    for name in ("red", "blue"):
        top = shuffleformer.load(tmp_path / "run")(data / "val" / name / "0.png")["top"][0]
        assert (top["label"], top["score"] > 0.65) == (name, True)
    assert "top5" not in best


def test_flags_override_the_file_which_overrides_the_recipe(data, tmp_path):
    (tmp_path / "c.yaml").write_text("recipe: imagenet\nlr: 1e-2\nmixup: 0.1\nsteps: 500")
    shuffleformer.train(data, tmp_path / "run", config=tmp_path / "c.yaml", **QUICK, lr=0.02)
    stored = yaml.safe_load((tmp_path / "run" / "config.yaml").read_text())
    assert [stored[key] for key in ("lr", "mixup", "cutmix", "epochs", "steps")] == [0.02, 0.1, 1.0, 1, None]


def test_a_runs_config_repeats_it(data, tmp_path):
    shuffleformer.train(data, tmp_path / "a", **QUICK, seed=3)
    shuffleformer.train(out=tmp_path / "b", config=tmp_path / "a" / "config.yaml")
    assert same_tensors(weights(tmp_path / "a" / "last"), weights(tmp_path / "b" / "last"))


def test_accumulation_gives_the_whole_batchs_gradient(data, tmp_path):
    settings = QUICK | {"batch_size": 24, "drop_path": 0, "optimizer": "adamw", "class_weights": "red=5", "mixup": 1}
    moments = []
    for parts in (1, 5):
        shuffleformer.train(data, tmp_path / str(parts), **settings, accumulate=parts)
        moments.append(
            {k: v for k, v in load_file(tmp_path / str(parts) / "state.safetensors").items() if "exp_avg" in k}
        )
    torch.testing.assert_close(*moments, rtol=1e-3, atol=1e-7)


def test_the_heavier_class_wins_where_images_cannot_be_told_apart(tmp_path):
    for name in ("train/a", "train/b", "val/a", "val/b"):
        (tmp_path / name).mkdir(parents=True)
        Image.new("RGB", (32, 32)).save(tmp_path / name / "black.png")
    shuffleformer.train(tmp_path, tmp_path / "run", **QUICK | {"epochs": 30}, class_weights="b=3", smoothing=0, lr=5e-3)
    best = shuffleformer.load(tmp_path / "run" / "last")(tmp_path / "val/a/black.png")["top"][0]
    assert (best["label"], best["score"]) == ("b", pytest.approx(3 / 4, abs=0.05))


def test_ema_is_what_gets_saved(data, tmp_path):
    shuffleformer.train(data, tmp_path / "run", **QUICK | {"epochs": 2}, ema=0.9)
    state, saved = (
        load_file(tmp_path / "run" / "state.safetensors"),
        weights(tmp_path / "run" / "last")["head.fc.weight"],
    )
    assert torch.equal(saved, state["average.network.head.fc.weight"])
    assert not torch.equal(saved, state["trained.network.head.fc.weight"])


def test_an_earlier_run_is_left_alone(trained, data):
    before = contents(trained)
    with pytest.raises(UserError, match="--resume"):
        shuffleformer.train(data, trained, **QUICK)
    with pytest.raises(UserError, match=r"--lr was 0\.005, now 0\.1"):
        shuffleformer.train(data, trained, resume=True, lr=0.1)
    assert shuffleformer.train(data, trained, resume=True)["top1"] == 100
    with FileLock(trained / ".lock"), pytest.raises(UserError, match="Another process"):
        shuffleformer.train(data, trained, resume=True)
    (data / "train" / "red" / "0.png").unlink()
    with pytest.raises(UserError, match=r"data in .* has changed"):
        shuffleformer.train(data, trained, resume=True)
    assert contents(trained) == before


@pytest.mark.parametrize(("stop_at", "workers"), [(1, 0), (4, 2), (7, 0)])
def test_a_stopped_run_resumes_bit_for_bit(data, tmp_path, monkeypatch, stop_at, workers):
    shuffleformer.train(data, tmp_path / "whole", **BUSY)
    with monkeypatch.context() as patch:
        before_update(patch, lambda _, step: step == stop_at and signal.raise_signal(signal.SIGTERM))
        with pytest.raises(KeyboardInterrupt):
            shuffleformer.train(data, tmp_path / "run", **BUSY)
    steps = []
    before_update(monkeypatch, lambda _, step: steps.append(step))
    settings_before = (tmp_path / "run/config.yaml").read_text()
    shuffleformer.train(shutil.move(data, tmp_path / "moved"), tmp_path / "run", resume=True, workers=workers)
    # The new place is remembered, and this sitting's workers are not.
    assert (tmp_path / "run/config.yaml").read_text() == settings_before.replace(str(data), str(tmp_path / "moved"))
    assert steps == list(range(stop_at + 1, 15))
    assert history(tmp_path / "run") == history(tmp_path / "whole")
    assert all(same_tensors(weights(tmp_path / "run" / m), weights(tmp_path / "whole" / m)) for m in ("best", "last"))


def test_the_same_command_resumes_when_the_data_clipped_its_batch(data, tmp_path):
    first, again = (shuffleformer.train(data, tmp_path / "run", **QUICK, batch_size=500, resume=True) for _ in range(2))
    assert first == again


def test_a_compiled_step_follows_the_plain_one(data, tmp_path, monkeypatch, capsys):
    # Dynamo and autograd's tracing, which meet our code; Inductor's code generation takes a minute.
    compile, counter = torch.compile, CompileCounterWithBackend("aot_eager")
    monkeypatch.setattr(torch, "compile", lambda step, **_: compile(step, backend=counter, fullgraph=True))
    for compiled in (False, True):
        shuffleformer.train(data, tmp_path / str(compiled), **QUICK, drop_path=0, compile=compiled)
    losses = [history(tmp_path / str(compiled))[0]["train_loss"] for compiled in (False, True)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)
    assert counter.frame_count == 1
    assert "without torch.compile" not in capsys.readouterr().err


def test_a_failure_at_any_write_resumes_bit_for_bit(data, tmp_path, monkeypatch):
    settings, writes = BUSY | {"epochs": 2}, []
    monkeypatch.setattr(os, "fsync", writes.append)
    shuffleformer.train(data, tmp_path / "whole", **settings)
    for failing in range(len(writes)):
        run, count = tmp_path / str(failing), iter(range(100))
        monkeypatch.setattr(os, "fsync", lambda _, count=count, failing=failing: 1 / (next(count) - failing))
        with pytest.raises(ZeroDivisionError):
            shuffleformer.train(data, run, **settings)
        shuffleformer.train(data, run, **settings, resume=True)
        assert history(run) == history(tmp_path / "whole")
        assert all(same_tensors(weights(run / name), weights(tmp_path / "whole" / name)) for name in ("best", "last"))


def poison(monkeypatch, steps):
    """Makes the images of these steps NaN."""
    now, prepare = [], ClassifierTraining.prepare
    before_update(monkeypatch, lambda _, step: now.append(step))

    def poisoned(self, images, targets):
        images, targets = prepare(self, images, targets)
        return images * (torch.nan if now[-1] in steps else 1), targets

    monkeypatch.setattr(ClassifierTraining, "prepare", poisoned)


def test_a_non_finite_step_is_skipped(data, tmp_path, monkeypatch):
    poison(monkeypatch, {2})
    shuffleformer.train(data, tmp_path / "run", **BUSY)
    assert history(tmp_path / "run")[-1]["skipped_steps"] == 1
    assert all(tensor.isfinite().all() for tensor in load_file(tmp_path / "run" / "state.safetensors").values())


def test_repeated_non_finite_steps_stop_the_run(data, tmp_path, monkeypatch):
    poison(monkeypatch, range(5, 99))
    with pytest.raises(UserError, match="diverged by step 15"):
        shuffleformer.train(data, tmp_path / "run", **BUSY | {"epochs": 9})
    assert all(tensor.isfinite().all() for tensor in load_file(tmp_path / "run" / "state.safetensors").values())
    assert shuffleformer.evaluate(tmp_path / "run", data)["samples"] == 9


def test_a_run_that_saved_nothing_frees_its_folder(data, tmp_path):
    with pytest.raises(UserError, match="BatchNorm"):
        shuffleformer.train(data, tmp_path / "run", **QUICK, norm="batch", batch_size=1)
    assert shuffleformer.train(data, tmp_path / "run", **QUICK, norm="batch")["samples"] == 9


@pytest.mark.parametrize(("names", "kept"), [(["x", "y"], False), (["a", "b", "c"], False), (COLOURS, True)])
def test_init_resets_only_the_head_and_only_for_other_classes(trained, tmp_path, capsys, names, kept):
    data = write_splits(tmp_path / "data", colours=dict.fromkeys(names, (9, 9, 9)))
    shuffleformer.train(data, tmp_path / "run", init=trained, steps=1, lr=1e-12, warmup_lr=0, fit_head=False)
    log = capsys.readouterr().err
    assert "finetune" in log
    assert ("head is reset" in log) != kept
    old, new = weights(trained / "best"), weights(tmp_path / "run" / "last")
    changed = {name for name in old if old[name].shape != new[name].shape or not torch.allclose(old[name], new[name])}
    assert changed == (set() if kept else {"head.fc.weight", "head.fc.bias"})


def test_init_refits_a_fixed_size_model_to_another_size(data, tmp_path):
    shuffleformer.train(data, tmp_path / "a", **QUICK | {"model": "test_vit"})
    shuffleformer.train(data, tmp_path / "b", init=tmp_path / "a", image_size=64, steps=1)
    assert [weights(tmp_path / run / "best")["pos_embed"].shape[1] for run in "ab"] == [1 + 2 * 2, 1 + 4 * 4]


def test_a_peer_without_drop_path_trains_under_the_default_recipe(data, tmp_path):
    assert shuffleformer.train(data, tmp_path / "run", **QUICK | {"model": "dla46x_c"})["samples"] == 9


@pytest.mark.parametrize("name", ["config.yaml", "config.json"])
def test_a_users_own_files_in_out_are_not_taken_for_a_run(data, tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(UserError, match="Choose another"):
        shuffleformer.train(data, tmp_path, **QUICK, resume=True)


def test_sigterm_to_every_process_still_saves(data, tmp_path, monkeypatch):
    def preempt(_, step):
        for process in [*multiprocessing.active_children(), multiprocessing.current_process()] * (step == 2):
            os.kill(process.pid, signal.SIGTERM)
            time.sleep(0.2)

    before_update(monkeypatch, preempt)
    with pytest.raises(KeyboardInterrupt):
        shuffleformer.train(data, tmp_path / "run", **BUSY | {"workers": 2})
    assert (tmp_path / "run/state.safetensors").exists()


def test_a_named_split_is_scored_or_missed_but_never_replaced(trained, data):
    shutil.rmtree(data / "train")
    with pytest.raises(UserError, match="no labels for a 'test' split"):
        shuffleformer.evaluate(trained, data / "val", split="test")
    (data / "val").rename(data / "night")
    assert shuffleformer.evaluate(trained, data, split="night")["samples"] == 9
