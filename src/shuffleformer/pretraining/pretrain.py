"""The pretrain command: inherit from a donor layer by layer, then distil it through the training loop."""

import operator
import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from shuffleformer.config.pretraining import PretrainConfig
from shuffleformer.config.sizes import SIZES
from shuffleformer.console import say
from shuffleformer.datasets.dataset import Dataset, Split
from shuffleformer.datasets.holdout.rules import hold_out
from shuffleformer.datasets.pixels import choose_pixel_rules
from shuffleformer.datasets.source import open_images
from shuffleformer.engines.training import choose_hardware
from shuffleformer.errors import UserError
from shuffleformer.hardware import Hardware, send
from shuffleformer.packing.deepening import State, can_grow, deepen
from shuffleformer.pretraining.fit import CHUNK, chunks_needed, inherit
from shuffleformer.pretraining.heirs import heir, heirs
from shuffleformer.pretraining.objective import Pretraining
from shuffleformer.pretraining.request import settle
from shuffleformer.ranks import ALONE, Ranks
from shuffleformer.store.model_folder import write_model
from shuffleformer.store.spec import ModelSpec, default_task
from shuffleformer.store.trained import open_model
from shuffleformer.tasks.base import Training
from shuffleformer.tasks.findings import Metrics
from shuffleformer.tasks.registry import TASKS
from shuffleformer.teachers.adapter import AdaptedTeacher
from shuffleformer.teachers.donors.base import Donor
from shuffleformer.teachers.donors.factory import open_donor
from shuffleformer.teachers.factory import open_teacher
from shuffleformer.training.feed import feed
from shuffleformer.training.loop import Judge, Loop
from shuffleformer.training.precision import settle_precision
from shuffleformer.training.progress import Progress
from shuffleformer.training.request import check_shares
from shuffleformer.training.run_folder import RunFolder
from shuffleformer.training.step.distillation import score_backbone
from shuffleformer.training.step.learner import Learner

MAX_HELD_OUT = 128
FIT_EPOCH = 2**20  # its views are none that the distillation sees


def pretrain(
    data: str | Path | list[str | Path] | None = None,
    out: str | Path | None = None,
    *,
    config: str | Path | None = None,
    resume: bool = False,
    **settings: Any,
) -> Metrics:
    """Make general weights by distilling a trained ConvNeXt, the donor, on unlabelled photos.

    Under torchrun, every process calls this.

    Args:
        data: One or more folders of photos.
        out: The run folder to create.
        config: A YAML file of settings.
        resume: Continue the run in `out`, if there is one.
        **settings: The flags of `shuffleformer pretrain`, as in `steps=500`. They override `config`.

    Returns:
        The best evaluation. Its `similarity` is the cosine to the donor's features on held-out photos, in percent.
    """
    ranks = Ranks.join()
    asked, record, run = settle(settings | {"data": data, "out": out}, config, resume, ranks)
    hardware = choose_hardware(asked.device, asked.precision, ranks)
    dataset = _open_images(asked)
    donor = open_donor(asked.donor, asked.image_size)
    teacher = open_teacher(asked.teacher) if asked.teacher else None
    saved = ranks.on_first(run.read_state)
    start = _open_start(asked, donor) if asked.init and not saved else None
    spec = saved[1].spec if saved else start[0] if start else heir(donor, asked.model)

    loop_config = asked.for_loop(len(dataset))
    if teacher:
        loop_config = loop_config.replacing(teacher_size=asked.image_size if teacher.takes_any_size else teacher.size)
    hardware = settle_precision(hardware, loop_config, spec, saved[1] if saved else None)
    check_shares(loop_config, ranks.size, must_be_even=False)
    inputs = {"data": dataset.fingerprint(), "donor": donor.digest(), "teacher": teacher.digest() if teacher else ""}
    progress = saved[1] if saved else Progress(spec=spec, inputs=inputs, precision=hardware.precision)
    _check_same_inputs(inputs, progress, run, ranks)
    task = TASKS[spec.task].training(loop_config, dataset, spec)
    workers = hardware.default_workers() if asked.workers is None else asked.workers
    say(f"Data    {len(dataset)} photos, and {len(dataset.val)} held out")
    say(f"Model   {spec.architecture} from {asked.init or asked.donor}, on {hardware}")

    with ExitStack() as stack:
        ranks.on_first(lambda: stack.enter_context(run.writing(record)))
        torch.manual_seed(asked.seed)
        network: Any = spec.build(drop_path_rate=0.0)
        if not saved:
            fit = partial(_fit, task, donor, asked.fit_views, run.path / ".streams", hardware, workers)
            weights = start[1] if start else ranks.on_first(fit)
            network.load_state_dict(deepen(weights, [len(stage.blocks) for stage in network.stages]))
        adapted = AdaptedTeacher(teacher, spec, loop_config, hardware) if teacher else None
        objective: Any = Pretraining(task, network, hardware, donor, adapted, asked.frozen_stages, asked.scales)
        if not saved:
            objective.find_centre(_views(task, 2, replace(hardware, ranks=ALONE), 0))
        learner = Learner(objective)
        if saved:
            learner.load_state(saved[0])
            say(f"Resuming after step {progress.step}.")
        elif not start:
            ranks.on_first(partial(write_model, run.path / "fitted", spec, network))
            ranks.on_first(lambda: run.write_state(learner.state(), progress))
        del saved, start  # copies of the weights, which would stay for the whole run
        if asked.cache_gb:
            task.images.use_cache(asked.cache_gb, workers)
        ranks.gather(None)  # wait for the slowest machine here, since NCCL has less patience
        judge = Judge("similarity", partial(score_backbone, objective, workers))
        best = Loop(learner, judge, run, progress, workers).finish()
    say(f"The best model, from step {best['step']}, is in {run.path / 'best'}. See {run.path / 'report.html'}")
    return best


def _open_images(config: PretrainConfig) -> Dataset:
    if not config.data:
        raise UserError("Give --data, one or more folders of photos.")
    folders = map(open_images, config.data)
    images = reduce(operator.add, (part.seen_with(choose_pixel_rules(part, config.bands)) for part in folders))
    if len(images) < 2:
        raise UserError(f"{images.root} has one photo. Pretraining needs thousands, and two to run at all.")
    whole = Split.unlabelled(images)
    held = hold_out([0] * len(whole), min(0.1, MAX_HELD_OUT / len(whole)), config.seed)
    return Dataset(default_task(), whole.subset(set(range(len(whole))) - held), whole.subset(held), [], np.zeros(0), {})


def _open_start(config: PretrainConfig, donor: Donor) -> tuple[ModelSpec, State]:
    """The model to build, which is as deep as that of --init unless --model is deeper, and the weights."""
    own, network = open_model(str(config.init))
    is_named_size = own.architecture in heirs(donor) and not own.arguments
    spec = heir(donor, config.model or (own.architecture if is_named_size else None))
    is_plain = own.task == spec.task and own.architecture in SIZES and own.arguments.keys() <= {"depths", "dims"}
    if not (is_plain and own.classes == spec.classes and can_grow(*_shape(own), *_shape(spec))):
        raise UserError(
            f"--init {config.init} does not have the shape of {spec.architecture} and the classes of the donor.\n"
            "Give a model that pretrain made from the same --donor, and no smaller --model."
        )
    return spec, network.state_dict()


def _shape(spec: ModelSpec) -> tuple[Any, Any]:
    arguments = SIZES[spec.architecture] | spec.arguments
    return arguments["depths"], arguments["dims"]


def _check_same_inputs(inputs: dict[str, str], progress: Progress, run: RunFolder, ranks: Ranks) -> None:
    if any(other != inputs for other in ranks.gather(inputs)):
        raise UserError("The machines do not have the same photos, donor and teacher. Give each the same files.")
    for name, digest in inputs.items():
        if progress.inputs[name] != digest:
            raise UserError(
                f"What --{name} holds has changed since the run began.\n"
                f"Restore it, or start a new run from this one with --init {run.path / 'last'}."
            )


def _fit(task: Training, donor: Donor, views: int, folder: Path, hardware: Hardware, workers: int) -> State:
    """In one process, and never in fp16, which the sums would overflow."""
    hardware = replace(hardware, ranks=ALONE, precision=hardware.precision.replace("fp16", "fp32"))
    student, count = task.spec.build(drop_path_rate=0.0), -(-views // CHUNK)
    say(f"Fitting on {count * CHUNK} views.")
    folder.mkdir(exist_ok=True)
    try:
        inherit(student, donor, _views(task, chunks_needed(count), hardware, workers), count, folder, hardware)
    finally:
        shutil.rmtree(folder)
    return {name: tensor.cpu() for name, tensor in student.state_dict().items()}


def _views(task: Training, count: int, hardware: Hardware, workers: int) -> Iterator[Tensor]:
    config = task.config.replacing(batch_size=CHUNK, teacher_size=None, rand_augment=None, mixup=0)
    task, first = type(task)(config, task.data, task.spec), FIT_EPOCH * config.steps_per_epoch(len(task))
    for batch in feed(task, hardware, workers, range(first, first + count)):
        if batch.keys:
            yield task.prepare(*(send(tensor, hardware.device) for tensor in batch.tensors))[0]
