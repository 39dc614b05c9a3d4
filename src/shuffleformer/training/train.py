"""The train command: Request, Dataset, Plan, Learner, Loop. No step calls an earlier one."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from shuffleformer.console import say
from shuffleformer.datasets.opening import open_dataset
from shuffleformer.datasets.sides import Past
from shuffleformer.errors import UserError
from shuffleformer.hardware import Hardware
from shuffleformer.ranks import Ranks
from shuffleformer.tasks.findings import Metrics
from shuffleformer.teachers.opening import open_teacher
from shuffleformer.training.assembly import assemble, judge_of
from shuffleformer.training.calibrating import calibrate_run
from shuffleformer.training.examples import draw_examples
from shuffleformer.training.initial_weights import choose_start
from shuffleformer.training.loop import Judge, Loop
from shuffleformer.training.plan import make_plan
from shuffleformer.training.request import Request, check_shares, gather_settings
from shuffleformer.training.resuming import check_same_inputs, make_request
from shuffleformer.training.run_folder import Progress, RunFolder
from shuffleformer.training.step.learner import Learner
from shuffleformer.training.step.objective import Objective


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
    request = make_request(asked, run, resume, ranks)
    hardware = Hardware.choose(request.settings.device, request.settings.precision, ranks).for_training()
    saved = ranks.on_first(run.read_state)
    if saved and request.settings.precision == "auto":
        hardware = hardware.resuming(saved[1].precision)
    request, start = (request, None) if saved else choose_start(request, ranks)
    teacher = open_teacher(request.settings.teacher) if request.settings.teacher else None
    # A resumed run's model is the one that it saved.
    known = saved[1].spec if saved else start.spec if start else None
    dataset = open_dataset(request.settings, Past(known, is_own=bool(saved)))
    request.check_same_settings(len(dataset), f"start a new run from this one with --init {run.path}")

    plan = make_plan(request, dataset, hardware.device.type == "cpu", known, teacher)
    check_shares(plan.config, ranks.size, must_be_even=False)
    fingerprint = dataset.fingerprint(saved[1].inputs["data"] if saved else "")
    inputs = {"data": fingerprint, "teacher": teacher.digest() if teacher else ""}
    progress = saved[1] if saved else Progress(spec=plan.spec, inputs=inputs, precision=hardware.precision)
    check_same_inputs(progress, inputs, dataset.classes, plan.config, ranks)

    learner = assemble(replace(plan, spec=progress.spec), dataset, start, teacher, hardware, is_new=not saved)
    if saved:
        learner.load_state(saved[0])
        say(f"Resuming after step {progress.step}.")
    else:
        progress.head_temperature = learner.objective.head_temperature
    del saved, start  # copies of the weights, which would stay for the whole run
    return run_loop(request, learner, judge_of, run, progress)


def run_loop(
    request: Request, learner: Learner, judge: Callable[[Objective, int], Judge], run: RunFolder, progress: Progress
) -> Metrics:
    """Take the run folder, and train to the end. `judge` gets what is to be scored, and the number of workers."""
    task, hardware = learner.objective.task, learner.objective.hardware
    config, ranks = task.config, hardware.ranks
    batch_bytes = config.batch_size * sum(tensor[0].nbytes for tensor in task.blank_batch())
    workers = hardware.default_workers(batch_bytes) if config.workers is None else config.workers
    steps_left = config.total_steps(len(task)) - progress.step
    # A finished run is left as it is.
    record = request.stored if request.stored and not steps_left else request.to_store(config)
    with ExitStack() as stack:
        ranks.on_first(lambda: stack.enter_context(run.writing(record)))
        ranks.on_first(lambda: run.show_examples(draw_examples(task)))
        # Building the cache is a pass over the dataset, which a shorter run would not win back.
        if config.cache_gb or steps_left >= 3 * config.steps_per_epoch(len(task)):
            task.photos.use_cache(config.cache_gb, workers)
        ranks.gather(None)  # wait for the slowest machine here, since NCCL has less patience
        best = Loop(learner, judge(learner.result, workers), run, progress, workers).finish()
        if config.calibrate and config.task != "segment" and task.data.classes:
            ranks.on_first(lambda: calibrate_run(run, progress, best["step"], learner.objective, workers))
    say(f"The best model, from step {best['step']}, is in {run.path / 'best'}. See {run.path / 'report.html'}")
    return best
