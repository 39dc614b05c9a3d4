"""Model folders and ONNX files of the releases give what they gave."""

from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from cases import read
from more_cases import CASES
from PIL import Image
from released.comparing import assert_kept, noted
from released.observing import MACHINE, QUERIES, QUERIES_SECOND, answer

import shuffleformer
from shuffleformer.images.masks import MaskRules
from shuffleformer.store.reference import ModelRef
from shuffleformer.store.saved import find_saved

ANSWERS = noted("answers")


@pytest.mark.parametrize("query", QUERIES)
def test_commands_answer_as_they_did(query):
    # A pixel on the border between two classes may fall either way.
    assert_kept(answer(QUERIES[query]), ANSWERS[query], 2e-3 if "segmenter" in query else 2e-4)


@pytest.mark.parametrize("query", QUERIES_SECOND)
def test_commands_answer_as_the_second_release_did(query):
    assert_kept(answer(QUERIES_SECOND[query]), noted("second")["answers"][query], 2e-4)


def test_a_segmenter_draws_the_same_masks():
    predictor = shuffleformer.load("segmenter", precision="fp32", device="cpu")
    assert predictor.classes == ["red", "green", "blue"]
    for number, row in enumerate(answer(QUERIES["segmenter's predictions"])):
        then = np.array(Image.open(f"expected/masks/{number}.png"))
        assert len(np.unique(then)) > 1
        assert np.mean(np.array(Image.open(row["mask"])) == then) > 0.999
        assert np.mean(predictor(row["path"])["mask"] == then) > 0.999


def test_the_functions_return_what_the_commands_print():
    rows = ANSWERS["classifier's predictions"]
    assert_kept(shuffleformer.evaluate("classifier", "data/unsplit", **MACHINE), ANSWERS["held-out images"])
    assert_kept(shuffleformer.predict("classifier", "data/photos", **MACHINE), rows, 2e-4)
    predictor = shuffleformer.load("classifier", precision="fp32", device="cpu")
    assert_kept(predictor([row["path"] for row in rows]), rows, 2e-4)
    assert_kept(predictor(Image.open(rows[0]["path"])), rows[0] | {"path": None}, 2e-4)


@torch.no_grad()
def test_timm_opens_a_classifier():
    model = timm.create_model("local-dir:classifier/best", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    for row in ANSWERS["classifier's predictions"]:
        image = transform(Image.open(row["path"]))[None]
        for network in (model, shuffleformer.optimize(model)):
            scores = dict(zip(model.pretrained_cfg["label_names"], network(image).softmax(1)[0].tolist(), strict=True))
            assert_kept(scores, {guess["label"]: guess["score"] for guess in row["top"]}, 2e-4)


def test_an_older_segmenter_is_scored_on_outlines_drawn_in_their_order():
    CASES["covered_object"](Path("outlines"))
    spec = find_saved(ModelRef.parse("segmenter")).spec
    masks = read("outlines").val.targets
    assert (masks.mask(0, spec.masks)[24, 24], masks.mask(0, MaskRules())[24, 24]) == (1, 2)
