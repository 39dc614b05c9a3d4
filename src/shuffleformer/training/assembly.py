"""From a plan to the parts that the loop drives."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from shuffleformer.console import say
from shuffleformer.datasets.dataset import Dataset, Split
from shuffleformer.engines.pytorch import TorchRunner
from shuffleformer.engines.training import choose_hardware
from shuffleformer.hardware import Hardware
from shuffleformer.inference.cost import count_parameters
from shuffleformer.ranks import Ranks
from shuffleformer.store.model_folder import read_network
from shuffleformer.store.saved import Saved
from shuffleformer.store.trained import Trained
from shuffleformer.study.features import FrozenFeatures
from shuffleformer.tasks.findings import Evaluation, Metrics
from shuffleformer.tasks.inference import OnUnreadable, Views
from shuffleformer.tasks.registry import TASKS
from shuffleformer.teachers.adapter import AdaptedTeacher
from shuffleformer.teachers.base import Teacher
from shuffleformer.teachers.donors.factory import open_donor
from shuffleformer.training.calibrating import calibrate_run
from shuffleformer.training.dense_head import fit_dense_head
from shuffleformer.training.loop import Judge, Loop
from shuffleformer.training.network import build_network
from shuffleformer.training.network_head import fit_network_head
from shuffleformer.training.plan import Plan, announce
from shuffleformer.training.precision import settle_precision
from shuffleformer.training.progress import Progress
from shuffleformer.training.request import Request, check_shares
from shuffleformer.training.resuming import check_same_inputs
from shuffleformer.training.run_folder import RunFolder
from shuffleformer.training.start import Start
from shuffleformer.training.step.distillation import Distillation, DonorDistillation, score_backbone
from shuffleformer.training.step.learner import Learner
from shuffleformer.training.step.objective import Objective
from shuffleformer.training.teacher_fit import prepare_teacher


def prepare_loop(
    request: Request,
    plan: Plan,
    data: Dataset,
    start: "Start | None",
    features: FrozenFeatures | None,
    teacher: Teacher | None,
    run: RunFolder,
    state: tuple[dict[str, Tensor] | None, Progress],
    ranks: Ranks,
) -> "partial[Metrics]":
    """The rest of the run. A run that is not new has tensors in its `state`, and gets all its weights from those."""
    (tensors, progress), config = state, plan.config
    if config.distil:
        teacher = open_donor(str(config.teacher), config.teacher_size or ())
    hardware = choose_hardware(config.device, config.precision, ranks)
    hardware = settle_precision(hardware, config, plan.spec, progress if tensors else None)
    check_shares(config, ranks.size, must_be_even=False)
    inputs = {"data": data.fingerprint(), "teacher": teacher.digest() if teacher else ""}
    if not tensors:
        progress.inputs, progress.precision = inputs, hardware.precision
    check_same_inputs(progress, inputs, data.classes, config, ranks)

    objective = _objective(plan := replace(plan, spec=progress.spec), data, start, teacher, hardware)
    if not tensors and config.fit_head and plan.spec.is_dense:
        fit_dense_head(objective.task, objective.network, hardware)
    elif features and config.fit_head:
        progress.head_temperature = fit_network_head(plan, data, objective.network, features, hardware)
    if not tensors and isinstance(objective, Distillation):
        prepare_teacher(objective)
    learner = Learner(objective)
    if tensors:
        learner.load_state(tensors)
        say(f"Resuming after step {progress.step}.")
    return partial(_run_loop, request, learner, run, progress)


def _objective(
    plan: Plan, data: Dataset, start: "Start | None", teacher: Teacher | None, hardware: Hardware
) -> Objective:
    config, task = plan.config, TASKS[plan.config.task].training(plan.config, data, plan.spec)
    trained = Trained(start.spec, read_network(start).eval()) if isinstance(start, Saved) else start
    torch.manual_seed(config.seed)
    network = build_network(config, plan.spec, trained)
    if teacher is None:
        announce(plan, data, count_parameters(network), str(hardware))
        return Objective(task, network, hardware)
    adapted = AdaptedTeacher(teacher, plan.spec, config, hardware)
    objective = (DonorDistillation if config.distil else Distillation)(task, network, hardware, adapted)
    name = f"{str(config.teacher).partition('@')[0]}, the source of the weights," if config.distil else config.teacher
    matched = "features and logits" if adapted.knows_classes or objective.teacher_head is not None else "features"
    line = f"{name} at {'×'.join(map(str, config.teacher_size or ()))} px: distilling its {matched}"
    announce(plan, data, count_parameters(network), str(hardware), line)
    return objective


def _judge(result: Objective, workers: int) -> Judge:
    spec, hardware = result.task.spec, result.hardware
    if isinstance(result, Distillation) and not spec.classes:
        return Judge("similarity", partial(score_backbone, result, workers))
    runner = TorchRunner(spec, result.network, hardware)
    inference = TASKS[spec.task].inference(runner, workers, Views(), hardware.ranks)

    def evaluate(examples: Split, on_unreadable: OnUnreadable) -> Evaluation:
        result.task.before_evaluation(result.network, runner, hardware.ranks)
        return inference.evaluate(examples, on_unreadable, silent=True)

    return Judge(TASKS[spec.task].score_for_best, evaluate)


def _run_loop(request: Request, learner: Learner, run: RunFolder, progress: Progress) -> Metrics:
    """Take the run folder, and train to the end."""
    task, hardware = learner.objective.task, learner.objective.hardware
    config, ranks = task.config, hardware.ranks
    batch_bytes = config.batch_size * sum(tensor[0].nbytes for tensor in task.blank_batch())
    workers = hardware.default_workers(batch_bytes) if config.workers is None else config.workers
    steps_left = config.total_steps(len(task)) - progress.step
    # A finished run is left as it is.
    is_finished = bool(request.stored and not steps_left and ranks.on_first(run.read_metrics))
    with ExitStack() as stack:
        record = request.stored if request.stored and is_finished else request.to_store(config)
        ranks.on_first(lambda: stack.enter_context(run.writing(record)))
        if not is_finished:
            ranks.on_first(lambda: run.show_data(task.data, task.examples() if task.data.classes else []))
        # Building the cache is a pass over the dataset, which a shorter run would not win back.
        if config.cache_gb or steps_left >= 3 * config.steps_per_epoch(len(task)):
            task.images.use_cache(config.cache_gb, workers)
        ranks.gather(None)  # wait for the slowest machine here, since NCCL has less patience
        best = Loop(learner, _judge(learner.result, workers), run, progress, workers).finish()
        if config.calibrate and task.data.classes and (task.calibrates or TASKS[config.task].head):
            ranks.on_first(lambda: calibrate_run(run, progress, best, task, str(hardware.device), workers))
        if config.freeze and not is_finished:
            ranks.on_first(lambda: run.keep_weights_once(best, progress))
    return best
