"""What `export --int8` quantises: matrix products always, and convolutions where that is measured to pay."""

import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from shuffleformer.console import say
from shuffleformer.engines.base import Runner, thread_limit
from shuffleformer.engines.onnx import OnnxRunner
from shuffleformer.errors import UserError
from shuffleformer.inference.data import open_split
from shuffleformer.inference.quantising import CONVOLUTIONS, WHOLE_BLOCKS, quantize_convolutions, quantize_products
from shuffleformer.loading.tensors import normalize
from shuffleformer.store.onnx_file import OnnxFile, open_session
from shuffleformer.store.spec import ModelSpec
from shuffleformer.tasks.batches import image_batches

LEAST_SHARE = 0.5  # of the arithmetic: below it, the convolutions are not tried
LEAST_GAIN, MOST_POINTS_LOST = 1.1, 1
CALIBRATION_IMAGES = 32
LATENCY_ROUNDS = 30


def to_int8(
    graph: Any, spec: ModelSpec, network: nn.Module, data: str | Path | None, score: Callable[[Runner], float]
) -> tuple[Any, bool]:
    """The quantised graph, and whether its convolutions are. It says what it decided about a convolutional model."""
    products, share = quantize_products(graph), _convolution_share(network, spec)
    if share < LEAST_SHARE:
        return products, False
    kept = f"The convolutions, {share:.0%} of this model's arithmetic, stay in fp32"
    if data is None:
        say(f"{kept}, so --int8 gains little. Give --data, whose images can calibrate them.")
        return products, False
    plain = _runner(products, spec)
    batches = _calibration_batches(plain, data)
    graphs = [quantize_products(quantize_convolutions(graph, batches, part)) for part in (CONVOLUTIONS, WHOLE_BLOCKS)]
    runners = [_runner(graph, spec) for graph in graphs]
    before, *after = latencies([plain, *runners])
    fastest = int(np.argmin(after))
    if (gain := before / after[fastest]) < LEAST_GAIN:
        say(f"{kept}: in int8 the model ran {gain:.2f} times as fast on this machine.")
        return products, False
    if (lost := score(plain) - score(runners[fastest])) > MOST_POINTS_LOST:
        say(f"{kept}: in int8 they would cost {lost:.1f} points.")
        return products, False
    say(f"The convolutions are in int8 too, which makes the model {gain:.1f} times as fast on this machine.")
    return graphs[fastest], True


def latencies(runners: Sequence[Runner]) -> list[float]:
    """Median milliseconds for one image at the model's own size. The runners take turns, so that noise hits all."""
    image = np.random.default_rng(0).standard_normal((1, *runners[0].spec.preprocessing.input_size[1:], 3), np.float32)
    times: list[list[float]] = [[] for _ in runners]
    for _ in range(LATENCY_ROUNDS):
        for runner, own in zip(runners, times, strict=True):
            started = time.perf_counter()
            runner.logits(image)
            own.append(1000 * (time.perf_counter() - started))
    return [statistics.median(own) for own in times]


def _runner(graph: Any, spec: ModelSpec) -> Runner:
    return OnnxRunner(OnnxFile(spec, open_session(graph.SerializeToString(), thread_limit())))


def _convolution_share(network: nn.Module, spec: ModelSpec) -> float:
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        network(torch.zeros(1, *spec.preprocessing.input_size))
    return counter.get_flop_counts()["Global"].get(torch.ops.aten.convolution, 0) / counter.get_total_flops()


def _calibration_batches(runner: Runner, data: str | Path) -> list[np.ndarray]:
    try:
        images = open_split(data, "train", runner.spec, allow_unused=True).images
    except UserError:
        say(f"{data} has no training images to calibrate on, so the validation images are used, without their labels.")
        images = open_split(data, "val", runner.spec, allow_unused=True).images
    spread = np.unique(np.linspace(0, len(images) - 1, CALIBRATION_IMAGES).astype(int))
    batches = image_batches(
        runner, [images[i] for i in spread.tolist()], 0, lambda problem: say(f"Skipping {problem}.")
    )
    view = runner.spec.preprocessing
    return [normalize(torch.from_numpy(batch).permute(0, 3, 1, 2), view).contiguous().numpy() for _, batch in batches]
