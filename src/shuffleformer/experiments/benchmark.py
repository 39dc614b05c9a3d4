"""The bench command: speed and memory beside peers of the same size, all in one run."""

import gc
import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from shuffleformer.config.settings import TrainConfig, as_model_text
from shuffleformer.console import say
from shuffleformer.engines.native.network import Network, multiply_peak
from shuffleformer.errors import UserError
from shuffleformer.experiments.contenders import Contender, Runtime, modes, prepare
from shuffleformer.experiments.timing import describe_machine, median_seconds, peak_cpu_bytes
from shuffleformer.hardware import Hardware, untried_gpu_paths
from shuffleformer.inference.cost import info
from shuffleformer.models.factory import create_model, has_fixed_size
from shuffleformer.models.variants import SIZES
from shuffleformer.outputs import Outputs
from shuffleformer.store.reference import ModelRef
from shuffleformer.store.trained import open_model

Row = dict[str, Any]
Prepare = Callable[[nn.Module, str], Contender]

_TINY = ("swin_tiny_patch4_window7_224", "convnext_tiny", "fasternet_s", "resnet50")
_SMALL = ("swin_small_patch4_window7_224", "convnext_small", "fasternet_m", "resnet101")
_BASE = ("swin_base_patch4_window7_224", "convnext_base", "fasternet_l", "resnet152")
PEERS = {
    "shuffleformer_minute": (_TINY[0], "convnext_nano", "fasternet_t2", "resnet18"),  # there is no smaller Swin
    "shuffleformer_tiny_light": _TINY,
    "shuffleformer_tiny": _TINY,
    "shuffleformer_small_light": _SMALL,
    "shuffleformer_small": _SMALL,
    "shuffleformer_base_light": _BASE,
    "shuffleformer_base": _BASE,
}
WARM_UP_CALLS = 3  # compile, record a CUDA graph, replay it
SECONDS_EACH = 3


def bench(
    *names: str | Path,
    batch_size: int | None = None,
    image_size: int | Sequence[int] = 224,
    train: bool = False,
    peers: bool | None = None,
    compile: bool = True,
    runtimes: Mapping[str, Runtime] | None = None,
    best: bool = False,
    out: str | Path | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> list[Row]:
    """Measure the speed and memory of models, in modes such as plain PyTorch, torch.compile and the native engine.

    Args:
        *names: timm names or trained models. The default is shuffleformer_tiny.
        batch_size: Images per batch. The default is 8 on a CPU. On a GPU it is 256, or 128 for training.
        image_size: The input size in pixels: one side, or height and width.
        train: Time training steps instead of inference.
        peers: Add a Swin, a ConvNeXt, a FasterNet and a ResNet of similar size. On by default for a single
            ShuffleFormer.
        compile: Also time each model under torch.compile, which takes a minute or more per model.
        runtimes: More modes for the models that are not ShuffleFormers, by name. Each is a function that takes the
            network and the batch's shape, and returns the function to time.
        best: Skip the modes that cannot be a model's fastest.
        out: A folder for bench.json and bench.png.
        device: As in `load`.
        precision: PyTorch's number format: `"auto"`, `"fp32"`, `"bf16"` or `"fp16"`.

    Returns:
        A dict per model and mode, with `name`, `mode`, `latency_ms` (the median per batch), `images_per_second`,
        `peak_memory_mb`, `params`, `macs`, `train`, `batch_size`, `image_size` and `machine`. The native engine's rows
        add `instruction_set`, and `peak_share`: the fraction of the processor's peak multiply rate reached.
    """
    hardware = Hardware.choose(device, precision)
    usual_batch = 8 if hardware.device.type == "cpu" else 128 if train else 256
    batch = usual_batch if batch_size is None else batch_size
    config = TrainConfig.of({"batch_size": batch, "image_size": image_size})
    outputs = None if out is None else Outputs(out, "bench.json", "bench.png")
    if outputs:
        outputs.folder.mkdir(parents=True, exist_ok=True)
    machine = describe_machine(hardware)
    job = f"{'Training' if train else 'Inference'} in {hardware.precision}"
    where = machine["device"] if hardware.device.type == "cuda" else machine["processor"]
    title = f"{job}, batch {batch}, {'×'.join(map(str, config.image_size))} px, on {where}"
    say(title)
    models = _with_peers(list(map(as_model_text, names)), peers)
    on_cpu, others = hardware.device.type == "cpu", runtimes or {}
    entries = {name: modes(_architecture(name) in SIZES, train, compile, on_cpu, list(others), best) for name in models}
    rows = _time_models(
        entries,
        partial(prepare, hardware=hardware, shape=(batch, 3, *config.image_size), train=train, runtimes=others),
        config,
        hardware,
        train,
    )
    rows = [row | {"batch_size": batch, "image_size": list(config.image_size), "machine": machine} for row in rows]
    if outputs:
        from shuffleformer.report.plots import speeds  # matplotlib takes a second to import

        outputs.write("bench.json", json.dumps(rows, indent=1).encode())
        outputs.write("bench.png", speeds(rows, title))
        say(f"Wrote {outputs.folder / 'bench.json'} and {outputs.folder / 'bench.png'}")
    return rows


def _with_peers(names: list[str], peers: bool | None) -> list[str]:
    names = names or ["shuffleformer_tiny"]
    if peers or (peers is None and len(names) == 1):
        names += [peer for name in names for peer in PEERS.get(name, ())]
    return list(dict.fromkeys(names))


def _build(name: str, size: tuple[int, ...]) -> nn.Module:
    if ModelRef.parse(name).kind != "name":
        return open_model(name)[1]
    sizing = {"img_size": size} if has_fixed_size(name) else {}
    with suppress(UserError):  # some models have no drop path
        return create_model(name, **sizing, drop_path_rate=0.1)
    return create_model(name, **sizing)


def _time_models(
    entries: dict[str, list[str]], make: Prepare, config: TrainConfig, hardware: Hardware, train: bool
) -> list[Row]:
    costs = info(*entries, image_size=config.image_size)
    if hardware.device.type == "cuda" and not untried_gpu_paths():
        say("The optimized mode runs without Triton kernels and CUDA graphs. SHUFFLEFORMER_FAST_GPU=1 adds them.")
    rows = [
        {key: cost[key] for key in ("name", "params", "macs")} | {"mode": mode, "train": train}
        for cost in costs
        for mode in entries[cost["name"]]
    ]
    # A GPU is steady and has no room for all at once. A CPU is shared, so its contenders take turns.
    groups = [rows] if hardware.device.type == "cpu" else [[row] for row in rows]
    benchmarking = torch.backends.cudnn.flags(enabled=True, benchmark=True)
    with (
        benchmarking,
        torch._dynamo.config.patch(recompile_limit=8 * len(rows)),
        torch.cuda.device_of(torch.empty(0, device=hardware.device)),
    ):
        for group in groups:
            _time_group(group, make, config, hardware)
            torch.compiler.reset()
            gc.collect()
    return [row for row in rows if "latency_ms" in row]


def _architecture(name: str) -> str:
    reference = ModelRef.parse(name)
    return reference.architecture if reference.kind == "name" else open_model(reference).spec.architecture


def _time_group(rows: list[Row], make: Prepare, config: TrainConfig, hardware: Hardware) -> None:
    ready: list[tuple[Row, Contender]] = []
    for row in rows:
        say(f"Preparing {row['name']}, {row['mode']}")
        try:
            contender, peak = _warm_up(make(_build(row["name"], config.image_size), row["mode"]), hardware.device)
        except UserError as reason:
            say(f"Leaving it out. {reason}")
            continue
        if not (contender.compiler and contender.compiler.has_failed):  # it would be the eager mode under another name
            row["peak_memory_mb"] = None if peak is None else peak / 1e6
            ready.append((row, contender))
    peaks = [_multiply_peak(contender.engine) if contender.engine else 0 for _, contender in ready]
    times = median_seconds([contender.call for _, contender in ready], hardware.device, SECONDS_EACH) if ready else []
    for (row, contender), seconds, earlier_peak in zip(ready, times, peaks, strict=True):
        row |= {"latency_ms": 1000 * seconds, "images_per_second": config.batch_size / seconds}
        if engine := contender.engine:
            share = row["macs"] * row["images_per_second"] / max(earlier_peak, _multiply_peak(engine))
            row |= {"instruction_set": engine.instruction_set, "peak_share": share}


def _multiply_peak(engine: Network) -> float:
    """The best of a few short tries: a busy moment would flatter the share."""
    options: dict[str, Any] = {"instruction_set": engine.instruction_set, "threads": engine.threads}
    return max(multiply_peak(engine.precision, seconds=0.02 + SECONDS_EACH / 30, **options) for _ in range(5))


def _warm_up(contender: Contender, device: torch.device) -> tuple[Contender, int | None]:
    for call in range(WARM_UP_CALLS):
        if call == 1 and device.type == "cuda":  # after tuning's trials, and before a graph takes its memory
            torch.cuda.reset_peak_memory_stats(device)
        contender.call()
    if contender.held_bytes is None:
        return contender, None
    if device.type == "cpu":
        return contender, contender.held_bytes + peak_cpu_bytes(contender.call)
    return contender, torch.cuda.max_memory_allocated(device) if device.type == "cuda" else None
