"""The train command: from what the user gave to a running loop."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch

from shuffleformer.config.settings import TrainConfig
from shuffleformer.console import say
from shuffleformer.errors import UserError, some_of
from shuffleformer.hardware import Hardware
from shuffleformer.inference.cost import count_parameters
from shuffleformer.ranks import Ranks
from shuffleformer.store.sources import open_model
from shuffleformer.tasks.base import Training, Views
from shuffleformer.tasks.findings import Metrics
from shuffleformer.tasks.registry import INFERENCE, TRAINING
from shuffleformer.training.distillation import Distillation, score_backbone
from shuffleformer.training.learner import Learner
from shuffleformer.training.loop import Judge, Loop
from shuffleformer.training.network import Trained, build_network, open_start, specify
from shuffleformer.training.objective import Objective
from shuffleformer.training.request import (
    as_resumed,
    check_same_settings,
    check_shares,
    gather_settings,
    resolve,
    to_store,
)
from shuffleformer.training.run_folder import Progress, RunFolder
from shuffleformer.training.sources import read_sources, settle_sources
from shuffleformer.training.teacher import Teacher, choose_teacher_size, weights_digest


def train(
    data: str | Path | None = None,
    out: str | Path | None = None,
    *,
    config: str | Path | None = None,
    resume: bool = False,
    **settings: Any,
) -> Metrics:
    """Train on `data` into the run folder `out`, and return the metrics of the best evaluation.

    `settings` are the flags of `shuffleformer train`, as in `epochs=8, image_size=64`. They override the YAML file
    `config`, which overrides the recipe. Under torchrun, every process calls this.
    """
    ranks = Ranks.join()
    asked = gather_settings(settings | {"data": data, "out": out}, config)
    if asked.out is None:
        raise UserError("Give --out, the run folder to write.")
    run = RunFolder(asked.out)
    if not ranks.on_first(run.is_used):
        if "batch_size" in asked.given():
            check_shares(asked, ranks.size, must_be_even=True)
        return _launch(asked, None, run, ranks)
    stored = ranks.on_first(run.read_config)
    if not resume:
        raise UserError(f"{run.path} already holds a run. Go on with it by adding --resume, or choose another --out.")
    return _launch(asked, stored, run, ranks)


def _launch(asked: TrainConfig, stored: TrainConfig | None, run: RunFolder, ranks: Ranks) -> Metrics:
    config = as_resumed(asked, stored) if stored else settle_sources(asked)
    hardware = Hardware.choose(config.device, config.precision, ranks)
    if hardware.device.type == "cuda":
        torch.cuda.set_device(hardware.device)
        torch.backends.cudnn.benchmark = True
    saved = ranks.on_first(run.read_state)
    start = None if saved else open_start(config)
    teacher = open_model(config.teacher) if config.teacher else None
    data = read_sources(config)
    if stored:
        check_same_settings(asked, stored, len(data), f"start a new run from this one with --init {run.path}")
    else:
        config = resolve(config, data, start[0] if start else None, hardware)
        config = config.with_defaults(teacher_size=teacher and choose_teacher_size(config, teacher[0]))
    check_shares(config, ranks.size, must_be_even=False)

    inputs = {"data": data.fingerprint(), "teacher": weights_digest(teacher[1]) if teacher else ""}
    if any(other != (inputs, data.classes) for other in ranks.gather((inputs, data.classes))):
        raise UserError("The machines do not have the same data and teacher. Give each the same files.")
    progress = saved[1] if saved else Progress(spec=specify(config, data, start[0] if start else None), inputs=inputs)
    _check_unchanged(progress, inputs, data.classes, config)

    task = TRAINING[config.task](config, data, progress.spec)
    torch.manual_seed(config.seed)
    learner = Learner(_objective(task, start, teacher, hardware))
    _announce(learner.objective)
    if saved:
        learner.load_state(saved[0])
        say(f"Resuming after step {progress.step}.")
    del saved, start  # copies of the weights, which would stay for the whole run

    workers = hardware.default_workers() if config.workers is None else config.workers
    steps_left = config.total_steps(len(data)) - progress.step
    record = stored if stored and not steps_left else to_store(config, stored)  # a finished run is left as it is
    with ExitStack() as stack:
        ranks.on_first(lambda: stack.enter_context(run.writing(record)))
        # Building the cache is a pass over the data, which a shorter run would not win back.
        if config.cache_gb or steps_left >= 3 * config.steps_per_epoch(len(data)):
            task.photos.use_cache(config.cache_gb, workers)
        ranks.gather(None)  # wait for the slowest machine here, since NCCL has less patience
        best = Loop(learner, _judge(learner.result, workers), run, progress, workers).finish()
    say(f"The best model, from step {best['step']}, is in {run.path / 'best'}. See {run.path / 'report.html'}")
    return best


def _check_unchanged(progress: Progress, inputs: dict[str, str], classes: list[str], config: TrainConfig) -> None:
    fix = f"Restore it, or start a new run from this one with --init {config.out}."
    if (progress.inputs["data"], progress.spec.classes) != (inputs["data"], classes):
        raise UserError(
            f"The data in {config.data or config.unlabelled} has changed since the run began: "
            f"files were added, removed, renamed or edited.\n{fix}"
        )
    if progress.inputs["teacher"] != inputs["teacher"]:
        raise UserError(f"--teacher {config.teacher} does not have the weights that the run began with.\n{fix}")


def _objective(task: Training, start: Trained | None, teacher: Trained | None, hardware: Hardware) -> Objective:
    network = build_network(task.config, task.spec, start)
    if teacher is None:
        return Objective(task, network, hardware)
    return Distillation(task, network, hardware, Teacher(*teacher, task.spec, task.config, hardware))


def _judge(result: Objective, workers: int) -> Judge:
    spec = result.task.spec
    if isinstance(result, Distillation) and not spec.classes:
        return Judge("similarity", partial(score_backbone, result, workers))
    inference = INFERENCE[spec.task](spec, result.network, result.hardware, workers, Views())
    return Judge(inference.score, partial(inference.evaluate, silent=True))


def _announce(objective: Objective) -> None:
    config, data = objective.task.config, objective.task.data
    steps = config.total_steps(len(data))
    size = "×".join(map(str, config.image_size))
    unlabelled = f", {len(data.unlabelled)} unlabelled" if data.unlabelled else ""
    say(f"Data    {len(data.train)} training{unlabelled} and {len(data.val)} validation images")
    if data.classes:
        say(f"Classes {len(data.classes)}: {some_of(data.classes)}")
    millions = count_parameters(objective.network) / 1e6
    say(f"Model   {objective.task.spec.architecture}, {millions:.1f}M parameters, on {objective.hardware}")
    if isinstance(objective, Distillation):
        matched = "features and logits" if objective.teacher.knows_classes else "features"
        say(f"Teacher {config.teacher} at {'×'.join(map(str, config.teacher_size or ()))} px: its {matched}")
    say(
        f"Recipe  {config.recipe}: {steps / config.steps_per_epoch(len(data)):.4g} epochs ({steps} steps), "
        f"batch {config.batch_size}, {size} px, {config.optimizer} at {config.lr:g}"
    )
