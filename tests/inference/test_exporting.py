import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from helpers import COLOURS, SMALL, history, lively, noisy, scene
from PIL import Image
from torch import nn

import shuffleformer
from shuffleformer import UserError
from shuffleformer.images.preprocessing import Preprocessing
from shuffleformer.inference import exporting, int8
from shuffleformer.models.mixers import use_literal_form
from shuffleformer.store.model_folder import write_model
from shuffleformer.store.spec import ModelSpec

# Tracing is slow, and slower with each stage. A variant changes all stages alike, and no part of a segmenter's head.
TWO_STAGES = {"depths": [1, 1], "dims": [16, 32]}
MODELS = [
    ("classify", {}),
    ("segment", {}),
    ("segment", {"mixer": "dwconv", "norm": "batch"}),
    ("classify", {"mixer": "pool", "norm": "rms"} | TWO_STAGES),
    ("classify", {"mixer": "shift", "residual": "b2t"} | TWO_STAGES),
]


def stored(folder, task="classify", size=(32, 32), fit=None, **arguments):
    view = Preprocessing(input_size=(3, *size))
    spec = ModelSpec(
        task=task, architecture=SMALL, arguments=arguments, classes=list("ab猫"), preprocessing=view, fit=fit
    )
    write_model(folder, spec, network := lively(spec.build()).eval())
    return network


@pytest.fixture(scope="module")
def convolutional():
    spec = ModelSpec(architecture="resnet18", classes=[*COLOURS], preprocessing=Preprocessing(input_size=(3, 32, 32)))
    layers = nn.Conv2d(3, 64, 3, 2), nn.ReLU(), nn.Conv2d(64, 64, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    network = nn.Sequential(*layers, nn.Linear(64, 3)).eval()
    return spec, network, exporting.to_onnx(network, (32, 32), False)


def run_example(request, *arguments):
    """With torch and this package out of reach."""
    script = "import runpy, sys; sys.modules.update(torch=None, shuffleformer=None); del sys.argv[0]; "
    script += "runpy.run_path(sys.argv[0], run_name='__main__')"
    example = request.config.rootpath / "examples/predict_onnx.py"
    return subprocess.check_output([sys.executable, "-c", script, example, *arguments])


@pytest.mark.parametrize(("task", "arguments"), MODELS, ids=str)
def test_onnx_equals_the_literal_form_at_unseen_shapes_and_the_example_equals_predict(
    tmp_path, request, task, arguments
):
    size, fit = ((32, 48), (128, 70)) if arguments else ((32, 32), None)
    network = use_literal_form(stored(tmp_path / "model", task, size, fit, **arguments))
    shuffleformer.export(tmp_path / "model", file := tmp_path / "out" / "model.onnx")
    assert list(file.parent.iterdir()) == [file]
    onnx.checker.check_model(graph := onnx.load(file), full_check=True)
    assert {node.domain for node in graph.graph.node} == {""}
    assert b"site-packages" not in file.read_bytes()
    session = onnxruntime.InferenceSession(file)
    for shape in ((1, 3, 9, 13), (5, 3, 35, 131), (2, 3, 101, 29)):
        x = torch.randn(shape)
        assert np.abs(session.run(None, {"images": x.numpy()})[0] - network(x).detach().numpy()).max() < 1e-4

    scene(1, (91, 57))[0].save(photo := tmp_path / "photo.png")
    want, got = (
        shuffleformer.load(model, precision="fp32", device="cpu")(photo) for model in (tmp_path / "model", file)
    )
    printed = run_example(request, file, photo, tmp_path / "mask.png")
    if task == "segment":
        assert all((want["mask"] != mask).mean() < 1e-3 for mask in (got["mask"], Image.open(tmp_path / "mask.png")))
    else:
        expected = [{"label": top["label"], "score": pytest.approx(top["score"], abs=1e-5)} for top in want["top"]]
        assert got["top"] == expected == json.loads(printed)


def test_int8_is_measured_beside_fp32_and_the_commands_take_the_file(cli, stripe_classifier, tmp_path):
    trained, data = stripe_classifier, stripe_classifier.parent / "data"
    status, out, _ = cli("export", trained, "--out", file := tmp_path / "a.onnx", "--int8", "--data", data, "--json")
    result = json.loads(out)
    assert (status, result["fp32"]["top1"]) == (0, history(trained)[-1]["top1"])
    assert result["int8"]["top1"] == pytest.approx(result["fp32"]["top1"], abs=3)
    assert file.stat().st_size == result["int8"]["bytes"] < result["fp32"]["bytes"]
    nodes = onnx.load(file).graph.node
    assert [node.op_type for node in nodes].count("MatMulInteger") >= 8
    assert {node.domain for node in nodes} == {""}
    assert "ConvInteger" not in {node.op_type for node in nodes}
    assert json.loads(cli("eval", file, "--data", data, "--json")[1])["top1"] == result["int8"]["top1"]
    assert cli("predict", file, data / "train/level")[1].count("  level  ") > 48


@pytest.mark.parametrize(
    ("with_data", "times", "lost", "message"),
    [
        (False, None, 0, "stay in fp32, so --int8 gains little. Give --data"),
        (True, [2, 3, 2], 0, "stay in fp32: in int8 the model ran 1.00 times as fast"),
        (True, [2, 3, 1], 5, "stay in fp32: in int8 they would cost 5.0 points"),
        (True, [2, 3, 1], 0, "in int8 too, which makes the model 2.0 times as fast"),
    ],
)
def test_convolutions_are_quantised_where_it_pays_and_otherwise_it_says_so(
    convolutional, data, monkeypatch, capsys, with_data, times, lost, message
):
    spec, network, graph = convolutional
    monkeypatch.setattr(int8, "latencies", lambda _: times)
    scores = iter([90, 90 - lost])
    result, calibrated = int8.to_int8(graph, spec, network, data if with_data else None, lambda _: next(scores))
    assert message in capsys.readouterr().err
    assert calibrated == ("int8 too" in message) == (result.ByteSize() < graph.ByteSize() / 2)
    image = np.asarray(noisy(COLOURS["red"], 5, (32, 32)))[None]
    want, got = (int8._runner(form, spec).logits(image) for form in (graph, result))
    assert np.linalg.norm(got - want) < 0.1 * np.linalg.norm(want)


def test_a_graph_that_is_right_only_at_the_traced_size_is_not_written(trained, tmp_path, monkeypatch):
    to_onnx = exporting.to_onnx
    monkeypatch.setattr(exporting, "to_onnx", lambda network, size, _, *rest: to_onnx(network, size, False, *rest))
    earlier = 'an earlier export, with its "shuffleformer": {"format_version": 1}'
    (file := tmp_path / "a.onnx").write_text(earlier)
    with pytest.raises(UserError, match=r"differs from PyTorch on input of shape \(1, 3, 33, 47\)"):
        shuffleformer.export(trained, file)
    assert file.read_text() == earlier


@pytest.mark.parametrize("error", [3e-4, torch.nan])
def test_wrong_logits_fail_the_check(error):
    with pytest.raises(UserError, match="No file was written"):
        exporting._check(
            SimpleNamespace(logits=lambda x: x + error), [(torch.ones(1, 3), torch.ones(1, 3))], "fp32", 1e-4
        )


def test_a_missing_extra_gives_the_install_command(trained, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(UserError, match=r"pip install .*\[onnx\]"):
        shuffleformer.export(trained, tmp_path / "a.onnx")


def test_files_that_are_not_ours_are_named(tmp_path):
    (tmp_path / "junk.onnx").write_text("junk")
    text = '<ir_version: 8, opset_import: ["": 17]> g (float[1] x) => (float[1] y) { y = Relu(x) }'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "foreign.onnx")
    for name, message in (("junk", "damaged"), ("foreign", "no class names"), ("absent", "does not exist")):
        with pytest.raises(UserError, match=rf"{name}\.onnx .*{message}"):
            shuffleformer.load(tmp_path / f"{name}.onnx")


def test_a_swin_segmenter_is_exported_at_one_size_and_segments_any(tmp_path):
    arguments = {"img_size": [32, 32], "depths": [1, 1, 1, 1], "embed_dim": 24}
    view = Preprocessing(input_size=(3, 32, 32))
    spec = ModelSpec(
        task="segment",
        architecture="swin_tiny_patch4_window7_224",
        arguments=arguments,
        classes=["a", "b"],
        preprocessing=view,
    )
    write_model(tmp_path / "model", spec, spec.build())
    shuffleformer.export(tmp_path / "model", tmp_path / "a.onnx")
    assert shuffleformer.load(tmp_path / "a.onnx")(scene(0, (70, 20))[0])["mask"].shape == (20, 70)
