"""The pretrain command: inherit from a Swin by least squares, then distil it through the training loop."""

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
from shuffleformer.datasets.holdout import hold_out
from shuffleformer.datasets.opening import unlabelled_images
from shuffleformer.datasets.targets import UNLABELLED, ClassIds
from shuffleformer.errors import UserError
from shuffleformer.hardware import Hardware, send
from shuffleformer.models.inheritance import State, can_grow, deepen
from shuffleformer.pretraining.donors import Donor, open_donor
from shuffleformer.pretraining.fit import CHUNK, inherit
from shuffleformer.pretraining.objective import Inheritance, relative_optimizers
from shuffleformer.pretraining.request import settle
from shuffleformer.ranks import ALONE, Ranks
from shuffleformer.store.model_folder import write_model
from shuffleformer.store.opening import open_model
from shuffleformer.store.spec import ModelSpec
from shuffleformer.tasks.base import Training
from shuffleformer.tasks.classification.training import ClassifierTraining
from shuffleformer.tasks.findings import Metrics
from shuffleformer.teachers.opening import open_teacher
from shuffleformer.training.feed import feed
from shuffleformer.training.loop import Judge, Loop
from shuffleformer.training.request import check_shares
from shuffleformer.training.run_folder import Progress, RunFolder
from shuffleformer.training.step.distillation import score_backbone
from shuffleformer.training.step.learner import Learner
from shuffleformer.training.step.lesson import Lesson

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
    """Make weights from a Swin and the unlabelled photos in the folders `data`. Returns the best evaluation.

    `settings` are the flags of `shuffleformer pretrain`, as in `steps=500`. They override the YAML file `config`.
    Under torchrun, every process calls this.
    """
    ranks = Ranks.join()
    asked, record, run = settle(settings | {"data": data, "out": out}, config, resume, ranks)
    hardware = Hardware.choose(asked.device, asked.precision, ranks).for_training()
    photos = _open_photos(asked)
    donor = open_donor(asked.donor, asked.image_size)
    teacher = open_teacher(asked.teacher) if asked.teacher else None
    saved = ranks.on_first(run.read_state)
    start = _open_start(asked, donor) if asked.init and not saved else None
    spec = saved[1].spec if saved else start[0] if start else donor.heir(asked.model)

    loop_config = asked.for_loop(len(photos))
    if teacher:
        loop_config = loop_config.replacing(teacher_size=asked.image_size if teacher.takes_any_size else teacher.size)
    check_shares(loop_config, ranks.size, must_be_even=False)
    inputs = {"data": photos.fingerprint(), "donor": donor.digest(), "teacher": teacher.digest() if teacher else ""}
    progress = saved[1] if saved else Progress(spec=spec, inputs=inputs)
    _check_same_inputs(inputs, progress, run, ranks)
    task = ClassifierTraining(loop_config, photos, spec)
    workers = hardware.default_workers() if asked.workers is None else asked.workers
    say(f"Data    {len(photos)} photos, and {len(photos.val)} held out")
    say(f"Model   {spec.architecture} from {asked.init or asked.donor}, on {hardware}")

    with ExitStack() as stack:
        ranks.on_first(lambda: stack.enter_context(run.writing(record)))
        torch.manual_seed(asked.seed)
        network: Any = spec.build(drop_path_rate=0.0)
        if not saved:
            fit = partial(_fit, task, donor, asked.fit_views, run.path / ".streams", hardware, workers)
            weights = start[1] if start else ranks.on_first(fit)
            network.load_state_dict(deepen(weights, [len(stage.blocks) for stage in network.stages]))
        lesson = Lesson(teacher, spec, loop_config, hardware) if teacher else None
        objective: Any = Inheritance(task, network, hardware, donor, lesson, asked.frozen_stages)
        if saved:
            objective.sizes.copy_(saved[0]["trained.sizes"])
        else:
            objective.find_centre(_views(task, 2, replace(hardware, ranks=ALONE), 0))
        learner = Learner(objective, relative_optimizers)
        if saved:
            learner.load_state(saved[0])
            say(f"Resuming after step {progress.step}.")
        elif not start:
            ranks.on_first(partial(write_model, run.path / "fitted", spec, network))
            ranks.on_first(lambda: run.write_state(learner.state(), progress))
        del saved, start  # copies of the weights, which would stay for the whole run
        if asked.cache_gb:
            task.photos.use_cache(asked.cache_gb, workers)
        ranks.gather(None)  # wait for the slowest machine here, since NCCL has less patience
        judge = Judge("similarity", partial(score_backbone, objective, workers))
        best = Loop(learner, judge, run, progress, workers).finish()
    say(f"The best model, from step {best['step']}, is in {run.path / 'best'}. See {run.path / 'report.html'}")
    return best


def _open_photos(config: PretrainConfig) -> Dataset:
    if not config.data:
        raise UserError("Give --data, one or more folders of photos.")
    images = reduce(operator.add, (unlabelled_images(folder, config.bands).images for folder in config.data))
    if len(images) < 2:
        raise UserError(f"{images.root} has one photo. Pretraining needs thousands, and two to run at all.")
    whole = Split(images, ClassIds(np.full(len(images), UNLABELLED), []))
    held = hold_out([0] * len(whole), min(0.1, MAX_HELD_OUT / len(whole)), config.seed)
    return Dataset("classify", whole.subset(set(range(len(whole))) - held), whole.subset(held), [], np.zeros(0), {})


def _open_start(config: PretrainConfig, donor: Donor) -> tuple[ModelSpec, State]:
    """The model to build, which is as deep as that of --init unless --model is deeper, and the weights."""
    own, network = open_model(str(config.init))
    is_named_size = own.architecture in donor.heirs and not own.arguments
    spec = donor.heir(config.model or (own.architecture if is_named_size else None))
    is_plain = own.task == "classify" and own.architecture in SIZES and own.arguments.keys() <= {"depths", "dims"}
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
    student = hardware.place(donor.heir(None).build()).eval()
    hardware.place(donor.network)
    count = -(-views // CHUNK)
    say(f"Fitting on {count * CHUNK} views.")
    folder.mkdir(exist_ok=True)
    try:
        inherit(student, donor.network, _views(task, count, hardware, workers), count, folder, hardware)
    finally:
        shutil.rmtree(folder)
    return {name: tensor.cpu() for name, tensor in student.state_dict().items()}


def _views(task: Training, count: int, hardware: Hardware, workers: int) -> Iterator[Tensor]:
    config = task.config.replacing(batch_size=CHUNK, teacher_size=None, rand_augment=None, mixup=0)
    task, first = ClassifierTraining(config, task.data, task.spec), FIT_EPOCH * config.steps_per_epoch(len(task))
    for batch in feed(task, hardware, workers, range(first, first + count)):
        if batch.keys:
            yield task.prepare(*(send(tensor, hardware.device) for tensor in batch.tensors))[0]
