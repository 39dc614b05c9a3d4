"""The native engine runs a ShuffleFormer on a CPU, in 16- or 8-bit integers."""

import sys
from collections.abc import Mapping
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np

from shuffleformer.config.sizes import SIZES
from shuffleformer.console import say
from shuffleformer.engines.base import FLOATS, Engine, Features, Job, Runner, thread_limit
from shuffleformer.engines.native import network as native
from shuffleformer.engines.native.layout import UnsupportedError, read_layout
from shuffleformer.engines.native.weights import WeightsFile
from shuffleformer.machine import may_have_gpu
from shuffleformer.store.onnx_file import OnnxFile
from shuffleformer.store.saved import Saved
from shuffleformer.store.spec import ModelSpec

HEAD = "head.fc.weight"
# The engine's own check covers these arguments of a model, and the others have no effect in evaluation.
_CHECKED = {"mixer", "alpha", "norm", "residual", "global_pool", "drop_rate", "drop_path_rate"}


class NativeRunner(Runner):
    name = "native"

    def __init__(self, spec: ModelSpec, network: native.Network, head: np.ndarray | None = None) -> None:
        super().__init__(spec)
        self.network, self.precision = network, network.precision
        self._head = head

    def _logits(self, normalised: np.ndarray) -> Any:
        return self.network.run(normalised).logits

    def _features(self, normalised: np.ndarray) -> Features:
        outputs = self.network.run(normalised, logits=not self.spec.is_dense)
        return Features(outputs.last_map, outputs.pooled, outputs.logits)

    def _features_and_earlier(self, normalised: np.ndarray) -> tuple[Features, np.ndarray]:
        outputs = self.network.run(normalised, logits=False, levels=True)
        return Features(outputs.last_map, outputs.pooled, None), outputs.levels[-2]

    def _head_weight(self) -> np.ndarray | None:
        return self._head


class NativeEngine(Engine):
    def why_not(self, job: Job) -> str | None:
        if isinstance(job.model, OnnxFile):
            return "it is an ONNX file"
        if job.precision in FLOATS:
            return f"it computes in int16 or int8, not in {job.precision}"
        optional = job.engine == job.precision == "auto" and find_spec("torch") is not None
        if str(job.device) not in ("auto", "cpu") or (job.device == "auto" and optional and _torch_has_gpu()):
            return "it runs only on the CPU"
        if job.model.spec.architecture not in SIZES:
            return f"{job.model.spec.architecture} is not a ShuffleFormer"
        if reason := _why_not_model(job):
            return reason
        if reason := native.why_missing():
            if optional:
                _say_once(f"Using PyTorch, which is slower, in place of the native engine: {reason}.")
            return reason
        if optional and native.set_for_inference() == "portable":
            return "it has no fast kernels for this processor"
        return native.why_not(_weights(job), job.model.spec.arguments)

    def prepare(self, job: Job) -> NativeRunner:
        return native_runner(job.model.spec, _weights(job), "int16" if job.precision == "auto" else job.precision)


def native_runner(spec: ModelSpec, weights: Mapping[str, np.ndarray], precision: str) -> NativeRunner:
    network = native.Network(weights, spec.arguments, precision, threads=thread_limit())
    if network.precision != precision:
        _say_once(f"Computing in {network.precision}: on this processor {precision} would be no faster.")
    return NativeRunner(spec, network, np.array(weights[HEAD], np.float32) if HEAD in weights else None)


def _weights(job: Job) -> Mapping[str, np.ndarray]:
    assert not isinstance(job.model, OnnxFile)
    if isinstance(job.model, Saved):
        with job.model.reading():
            return WeightsFile(job.model.weights)
    from shuffleformer.engines.lowering import ModuleWeights

    return ModuleWeights(job.model.network)


def _why_not_model(job: Job) -> str | None:
    """The engine builds what the weights show, so they must show what the config says."""
    spec = job.model.spec
    weights: Any = _weights(job)
    try:
        layout = read_layout(weights.shapes, spec.arguments)
    except UnsupportedError as reason:
        return str(reason)
    shown = {
        "depths": [stage.depth for stage in layout.stages],
        "dims": [stage.width for stage in layout.stages],
        "kernel_size": layout.mixer_size,
        "in_chans": layout.channels,
        "ls_init_value": layout.layer_scale,
        "num_classes": layout.classes,
        "network": layout.head.name.lower() if layout.head else None,
    }
    said: dict[str, Any] = {"kernel_size": 5, "in_chans": 3} | SIZES[spec.architecture] | spec.arguments
    said |= {"depths": list(said["depths"]), "dims": list(said["dims"]), "num_classes": len(spec.classes)}
    said |= {"ls_init_value": said.get("ls_init_value") is not None, "network": spec.network_name}
    for name, value in said.items():
        if name in shown and value != shown[name]:
            return f"its weights do not fit its config: they have {name} {shown[name]}, not {value}"
        if name not in {*shown, *_CHECKED} and (name, value) not in (("output_stride", None), ("output_stride", 32)):
            return f"it has {name}={value!r}"
    if not layout.last_norm:
        return "it lacks the tensor norm.weight"
    return None if isinstance(job.model, Saved) else weights.why_changed()


def _torch_has_gpu() -> bool:
    """Asks torch only where it is loaded already, or where the machine shows signs of one."""
    if "torch" not in sys.modules and not may_have_gpu():
        return False
    from shuffleformer.hardware import Hardware

    return Hardware.choose().device.type != "cpu"


@cache
def _say_once(message: str) -> None:
    say(message)
