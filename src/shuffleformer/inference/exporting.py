"""The export command. The file is written only after ONNX Runtime has reproduced PyTorch with it."""

import json
import math
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from shuffleformer.console import say
from shuffleformer.engines.base import NoClassMaps, Runner, thread_limit
from shuffleformer.engines.onnx import OnnxRunner
from shuffleformer.engines.pytorch import TorchRunner
from shuffleformer.errors import UserError
from shuffleformer.hardware import Hardware
from shuffleformer.inference.data import open_split
from shuffleformer.inference.evaluation import refuse_unreadable
from shuffleformer.inference.int8 import latencies, to_int8
from shuffleformer.inference.onnx_graph import to_onnx
from shuffleformer.models.factory import has_fixed_size
from shuffleformer.outputs import Outputs
from shuffleformer.store.calibration import Calibration, as_metadata
from shuffleformer.store.onnx_file import CLASS_MAPS, CONFIG_KEY, FEATURES, OUTPUT, OnnxFile, import_extra, open_session
from shuffleformer.store.reference import ModelRef, ModelSource
from shuffleformer.store.saved import find_saved
from shuffleformer.store.spec import ModelSpec
from shuffleformer.store.trained import open_model
from shuffleformer.tasks.inference import Views
from shuffleformer.tasks.registry import TASKS

UNTRACED_SHAPES = ((1, 33, 47), (3, 97, 71), (1, 225, 321))
FP32_TOLERANCE = 1e-4  # of a logit; or relative to the largest, where that is above one
INT8_TOLERANCE = 0.5  # of the logits' norm: this catches a broken graph, and --data measures the real loss


def export(
    model: ModelSource, out: str | Path, *, int8: bool = False, data: str | Path | None = None
) -> dict[str, Any]:
    """Export a model as one ONNX file, with its class names and preprocessing. This needs the `onnx` extra.

    Batch, height and width are dynamic, unless the architecture has a fixed input size. The file is written only if
    ONNX Runtime reproduces PyTorch's logits: in fp32 to within 1e-4, times the largest logit if that is above 1.

    Args:
        model: A run folder (its best model), a model folder, `hf-hub:OWNER/NAME` or a pretrained timm name.
        out: The .onnx file to write.
        int8: Quantise the matrix products to int8. With `data`, convolutions are quantised too if that is faster and
            costs at most one point of the validation score.
        data: Labelled data on which to measure the validation score and the latency, before and after quantising.

    Returns:
        A dict with `path`, `fp32` and, if requested, `int8`. The last two each hold `bytes` and `max_error`, the
        largest difference in a logit. With `data`, they also hold the score in percent and `latency_ms` per image.
    """
    path = Path(out).expanduser()
    if ModelRef.parse(path).kind != "onnx":
        raise UserError(f"--out {path} should be a file name that ends in .onnx.")
    for module in ("onnx", "onnxruntime", "onnxscript"):
        import_extra(module)
    spec, network = open_model(model)
    reference = ModelRef.parse(model)
    calibration = None if reference.kind == "name" else find_saved(reference).calibration
    if data is not None and not spec.classes:
        raise UserError(f"{model} is a backbone without classes, so it has no accuracy. Leave --data out.")
    examples = None if data is None else open_split(data, "val", spec, allow_unused=True)
    outputs = Outputs(path.parent, path.name)
    path.parent.mkdir(parents=True, exist_ok=True)

    any_size = not has_fixed_size(spec.architecture)
    say(f"Exporting {spec.architecture} for any batch" + (" and image size." if any_size else ", at its one size."))
    graph = to_onnx(network, spec.preprocessing.input_size[1:], any_size, _outputs_of(spec, network))
    files = {"fp32": _with_config(graph, spec, network, calibration)}
    tolerances = {"fp32": FP32_TOLERANCE, "int8": INT8_TOLERANCE}
    inference = TASKS[spec.task].inference

    def score(runner: Runner) -> float:
        assert examples is not None
        return inference(runner, 0, Views()).evaluate(examples, refuse_unreadable).metrics[inference.score]

    if int8:
        quantized, calibrated = to_int8(graph, spec, network, data, score)
        files["int8"] = _with_config(quantized, spec, network, calibration)
        if calibrated:  # the probes' noise lies outside the ranges of images, and the score has been checked instead
            tolerances["int8"] = math.inf
    probes = _probes(spec, network, any_size)
    runners = {form: OnnxRunner(OnnxFile(spec, open_session(files[form], thread_limit()))) for form in files}
    forms = {
        form: {"bytes": len(files[form]), "max_error": _check(runners[form], probes, form, tolerances[form])}
        for form in files
    }
    if examples:
        for form, milliseconds in zip(forms, latencies(list(runners.values())), strict=True):
            forms[form] |= {inference.score: score(runners[form]), "latency_ms": milliseconds}
    outputs.write(path.name, files["int8" if int8 else "fp32"])
    say(f"Wrote {path}")
    return {"path": str(path)} | forms


def _outputs_of(spec: ModelSpec, network: nn.Module) -> list[str]:
    if spec.classes and not spec.is_dense:
        noise = np.random.default_rng(0).standard_normal((1, *spec.preprocessing.input_size[1:], 3), np.float32)
        with suppress(NoClassMaps):
            TorchRunner(spec, network, Hardware.choose("cpu", "fp32")).class_maps(noise)
            return [OUTPUT, FEATURES, CLASS_MAPS]
    return [OUTPUT, FEATURES]


def _with_config(graph: Any, spec: ModelSpec, network: nn.Module, calibration: Calibration | None) -> bytes:
    config = spec.to_config(network)
    import_extra("onnx").helper.set_model_props(graph, {CONFIG_KEY: json.dumps(config)} | as_metadata(calibration))
    return graph.SerializeToString()


@torch.no_grad()
def _probes(spec: ModelSpec, network: nn.Module, any_size: bool) -> list[tuple[Tensor, Tensor]]:
    own = spec.preprocessing.input_size[1:]
    random = torch.Generator().manual_seed(0)
    shapes = [(1, *own), *(UNTRACED_SHAPES if any_size else [(3, *own)])]
    probes = []
    for number, (batch, *size) in enumerate(shapes):
        images = torch.randn(batch, 3, *size, generator=random)
        try:
            probes.append((images, network(images)))
        except (RuntimeError, AssertionError):
            if number == 0:  # the others are sizes that some timm models do not take in PyTorch either
                raise
    return probes


def _check(runner: OnnxRunner, probes: list[tuple[Tensor, Tensor]], form: str, tolerance: float) -> float:
    """The largest difference of any logit."""
    errors = []
    for images, want in probes:
        failure = f"The {form} ONNX model differs from PyTorch on input of shape {tuple(images.shape)}"
        try:
            got = torch.from_numpy(runner.logits(images.movedim(1, -1).numpy())).movedim(-1, 1)
        except Exception as error:  # ONNX Runtime's errors share no other base
            raise UserError(f"{failure}: {' '.join(str(error).split())[:200]}\nNo file was written.") from None
        difference = got - want if got.shape == want.shape else torch.tensor(torch.inf)
        errors.append(difference.abs().max().item())
        if form == "fp32":
            agrees = errors[-1] <= tolerance * max(want.abs().max().item(), 1)
        else:
            agrees = bool(difference.norm() < tolerance * want.norm())
        if not agrees:
            raise UserError(f"{failure}, by {errors[-1]:.2g}. No file was written.")
    return max(errors)
