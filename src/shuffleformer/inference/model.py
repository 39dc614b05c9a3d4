"""From a MODEL argument to a model that is ready to use."""

from dataclasses import dataclass, replace
from math import prod
from typing import TYPE_CHECKING

from shuffleformer.engines.base import Job, Runner, thread_limit
from shuffleformer.engines.registry import open_runner
from shuffleformer.errors import UserError
from shuffleformer.machine import default_workers
from shuffleformer.ranks import ALONE, Ranks
from shuffleformer.store.named import find_weights
from shuffleformer.store.onnx_file import OnnxFile, read_onnx
from shuffleformer.store.reference import ModelRef, ModelSource
from shuffleformer.store.saved import Saved
from shuffleformer.store.spec import ModelSpec
from shuffleformer.tasks.inference import Inference, Views
from shuffleformer.tasks.registry import TASKS

if TYPE_CHECKING:
    from shuffleformer.store.trained import Trained


@dataclass(frozen=True)
class OpenModel:
    job: Job
    workers: int | None

    @property
    def spec(self) -> ModelSpec:
        return self.job.model.spec

    def runner_for(self, images: float) -> Runner:
        """`images` is the whole job and not a rank's share: engines round differently, and ranks must not matter."""
        # A segmenter sees whole images, with a head that costs several backbones.
        pixels = images * prod(self.spec.preprocessing.input_size[1:]) * (8 if self.spec.is_dense else 1)
        return open_runner(replace(self.job, pixels=pixels))

    def workers_for(self, runner: Runner) -> int:
        return default_workers(runner.device, self.job.ranks.local_size) if self.workers is None else self.workers

    def ready_for(self, images: float, views: Views) -> Inference:
        runner = self.runner_for(images)
        return TASKS[self.spec.task].inference(runner, self.workers_for(runner), views, self.job.ranks)


def find_model(model: ModelSource) -> "Saved | OnnxFile | Trained":
    reference = ModelRef.parse(model)
    return read_onnx(reference.path, thread_limit()) if reference.kind == "onnx" else find_weights(reference)


def open_any_model(
    model: ModelSource, engine: str, device: str, precision: str, workers: int | None, ranks: Ranks = ALONE
) -> OpenModel:
    if workers is not None and workers < 0:
        raise UserError(f"--workers must be 0 or more, not {workers}.")
    return OpenModel(Job(find_model(model), engine, precision, str(device), ranks=ranks), workers)


def open_for_inference(
    model: ModelSource, engine: str, device: str, precision: str, workers: int | None, ranks: Ranks = ALONE
) -> OpenModel:
    opened = open_any_model(model, engine, device, precision, workers, ranks)
    if not opened.spec.classes:
        raise UserError(
            f"{model} is a backbone without classes. Fine-tune it first: shuffleformer train --init {model}"
        )
    return opened
