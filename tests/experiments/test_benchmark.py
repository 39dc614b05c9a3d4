"""That the benchmark measures what it says. No test here depends on how fast anything is."""

import itertools
import json

import loader_rate
import numpy as np
import pytest
import runtimes
import timm
import torch
from helpers import SMALL
from PIL import Image

import shuffleformer
from shuffleformer.config.settings import TrainConfig
from shuffleformer.engines.training_layers import NativeMlp
from shuffleformer.experiments import benchmark, timing
from shuffleformer.hardware import Hardware
from shuffleformer.ops import reference


@pytest.fixture(autouse=True)
def _brief(monkeypatch):
    monkeypatch.setattr(benchmark, "SECONDS_EACH", 0)


def test_rows_json_and_plot(cli, tmp_path, monkeypatch):
    monkeypatch.setitem(benchmark.PEERS, SMALL, ("test_vit",))
    status, out, _ = cli(
        "bench",
        SMALL,
        "--batch-size",
        2,
        "--image-size",
        32,
        "--no-compile",
        "--out",
        tmp_path,
        "--json",
    )
    rows = json.loads(out)
    assert (status, rows) == (0, json.loads((tmp_path / "bench.json").read_text()))
    assert [(row["name"], row["mode"]) for row in rows if row["mode"] != "native-int8"] == [
        *((SMALL, mode) for mode in ("literal", "eager", "optimized", "native-int16")),
        ("test_vit", "eager"),
    ]
    for row in rows:
        assert row["images_per_second"] * row["latency_ms"] == pytest.approx(2000)
        assert row["peak_share"] > 0 if "native" in row["mode"] else row["peak_memory_mb"] * 1e6 > 2 * row["params"]
        assert row["macs"] == shuffleformer.info(row["name"], image_size=32)[0]["macs"]
        assert row["machine"]["versions"]["timm"] == timm.__version__
    assert Image.open(tmp_path / "bench.png").width > 500


def test_only_the_literal_mode_runs_the_literal_mixer_and_training_needs_more_memory(cli, trained, monkeypatch):
    mixes, literal = [], reference.shuffle_mix
    monkeypatch.setattr(reference, "shuffle_mix", lambda x, *rest: mixes.append(len(x)) or literal(x, *rest))
    inference, training = (
        shuffleformer.bench(trained, batch_size=3, image_size=32, train=train, compile=False, device="cpu")
        for train in (False, True)
    )
    assert mixes.count(3) == 2 * 4 * (benchmark.WARM_UP_CALLS + 1 + timing.MIN_ROUNDS)
    assert training[1]["peak_memory_mb"] > 2 * inference[1]["peak_memory_mb"]
    assert "optimized" in cli("bench", trained, "--image-size", 32, "--no-compile")[1]


@pytest.mark.parametrize("mode", ["onnxruntime-fp32", "onnxruntime-int8", "openvino-fp32", "openvino-int8"])
def test_each_runtime_computes_the_peer_and_int8_is_quantised(monkeypatch, mode):
    if mode not in runtimes.runtime_modes():
        pytest.skip("needs its extra")
    monkeypatch.setattr(runtimes, "TRIAL_SECONDS", 0)
    network = torch.nn.Sequential(torch.nn.Conv2d(3, 16, 3), torch.nn.ReLU(), torch.nn.Conv2d(16, 16, 3))
    want = network(torch.from_numpy(np.random.default_rng(0).standard_normal((2, 3, 32, 32), np.float32)))
    error = (torch.tensor(runtimes.in_runtime(mode, network, (2, 3, 32, 32))()[0]) - want).norm() / want.norm()
    assert (3e-3 if "int8" in mode else 0) <= error < (1e-4 if "fp32" in mode else 0.1)


def test_a_training_step_is_timed_on_the_engine_too(monkeypatch):
    calls, forward = [], NativeMlp.forward
    monkeypatch.setattr(NativeMlp, "forward", lambda *arguments: calls.append(1) or forward(*arguments))
    rows = shuffleformer.bench(SMALL, batch_size=2, image_size=32, train=True, compile=False, device="cpu")
    assert [row["mode"] for row in rows] == ["literal", "eager", "native"]
    assert calls


def test_every_peer_exists():
    assert all(timm.is_model(peer) for peers in benchmark.PEERS.values() for peer in peers)


def test_times_are_medians_per_call(monkeypatch):
    now, costs = [0], itertools.cycle([3, 1, 50, 2, 4])
    monkeypatch.setattr(timing.time, "perf_counter", lambda: now[-1])
    calls = [lambda: now.append(now[-1] + next(costs)), lambda: now.append(now[-1] + 7)]
    assert timing.median_seconds(calls, torch.device("cpu"), 0) == [3, 7]


@pytest.mark.parametrize(("before", "after"), [(1e9, 4e9), (4e9, 1e9)])
def test_a_busy_moment_does_not_flatter_the_share_of_the_multiply_peak(cli, monkeypatch, before, after):
    peaks = [before]

    def a_second_each(calls, *_):
        peaks.append(after)
        return [1.0] * len(calls)

    monkeypatch.setattr(benchmark, "median_seconds", a_second_each)
    monkeypatch.setattr(benchmark, "multiply_peak", lambda *_, **__: peaks[-1])
    monkeypatch.setitem(benchmark.PEERS, SMALL, ())
    _, out, _ = cli("bench", SMALL, "--batch-size", 1, "--image-size", 32, "--best", "--json")
    row = json.loads(out)[0]
    assert row["peak_share"] == pytest.approx(row["macs"] / 4e9)


def test_the_peak_is_of_what_is_held_at_once():
    def call():
        for _ in range(5):
            held = [torch.empty(250_000), torch.empty(500_000)]
            held.clear()

    assert timing.peak_cpu_bytes(call) == 3_000_000


def test_the_loader_alone(data):
    asked = TrainConfig.of({"batch_size": 2, "image_size": 32, "workers": 0})
    rows = loader_rate.time_loaders(data, asked, Hardware.choose("cpu"))
    assert [row["mode"] for row in rows] == ["create_loader", "decoding", "cached"]
