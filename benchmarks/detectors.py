"""A detector's time for one 640×480 image, from its pixels to its boxes, beside torchvision's in ONNX Runtime.

    OMP_NUM_THREADS=1 python benchmarks/detectors.py image.jpg runs/tiny runs/resnet18

Each run is timed on the native engine where that takes it, and in ONNX Runtime, at its own scale and at 0.5 and 1.
The peers have random weights and as many classes, and resize the image as they are made to: to 320×320 and 1066×800.
Times are medians of processor time, with the contenders taking turns.
"""

import io
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import cyclopts
import numpy as np
import torch
from PIL import Image
from torchvision.models import get_model

import shuffleformer
from shuffleformer.config.sizes import SIZES
from shuffleformer.engines.base import thread_limit
from shuffleformer.inference.model import find_model
from shuffleformer.inference.onnx_graph import quiet
from shuffleformer.store.onnx_file import open_session

PEERS = ("ssdlite320_mobilenet_v3_large", "fasterrcnn_mobilenet_v3_large_fpn")
Call = Callable[[], object]


def peer(name: str, classes: int, image: np.ndarray) -> Call:
    def planes() -> np.ndarray:
        return np.ascontiguousarray(image.transpose(2, 0, 1), np.float32) / 255

    network, file = get_model(name, weights=None, weights_backbone=None, num_classes=classes + 1).eval(), io.BytesIO()
    with quiet():
        torch.onnx.export(network, ([torch.from_numpy(planes())],), file, input_names=["image"], dynamo=False)
    session = open_session(file.getvalue(), thread_limit())
    return lambda: session.run(None, {"image": planes()})


def ours(run: Path, image: np.ndarray) -> Iterator[tuple[str, Call]]:
    name = find_model(run).spec.architecture
    with tempfile.TemporaryDirectory() as scratch:
        forms = {"native": run} if name in SIZES else {}
        forms["onnx"] = shuffleformer.export(run, Path(scratch, "model.onnx"))["path"]
        for engine, model in forms.items():
            for scale in (None, 0.5, 1):
                predictor = shuffleformer.load(model, engine=engine, scale=scale)
                yield f"{name}, {engine}, {f'scale {scale}' if scale else 'its own scale'}", partial(predictor, image)


def main(image: Path, *runs: Path, rounds: int = 7) -> None:
    pixels = np.asarray(Image.open(image).convert("RGB").resize((640, 480)))
    calls = {name: peer(name, len(find_model(runs[0]).spec.classes), pixels) for name in PEERS}
    calls |= {name: call for run in runs for name, call in ours(run, pixels)}
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(1 + rounds):
        for name, call in calls.items():
            started = time.process_time()
            call()
            times[name].append(time.process_time() - started)
    medians = {name: statistics.median(own[1:]) for name, own in times.items()}
    print(f"{'':52}{'ms':>7}{'× SSDlite':>11}{'× Faster R-CNN':>16}")
    for name, seconds in medians.items():
        print(f"{name:52}{1000 * seconds:7.0f}{seconds / medians[PEERS[0]]:11.2f}{seconds / medians[PEERS[1]]:16.2f}")


if __name__ == "__main__":
    cyclopts.run(main)
