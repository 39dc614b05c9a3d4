"""Runs and ablations that a release began end as it would have ended them, though their files have moved."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import yaml
from released.comparing import assert_kept, noted
from released.observing import ABLATE, MACHINE_FLAGS, STOPPED, STOPPED_SECOND, answer, history
from safetensors.torch import load_file

import shuffleformer
from shuffleformer.store.settings_file import read_config
from shuffleformer.store.spec import ModelSpec
from shuffleformer.training.data import open_dataset

FINISHED = noted("finished")


def distance(a, b):
    assert a.keys() == b.keys()
    return torch.cat([(a[name] - b[name]).flatten() for name in a]).norm()


def assert_ends_as(run, name, before):
    assert_kept(history(run), FINISHED[name], 1e-3)
    then = load_file(f"expected/{name}.safetensors")
    assert distance(load_file(f"{run}/last/model.safetensors"), then) < 0.005 * distance(before, then)


@pytest.mark.parametrize("name", STOPPED)
def test_a_stopped_run_goes_on(name):
    assert [line["step"] for line in history(name)] == [4]
    before = load_file(f"{name}/last/model.safetensors")
    page = Path(name, "report.html").read_bytes() if Path(name, "report.html").exists() else b""
    best = shuffleformer.train(out=name, resume=True, **STOPPED[name])
    assert_ends_as(name, name, before)
    assert_kept(best, max(FINISHED[name], key=lambda line: line["top1"]), 1e-3)
    assert Path(name, "report.html").read_bytes() != page


@pytest.mark.parametrize("name", STOPPED_SECOND)
def test_a_stopped_run_of_the_second_release_goes_on(name):
    assert history(name)[-1]["step"] == 4
    shuffleformer.train(out=name, resume=True, **STOPPED_SECOND[name])
    assert_kept(history(name), noted("second")["finished"][name], 1e-3)


def test_a_stopped_run_whose_start_is_no_longer_packaged_goes_on():
    name, places = next(iter(STOPPED_SECOND.items()))
    config = Path(name, "config.yaml")
    stored = yaml.safe_load(config.read_text())
    config.write_text(yaml.safe_dump(stored | {"init": None, "model": "shuffleformer_tiny_light.swin_distilled"}))
    shuffleformer.train(out=name, resume=True, **places)
    assert_kept(history(name), noted("second")["finished"][name], 1e-3)


def test_a_stopped_pretraining_from_a_swin_goes_on():
    shuffleformer.pretrain("pretraining/photos", "pretraining/run", donor=Path("pretraining/swin"), resume=True)
    assert_kept(history("pretraining/run"), noted("pretraining"), 1e-3)


def test_a_stopped_segmenter_keeps_the_classes_that_it_stored():
    """Its masks hold 0, 7 and 14, of which a new run makes three classes."""
    stored = noted("second")["segmenter"]
    config = read_config(Path("second/segmenter.yaml"), to_resume=True).replacing(data="second/masks")
    found = open_dataset(config, resumed=ModelSpec(**stored["spec"]))
    assert (len(found.classes), found.fingerprint()) == (15, stored["fingerprint"])
    assert found.class_counts.tolist() == stored["class_counts"]
    assert len(open_dataset(config).classes) == 3


def test_a_runs_config_repeats_it():
    answer("train --config stopped/config.yaml --data data/split --init start --out again")
    assert_ends_as("again", "stopped", load_file("stopped/last/model.safetensors"))


def test_a_finished_run_is_left_as_it_is():
    def files():
        return {path: path.read_bytes() for path in Path("classifier").rglob("*") if path.is_file()}

    before, best = files(), max(history("classifier"), key=lambda line: line["top1"])
    assert_kept(answer(f"train --out classifier --data data/unsplit --resume {MACHINE_FLAGS}"), best)
    assert files().items() >= before.items()


def test_changed_data_is_still_noticed():
    Path("data/split/train/Zebra/0.png").unlink()
    with pytest.raises(shuffleformer.UserError, match="changed"):
        shuffleformer.train(out="stopped", resume=True, **STOPPED["stopped"])


def test_the_runs_that_an_ablation_has_yet_to_begin_share_the_split_of_its_finished_ones():
    shutil.copytree("classifier/best", "ablation/earlier/seed-0/best")
    stored = json.loads(Path("classifier/best/config.json").read_bytes())["shuffleformer"]["held_out"]
    config = read_config(Path("ablation/recipe.yaml"), to_resume=True).replacing(data="data/unsplit")
    assert open_dataset(config.replacing(out="ablation/later/seed-0")).held_out == stored
    assert open_dataset(config.replacing(out="elsewhere")).held_out != stored


@pytest.mark.usefixtures("hurried")
def test_an_ablation_does_only_what_is_left():
    finished = Path("ablation/shuffle/seed-0/last/model.safetensors")
    written_at = finished.stat().st_mtime_ns
    (row,), (then,) = answer(ABLATE), FINISHED["ablation"]
    assert_kept(row, then | {"images_per_second": row["images_per_second"]})
    assert_kept(json.loads(Path("ablation/ablation.json").read_bytes()), [row])
    assert_kept(history("ablation/shuffle/seed-1"), history("expected"), 1e-3)
    assert finished.stat().st_mtime_ns == written_at
