"""Timing calls and weighing their memory, on any device."""

import os
import platform
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile

from shuffleformer.hardware import Hardware, has_native_bf16

MIN_ROUNDS = 5


def _wait(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


def median_seconds(calls: Sequence[Callable[[], object]], device: torch.device, seconds_each: float) -> list[float]:
    """The calls take turns, so that a busy moment on the machine slows them all."""
    times: list[list[float]] = [[] for _ in calls]
    repeats = 1 if device.type == "cpu" else 5  # so that launches overlap with work, as they do in use
    deadline = time.monotonic() + seconds_each * len(calls)
    while len(times[0]) < MIN_ROUNDS or time.monotonic() < deadline:
        for call, own in zip(calls, times, strict=True):
            _wait(device)
            started = time.perf_counter()
            for _ in range(repeats):
                call()
            _wait(device)
            own.append((time.perf_counter() - started) / repeats)
    return [statistics.median(own) for own in times]


def peak_cpu_bytes(call: Callable[[], object]) -> int:
    """The most that PyTorch's allocator holds for one call, beyond what it held before."""
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler announces itself
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        call()
    recorded: Any = profiler.profiler
    events = sorted((e for e in recorded.kineto_results.events() if e.name() == "[memory]"), key=lambda e: e.start_ns())
    return max(accumulate((event.nbytes() for event in events), initial=0))


def _processor() -> str:
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text().splitlines() if listing.exists() else []
    return next((line.split(":")[1].strip() for line in lines if line.startswith("model name")), platform.processor())


def describe_machine(hardware: Hardware) -> dict[str, Any]:
    on_cuda = hardware.device.type == "cuda"
    versions = {"python": platform.python_version()}
    for package in ("shuffleformer", "torch", "timm", "triton", "pillow"):
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return {
        "device": torch.cuda.get_device_name(hardware.device) if on_cuda else hardware.device.type,
        "processor": _processor(),
        "instructions": torch.backends.cpu.get_cpu_capability(),
        "threads": torch.get_num_threads(),
        "precision": hardware.precision,
        "native_bf16": has_native_bf16(hardware.device),
        "versions": versions
        | ({"cuda": torch.version.cuda, "cudnn": torch.backends.cudnn.version()} if on_cuda else {}),
    }
