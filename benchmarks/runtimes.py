"""`shuffleformer bench` on a CPU, with the peers also in ONNX Runtime and OpenVINO, in floats and in calibrated int8:

python benchmarks/runtimes.py shuffleformer_tiny fasternet_s resnet50 --best --batch-size 1
"""

import hashlib
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cyclopts
import numpy as np
import torch
from torch import nn

import shuffleformer
from shuffleformer import UserError
from shuffleformer.atomic import write_file
from shuffleformer.cli import printing
from shuffleformer.console import say
from shuffleformer.experiments.timing import median_seconds
from shuffleformer.hardware import has_native_bf16
from shuffleformer.inference.onnx_graph import quiet, to_onnx
from shuffleformer.inference.quantising import CONVOLUTIONS, WHOLE_BLOCKS, quantize_convolutions, quantize_products
from shuffleformer.machine import cache_folder
from shuffleformer.store.onnx_file import INPUT, OUTPUT, import_extra, open_session

Call = Callable[[], object]

_ONNX = ("onnx", "onnxruntime", "onnxscript")
_NEEDS = {"onnxruntime": ("onnx", _ONNX), "openvino": ("openvino", (*_ONNX, "openvino", "nncf"))}
TRIAL_SECONDS = 0.3


def runtime_modes() -> list[str]:
    """Those that are installed. It says which are not."""
    modes = []
    for runtime, (extra, modules) in _NEEDS.items():
        if all(map(find_spec, modules)):
            bf16 = runtime == "openvino" and has_native_bf16(torch.device("cpu"))
            modes += [f"{runtime}-{precision}" for precision in ("fp32", *["bf16"] * bf16, "int8")]
        else:
            say(f'The peers are not timed in {runtime}, which needs `pip install ".[{extra}]"`.')
    return modes


class Graphs:
    """A network's exported forms. They are slow to make, so they are cached; the weights do not affect speed."""

    def __init__(self, network: nn.Module, size: tuple[int, ...]) -> None:
        self._network, self._size = network.eval(), size
        key = repr((network, size, [version(package) for package in ("shuffleformer", "torch", "timm", *_ONNX)]))
        self._folder = cache_folder() / "bench" / hashlib.sha256(key.encode()).hexdigest()[:16]
        self._sample = np.random.default_rng(0).standard_normal((1, 3, *size), np.float32)

    def _cached(self, name: str, make: Callable[[], bytes]) -> Path:
        if not (path := self._folder / name).exists():
            self._folder.mkdir(parents=True, exist_ok=True)
            write_file(path, make())
        return path

    def floats(self) -> Path:
        return self._cached("fp32.onnx", lambda: to_onnx(self._network, self._size, False).SerializeToString())

    def onnxruntime_int8(self) -> list[Path]:
        """Which way of quantising is the fastest depends on the model."""
        graph = import_extra("onnx").load(self.floats())
        ways: dict[str, Callable[[], Any]] = {
            "convolutions": partial(quantize_convolutions, graph, [self._sample], CONVOLUTIONS),
            "blocks": partial(quantize_convolutions, graph, [self._sample], WHOLE_BLOCKS),
        }
        if any(node.op_type == "MatMul" for node in graph.graph.node):
            calibrated = partial(quantize_convolutions, graph, [self._sample], ("Conv", "MatMul"))
            ways = {"products": partial(quantize_products, graph), "calibrated-products": calibrated}
        return [self._cached(f"{name}.onnx", partial(_serialized, way)) for name, way in ways.items()]

    def openvino_int8(self) -> Path:
        """By NNCF, OpenVINO's own calibration."""

        def make() -> bytes:
            openvino = _without_telemetry("openvino")
            with quiet():
                nncf, model = _without_telemetry("nncf"), openvino.Core().read_model(self.floats())
                attends = any(node.get_type_name() == "Softmax" for node in model.get_ops())
                kind = nncf.ModelType.TRANSFORMER if attends else None
                settings = nncf.AdvancedQuantizationParameters(disable_bias_correction=True)
                model = nncf.quantize(
                    model, nncf.Dataset([self._sample]), subset_size=1, model_type=kind, advanced_parameters=settings
                )
            with tempfile.TemporaryDirectory() as scratch:
                openvino.save_model(model, Path(scratch, "int8.xml"), compress_to_fp16=False)
                write_file(self._folder / f"{name}.bin", Path(scratch, "int8.bin").read_bytes())
                return Path(scratch, "int8.xml").read_bytes()

        name = f"openvino-{version('openvino')}"
        return self._cached(f"{name}.xml", make)


def in_runtime(mode: str, network: nn.Module, shape: tuple[int, ...]) -> Call:
    try:
        return _in_runtime(mode, network, shape)
    except Exception as error:  # the runtimes' errors share no other base
        raise UserError(" ".join(str(error).split())[:200]) from error


def _in_runtime(mode: str, network: nn.Module, shape: tuple[int, ...]) -> Call:
    runtime, precision = mode.split("-")
    graphs, images = Graphs(network, shape[2:]), np.random.default_rng(0).standard_normal(shape, np.float32)
    if runtime == "openvino":
        # What int8 leaves in floats gets the type that OpenVINO chooses. It would choose bf16 even where
        # ONEDNN_MAX_CPU_ISA forbids it, and then compute NaN.
        rest = None if has_native_bf16(torch.device("cpu")) else "f32"
        hint = {"fp32": "f32", "bf16": "bf16"}.get(precision, rest)
        return _in_openvino(graphs.openvino_int8() if precision == "int8" else graphs.floats(), images, hint)
    files = graphs.onnxruntime_int8() if precision == "int8" else [graphs.floats()]
    sessions = [open_session(file.read_bytes(), torch.get_num_threads()) for file in files]
    calls = [partial(session.run, [OUTPUT], {INPUT: images}) for session in sessions]
    return calls[np.argmin(median_seconds(calls, torch.device("cpu"), TRIAL_SECONDS)) if len(calls) > 1 else 0]


def _in_openvino(file: Path, images: np.ndarray, hint: str | None) -> Call:
    core = _without_telemetry("openvino").Core()
    model = core.read_model(file)
    model.reshape(list(images.shape))
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": torch.get_num_threads()}
    compiled = core.compile_model(model, "CPU", settings | ({"INFERENCE_PRECISION_HINT": hint} if hint else {}))
    return partial(compiled.create_infer_request().infer, [images], share_inputs=True)


def _serialized(make: Callable[[], Any]) -> bytes:
    return make().SerializeToString()


def _without_telemetry(module: str) -> Any:
    """OpenVINO and NNCF report their use over the network as they are imported, unless that package is missing."""
    sys.modules.setdefault("openvino_telemetry", None)
    return import_module(module)


def main(*names: str, batch_size: int = 8, image_size: int = 224, compile: bool = True, best: bool = False):
    runtimes = {mode: partial(in_runtime, mode) for mode in runtime_modes()}
    settings = {"batch_size": batch_size, "image_size": image_size, "compile": compile, "best": best}
    printing.speeds(shuffleformer.bench(*names, **settings, runtimes=runtimes, device="cpu"))


if __name__ == "__main__":
    cyclopts.run(main)
