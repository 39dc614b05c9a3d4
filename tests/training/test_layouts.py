"""What the data decided reaches the model, and comes back from it."""

import json

import numpy as np
import pytest
from cases import CASES, photo
from helpers import QUICK, same_tensors, weights
from torch.optim.optimizer import register_optimizer_step_post_hook

import shuffleformer

BRIEF = QUICK | {"optimizer": "adamw", "batch_size": 4}


def stored(run):
    return json.loads((run / "best/config.json").read_text())["shuffleformer"]


def test_a_run_on_shards_resumes_exactly_and_shows_its_examples_first(tmp_path):
    CASES["hub_parquet"](data := tmp_path / "data")
    settings, pages = BRIEF | {"eval_every": 1}, []
    shuffleformer.train(data, tmp_path / "whole", **settings | {"workers": 2})

    def fail_at_the_second_step(*_):
        pages.append((tmp_path / "parts/examples.html").read_text())
        if len(pages) == 2:
            raise ZeroDivisionError

    with register_optimizer_step_post_hook(fail_at_the_second_step), pytest.raises(ZeroDivisionError):
        shuffleformer.train(data, tmp_path / "parts", **settings)
    shuffleformer.train(data.rename(tmp_path / "moved"), tmp_path / "parts", resume=True)
    assert same_tensors(weights(tmp_path / "whole/last"), weights(tmp_path / "parts/last"))
    assert (pages[0].count("<bdi>box</bdi>"), pages[0].count("<bdi>disc</bdi>")) == (6, 6)


def test_bands_and_levels_travel_with_the_model(tmp_path, cli):
    CASES["tiff_thirteen_bands"](data := tmp_path / "data")
    flags = (part for name, value in BRIEF.items() for part in (f"--{name.replace('_', '-')}", value))
    assert cli("train", "--data", data, "--out", tmp_path / "run", "--bands", "4,2,12", *flags)[0] == 0
    ours = stored(tmp_path / "run")
    assert ours["pixels"] == {"bands": [4, 2, 12], "levels": [0, 16383], "may_be_deep": False}
    predictor, bands = shuffleformer.load(tmp_path / "run"), np.tile(photo(12), 5)[..., :13].astype(np.uint16) * 40
    assert predictor(data / "val/box/12.tif")["top"] == predictor(bands)["top"]
    assert shuffleformer.evaluate(tmp_path / "run", data)["samples"] == 4


def test_the_values_of_classes_travel_with_the_model(tmp_path):
    CASES["masks_grey_levels"](data := tmp_path / "data")
    best = shuffleformer.train(data, tmp_path / "run", **BRIEF | {"epochs": None, "steps": 1}, loss="focal+dice")
    assert (stored(tmp_path / "run")["masks"]["values"], list(best["per_class"])) == (
        [0, 128, 255],
        ["0", "128", "255"],
    )
    assert shuffleformer.evaluate(tmp_path / "run", data, precision="fp32")["per_class"] == best["per_class"]
    assert shuffleformer.train(out=tmp_path / "run", resume=True) == best
