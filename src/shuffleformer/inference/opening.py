"""From a MODEL argument to a network that is ready to use."""

from math import prod
from pathlib import Path

from shuffleformer.errors import UserError
from shuffleformer.hardware import DTYPES, Hardware, untried_gpu_paths
from shuffleformer.inference.optimizing import optimize_as
from shuffleformer.models.variants import SIZES
from shuffleformer.ranks import ALONE, Ranks
from shuffleformer.store.onnx_file import OnnxNetwork, is_onnx, read_onnx
from shuffleformer.store.sources import ModelSource, open_model
from shuffleformer.tasks.base import Inference, Views
from shuffleformer.tasks.registry import INFERENCE

# Folding and packing cost about what 20 images of 224 px do on a CPU. Compiling the kernels costs seconds.
PIXELS_TO_REPAY = {"cpu": 200 * 224**2, "cuda": 20_000 * 224**2}


def open_for_inference(
    model: ModelSource, device: str, precision: str, workers: int | None, views: Views, ranks: Ranks = ALONE
) -> Inference:
    if workers is not None and workers < 0:
        raise UserError(f"--workers must be 0 or more, not {workers}.")
    if is_onnx(model):
        if device not in ("auto", "cpu") or precision not in ("auto", "fp32"):
            raise UserError("An ONNX file runs on the CPU, as it was exported. Leave --device and --precision out.")
        device, precision = "cpu", "fp32"
    hardware = Hardware.choose(device, precision, ranks)
    spec, network = read_onnx(Path(model).expanduser()) if is_onnx(model) else open_model(model)
    if not spec.classes:
        raise UserError(
            f"{model} is a backbone without classes. Fine-tune it first: shuffleformer train --init {model}"
        )
    workers = hardware.default_workers() if workers is None else workers
    return INFERENCE[spec.task](spec, hardware.place(network), hardware, workers, views)


def optimize_if_it_pays(inference: Inference, images: int) -> None:
    spec, device = inference.spec, inference.hardware.device.type
    if spec.architecture not in SIZES or isinstance(inference.network, OnnxNetwork):
        return
    # A segmenter sees whole photos, with a head that costs several backbones.
    pixels = images * prod(spec.preprocessing.input_size[1:]) * (8 if spec.task == "segment" else 1)
    if (device == "cpu" or (device == "cuda" and untried_gpu_paths())) and pixels >= PIXELS_TO_REPAY[device]:
        inference.network = optimize_as(inference.network, DTYPES[inference.hardware.precision])
