"""Choosing an engine, and the one parity test that every engine passes."""

import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import SMALL, lively, noisy

import shuffleformer
from shuffleformer import UserError
from shuffleformer.engines import integers
from shuffleformer.engines.base import Job
from shuffleformer.engines.native import network as native
from shuffleformer.engines.registry import ENGINES, open_runner, runner_for
from shuffleformer.images.preprocessing import Preprocessing
from shuffleformer.inference.model import find_model
from shuffleformer.models.mixers import use_literal_form
from shuffleformer.store.model_folder import write_model
from shuffleformer.store.spec import ModelSpec

TOLERANCES = {"fp32": 1e-4, "int16": 5e-3, "int8": 0.1}
WAYS = [(name, precision) for name in ENGINES for precision in (("int16", "int8") if name == "native" else ("fp32",))]


def model(task="classify", classes="abc", architecture=SMALL, **arguments):
    view = Preprocessing(input_size=(3, 32, 32))
    spec = ModelSpec(task=task, architecture=architecture, arguments=arguments, classes=[*classes], preprocessing=view)
    return spec, lively(spec.build()).eval()


@pytest.fixture(scope="module", params=["classify", "segment"])
def stored(request, tmp_path_factory):
    torch.manual_seed(0)
    folder, (spec, network) = tmp_path_factory.mktemp("engines"), model(request.param)
    write_model(folder / "model", spec, network)
    shuffleformer.export(folder / "model", folder / "model.onnx")
    return folder, use_literal_form(network)


def distance(got, want):
    assert (got.shape, got.dtype) == (want.shape, np.float32)
    return np.linalg.norm(got - want.numpy()) / want.norm().item()


@pytest.mark.parametrize(("engine", "precision"), WAYS)
@torch.no_grad()
def test_every_engine_gives_what_the_literal_form_does(stored, engine, precision):
    folder, network = stored
    source = find_model(folder / ("model.onnx" if engine == "onnx" else "model"))
    runner, most = open_runner(Job(source, engine, precision, "cpu")), TOLERANCES[precision]
    pixels = np.random.default_rng(0).integers(256, size=(2, 45, 70, 3), dtype=np.uint8)
    view = runner.spec.preprocessing
    x = ((torch.tensor(pixels) / 255 - torch.tensor(view.mean)) / torch.tensor(view.std)).permute(0, 3, 1, 2)
    want, mirrored = network(x), network(x.flip(3))
    assert runner.name == engine
    assert distance(runner.logits(pixels), want.movedim(1, -1)) < most
    assert distance(runner.logits(x.movedim(1, -1).numpy()), want.movedim(1, -1)) < most
    segments = want.ndim == 4
    both = (want + (mirrored.flip(3) if segments else mirrored)) / 2
    assert distance(runner.logits(pixels, flip=True), both.movedim(1, -1)) < most
    if segments:
        ys, xs = (np.linspace(0, side - 1, 100) for side in (45, 70))
        labels = F.interpolate(want, (100, 100), mode="bilinear", align_corners=True)[0].argmax(0)
        assert (runner.labels_and_scores(pixels[0], ys, xs)[0] != labels.numpy()).mean() < 2 * most
    last_map = network.forward_features(x)[-1] if segments else network.forward_features(x)
    features = runner.features(pixels)
    assert engine == "onnx" or distance(features.last_map, last_map.movedim(1, -1)) < most
    assert distance(features.pooled, last_map.mean((2, 3))) < most
    assert features.logits is None if segments else distance(features.logits, want) < most
    if engine != "onnx" and not segments:
        (third,) = network.forward_intermediates(x, [2], intermediates_only=True)
        poolings, earlier = runner.poolings_and_earlier(pixels)
        assert distance(poolings["avg"], last_map.mean((2, 3))) < most
        assert distance(poolings["avgmax"], (last_map.mean((2, 3)) + last_map.amax((2, 3))) / 2) < most
        assert distance(earlier, F.layer_norm(third.movedim(1, -1), third.shape[1:2]).mean((1, 2))) < most
    if not segments:
        assert distance(runner.class_maps(pixels)[1].mean((1, 2)), want - network.head.fc.bias) < most


def test_an_onnx_file_runs_without_torch(stored):
    folder, _ = stored
    noisy((9, 9, 9), 0).save(folder / "a.png")
    script = "import sys, shuffleformer as s; s.load('model.onnx')('a.png'); print({'torch', 'timm'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=folder, text=True) == "set()\n"


@pytest.mark.parametrize(
    ("options", "chosen"),
    [
        ({}, ("native", "int16")),
        ({"precision": "fp32"}, ("torch", "fp32")),
        ({"engine": "torch", "precision": "bf16"}, ("torch", "bf16")),
    ],
)
@pytest.mark.parametrize("classes", ["", "abc"])
def test_the_native_engine_is_the_default_on_a_cpu(options, chosen, classes):
    runner = runner_for(*model(classes=classes), device="cpu", **options)
    assert (runner.name, runner.precision) == chosen
    assert runner.features(np.zeros((2, 32, 32, 3), np.uint8)).pooled.shape == (2, 32)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"mixer": "pool"}, "mixer='pool'"),
        ({"output_stride": 16}, "output_stride=16"),
        ({"architecture": "test_resnet"}, "test_resnet is not a ShuffleFormer"),
    ],
)
def test_auto_falls_back_and_a_name_does_not(arguments, reason):
    trained = model(**arguments)
    assert runner_for(*trained, device="cpu").name == "torch"
    for options in ({"engine": "native"}, {"precision": "int8"}):
        with pytest.raises(UserError, match=f"native engine cannot run this model: .*{reason}"):
            runner_for(*trained, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"engine": "onnx"}, "not an ONNX file"),
        ({"engine": "native", "precision": "fp32"}, "int16 or int8"),
        ({"engine": "native", "device": "cuda"}, "only on the CPU"),
        ({"engine": "torch", "precision": "int16"}, "only the native engine"),
        ({"engine": "fast"}, "engine must be one of"),
    ],
)
def test_options_that_contradict_each_other_are_refused(options, message):
    with pytest.raises(UserError, match=message):
        runner_for(*model(), **options)


def test_an_engine_that_was_not_built_is_missed_once_and_only_where_it_would_run(monkeypatch, capsys):
    monkeypatch.setattr(native, "_WHY_MISSING", "it was not built")
    integers._say_once.cache_clear()
    runner_for(*model(mixer="pool"), device="cpu")
    assert not capsys.readouterr().err
    assert [runner_for(*model(), device="cpu").name for _ in range(2)] == ["torch", "torch"]
    assert capsys.readouterr().err.count("not built") == 1
    with pytest.raises(UserError, match="not built"):
        runner_for(*model(), engine="native")
