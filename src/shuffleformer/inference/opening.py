"""From a MODEL argument to a network that is ready to use."""

from shuffleformer.errors import UserError
from shuffleformer.hardware import Hardware
from shuffleformer.store.sources import ModelSource, open_model
from shuffleformer.tasks.base import Inference, Views
from shuffleformer.tasks.registry import INFERENCE


def open_for_inference(model: ModelSource, device: str, precision: str, workers: int | None, views: Views) -> Inference:
    hardware = Hardware.choose(device, precision)
    if workers is not None and workers < 0:
        raise UserError(f"--workers must be 0 or more, not {workers}.")
    spec, network = open_model(model)
    if not spec.classes:
        raise UserError(
            f"{model} is a backbone without classes. Fine-tune it first: shuffleformer train --init {model}"
        )
    workers = hardware.default_workers() if workers is None else workers
    return INFERENCE[spec.task](spec, hardware.place(network), hardware, workers, views)
