from pathlib import Path

import pytest
from helpers import QUICK, same_tensors, weights

import shuffleformer
from shuffleformer.store.reference import ModelRef


@pytest.mark.parametrize(
    ("source", "kind", "names_weights"),
    [
        ("resnet34", "name", False),
        ("resnet18", "folder", True),
        ("resnet34.a1_in1k", "name", True),
        ("./resnet18", "folder", True),
        (Path("resnet18"), "folder", True),
        ("resnet18/", "folder", True),
        ("resnet18.mine", "folder", True),
        ("mine", "folder", True),
        ("absent", "name", False),
        ("runs/absent", "folder", True),
        ("local-dir:resnet18", "folder", True),
        ("hf-hub:a/b@main", "hub", True),
        ("a.ONNX", "onnx", True),
        ("folder.onnx", "folder", True),
    ],
)
def test_what_a_model_argument_is(tmp_path, monkeypatch, source, kind, names_weights):
    monkeypatch.chdir(tmp_path)
    for name in ("resnet18", "resnet18.a1_in1k", "resnet18.mine", "mine", "folder.onnx"):
        Path(name).mkdir()
    assert (ModelRef.parse(source).kind, ModelRef.parse(source).names_weights) == (kind, names_weights)


def test_a_run_given_as_the_model_is_found_from_elsewhere(trained, data, tmp_path, monkeypatch):
    monkeypatch.chdir(trained.parent)
    for _ in range(2):
        shuffleformer.train(data, tmp_path / "a", **QUICK | {"model": "run"}, resume=True)
    monkeypatch.chdir(tmp_path)
    shuffleformer.train(out="b", config="a/config.yaml")
    assert same_tensors(weights(tmp_path / "a/last"), weights(tmp_path / "b/last"))
