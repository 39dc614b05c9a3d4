import copy
import os
import pickle
import shutil

import numpy as np
import pytest
from helpers import COLOURS, noisy

import shuffleformer
from shuffleformer import UserError


def test_one_image_gives_one_prediction_and_several_a_list(trained, tmp_path):
    predictor = shuffleformer.load(trained)
    noisy(COLOURS["red"], 7).save(path := tmp_path / "a.png")
    assert predictor(path)["top"][0]["label"] == "red"
    both = predictor(iter([noisy(COLOURS["blue"], 7), str(path)]))
    assert [(one["path"], one["top"][0]["label"]) for one in both] == [(None, "blue"), (str(path), "red")]
    assert sum(guess["score"] for guess in both[0]["top"]) == pytest.approx(1)
    assert predictor([]) == []


def test_the_predictor_refuses_what_it_cannot_read(trained, tmp_path):
    predictor = shuffleformer.load(trained)
    with pytest.raises(UserError, match=r"gone\.png: No such file"):
        predictor(tmp_path / "gone.png")
    with pytest.raises(UserError, match="Cannot read the"):
        predictor(np.zeros(8, np.uint8))


def test_resnet50_scores_what_timm_scores(pack):
    scores = shuffleformer.evaluate("resnet50.a1_in1k", pack("imagenet200"), precision="fp32", device="cpu")
    assert (scores["samples"], scores["top1"], scores["top5"]) == (200, 95, 100)


@pytest.mark.parametrize("engine", ["native", "torch"])
def test_a_pickled_predictor_needs_no_file(trained, tmp_path, engine):
    predictor = shuffleformer.load(shutil.copytree(trained / "best", tmp_path / "m"), engine=engine, top=2, flip=True)
    if os.name == "posix":
        shutil.rmtree(tmp_path / "m")
    content, image = pickle.dumps(predictor), noisy(COLOURS["red"], 7)
    shutil.rmtree(tmp_path / "m", ignore_errors=True)
    assert copy.deepcopy(pickle.loads(content))(image) == predictor(image)


def test_weights_that_were_overwritten_are_not_pickled(trained, tmp_path):
    predictor = shuffleformer.load(shutil.copytree(trained / "best", tmp_path / "m"))
    with (tmp_path / "m/model.safetensors").open("ab") as file:
        file.write(b" ")
    with pytest.raises(UserError, match="has changed since"):
        pickle.dumps(predictor)
