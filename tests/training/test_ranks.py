"""Real gloo processes under torchrun. Starting them is slow, so each launch runs many cases."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from cases import CASES
from donors import SHORT, write_donor
from helpers import QUICK, history, weights, write_scenes, write_splits
from PIL import Image

import shuffleformer

PLAIN = QUICK | {
    "epochs": 3,
    "batch_size": 6,
    "flip": False,
    "crop": False,
    "drop_path": 0,
    "optimizer": "adamw",
    "lr": 1e-3,
}
WORKER = Path(__file__).with_name("rank_worker.py")


def torchrun(ranks, *arguments):
    loopback = ["--nnodes=1", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        *loopback,
        f"--nproc-per-node={ranks}",
        *map(str, arguments),
    ]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def run_cases(ranks, folder, cases):
    """What each case gave, which must be the same on every rank."""
    (folder / "cases.json").write_text(json.dumps(cases, default=str))
    done = torchrun(ranks, WORKER, folder)
    assert done.returncode == 0, done.stderr
    first, *others = (json.loads((folder / f"rank-{rank}.json").read_text()) for rank in range(ranks))
    assert all(other == first for other in others)
    return first | {"log": done.stderr}


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    write_splits(folder / "data", val=90)  # two evaluation batches, so a third rank gets none
    write_scenes(folder / "scenes")
    write_donor(folder / "donor")
    CASES["hub_parquet"](folder / "shards")
    for path in sorted(write_splits(folder / "damaged", 2).glob("train/*/*"))[1:5]:
        path.write_bytes(b"")
    (folder / "damaged/val/red/0.png").write_bytes(b"")
    Image.new("RGB", (32, 32)).save(folder / "data/val/red/black.png")
    shuffleformer.train(folder / "data", folder / "alone", **PLAIN)
    return folder


def evaluations(place):
    call = {"call": "evaluate", "device": "cpu"}
    return {
        "classes": call | {"model": place / "alone", "data": place / "data", "precision": "auto"},
        "masks": call | {"model": place / "segment", "data": place / "scenes", "precision": QUICK["precision"]},
    }


def pretraining(place):
    return SHORT | {"data": place / "data/train", "donor": place / "donor", "steps": 2}


def distilling(place):
    start = {"init": place / "pretrained", "teacher": place / "donor", "distil": True}
    return start | {
        "data": place / "data",
        "steps": 2,
        "batch_size": 8,
        "device": "cpu",
        "precision": "fp32",
        "workers": 0,
    }


@pytest.fixture(scope="module")
def two(place):
    def training(name, data="data", **settings):
        return {name: {"call": "train", "data": place / data, "out": place / name} | PLAIN | settings}

    cases = training("two", accumulate=2) | training("stopped", stop_at=4) | training("poisoned", poison_at=2)
    cases |= training("segment", "scenes", batch_size=4, ema=0.5) | training("odd", batch_size=7)
    cases |= training("skipping", "damaged", batch_size=2) | training("taught", teacher=place / "alone")
    cases |= training("tagged", "shards", task="multilabel")
    cases |= {"refusal": {"call": "evaluate", "model": place / "alone", "data": place / "damaged"}}
    cases["pretrained"] = {"call": "pretrain", "out": place / "pretrained"} | pretraining(place)
    cases["heir"] = {"call": "train", "out": place / "heir"} | distilling(place)
    return run_cases(2, place, cases | evaluations(place))


@pytest.fixture(scope="module")
def three(place, two):
    cases = {"resumed": {"call": "train", "out": shutil.copytree(place / "stopped", place / "resumed"), "resume": True}}
    uneven = {name: value for name, value in PLAIN.items() if name != "batch_size"}
    cases["uneven"] = {"call": "train", "data": place / "data", "out": place / "uneven"} | uneven
    return run_cases(3, place, cases | evaluations(place))


def assert_follows(run, reference):
    losses = [[line["train_loss"] for line in history(folder) if line["step"]] for folder in (run, reference)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)
    torch.testing.assert_close(weights(run / "last"), weights(reference / "last"), atol=1e-3, rtol=0)


def test_two_ranks_follow_one(place, two):
    assert_follows(place / "two", place / "alone")


def test_two_ranks_follow_one_on_shards_with_several_labels(place, two):
    shuffleformer.train(place / "shards", place / "tagged alone", **PLAIN, task="multilabel")
    assert_follows(place / "tagged", place / "tagged alone")


def test_two_ranks_pretrain_as_one_does(place, two):
    shuffleformer.pretrain(out=place / "distilled", init=place / "pretrained/fitted", **pretraining(place))
    assert_follows(place / "pretrained", place / "distilled")
    assert two["log"].count("Fitting on ") == 1


def test_two_ranks_learn_from_the_donor_as_one_does(place, two):
    shuffleformer.train(out=place / "heir alone", **distilling(place))
    assert_follows(place / "heir", place / "heir alone")


def test_only_the_first_rank_prints(two):
    assert two["log"].count("Teacher ") == 2  # one for each run that has a teacher


def test_any_number_of_ranks_gives_the_same_counts(place, two, three):
    for name, case in evaluations(place).items():
        case.pop("call")
        assert two[name] == three[name] == shuffleformer.evaluate(**case)
    assert (two["classes"]["samples"], two["masks"]["samples"]) == (271, 2)
    assert two["masks"].items() <= two["segment"].items()


def test_a_signal_to_one_rank_stops_all_and_the_run_resumes_on_more(place, two, three):
    assert two["stopped"] == "Stopped"
    assert "Resuming after step 5" in three["log"]
    assert_follows(place / "resumed", place / "alone")


def test_a_recipes_batch_is_shared_unevenly_with_the_same_result(place, three):
    settings = {name: value for name, value in PLAIN.items() if name != "batch_size"}
    shuffleformer.train(place / "data", place / "even", **settings)
    assert_follows(place / "uneven", place / "even")


def test_a_users_batch_that_cannot_be_shared_is_refused(place, two):
    assert "Use 6 or 8" in two["odd"]
    assert not (place / "odd").exists()


def test_a_non_finite_loss_on_one_rank_is_skipped_on_all(place, two):
    assert history(place / "poisoned")[-1]["skipped_steps"] == 1
    assert all(tensor.isfinite().all() for tensor in weights(place / "poisoned/last").values())


def test_a_rank_with_nothing_readable_holds_no_one_up(place, two):
    assert history(place / "skipping")[-1]["skipped_images"] == 5
    assert "0.png" in two["refusal"]


def test_the_command_prints_one_json_value(place, tmp_path):
    flags = ["--data", place / "data", "--out", tmp_path, "--model", "test_resnet", "--steps", 1, "--json"]
    done = torchrun(2, "-m", "shuffleformer", "train", *flags, "--device", "cpu")
    assert json.loads(done.stdout) == history(tmp_path)[0]
