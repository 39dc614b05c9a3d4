"""The train command: a request, its data and their study, a plan; and then the head alone, or the loop in PyTorch."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shuffleformer.config.settings import TrainConfig
from shuffleformer.console import say
from shuffleformer.engines.base import Job
from shuffleformer.engines.registry import open_runner
from shuffleformer.errors import UserError, is_installed, needs_extra
from shuffleformer.ranks import Ranks
from shuffleformer.store.saved import Saved
from shuffleformer.study.features import FrozenFeatures
from shuffleformer.tasks.findings import Metrics
from shuffleformer.tasks.registry import TASKS
from shuffleformer.training.data import open_dataset
from shuffleformer.training.head_alone import fit_head_alone
from shuffleformer.training.plan import make_plan
from shuffleformer.training.progress import Progress, best_of
from shuffleformer.training.request import Request, gather_settings
from shuffleformer.training.resuming import check_same_inputs, make_request
from shuffleformer.training.run_folder import RunFolder
from shuffleformer.training.start import at_given_size, choose_start
from shuffleformer.training.studying import Studying

if TYPE_CHECKING:
    from shuffleformer.teachers.base import Teacher


def train(
    data: str | Path | None = None,
    out: str | Path | None = None,
    *,
    config: str | Path | None = None,
    resume: bool = False,
    **settings: Any,
) -> Metrics:
    """Train a classifier, segmenter or detector, as `shuffleformer train` does.

    The task is detected from the labels, and training starts from the pretrained weights by default. Under torchrun,
    call it in every process.

    Args:
        data: The folder of images and labels.
        out: The run folder to create. It gets the models best/ and last/, and report.html.
        config: A YAML file of settings. `settings` override it, and it overrides the recipe's defaults.
        resume: Continue the run in `out` from its last saved step, or start one if there is none. Without this, a
            folder that already holds a run is refused.
        **settings: Any flag of `shuffleformer train`, with underscores, as in `epochs=8, image_size=64, flip=False`.

    Returns:
        The validation metrics of the best model, as `evaluate` returns them, with its `step` and `epoch`.
    """
    ranks = Ranks.join()
    asked = gather_settings(settings | {"data": data, "out": out}, config)
    if asked.out is None:
        raise UserError("Give --out, the run folder to write.")
    run = RunFolder(asked.out)
    request = make_request(asked, run, resume, ranks)
    best = _begin(request, run, ranks)()
    say(f"The best model, from step {best['step']}, is in {run.path / 'best'}. See {run.path / 'report.html'}")
    return best


def _begin(request: Request, run: RunFolder, ranks: Ranks) -> "partial[Metrics]":
    """What is left to do. Copies of the weights that only the beginning needs end with this call."""
    if not (request.settings.freeze or is_installed("torch")):
        raise UserError(
            f"Training the whole network {needs_extra('torch')}\nOr add --freeze, to fit a classifier's head."
        )
    saved = ranks.on_first(run.read_state)
    request, start = (request, None) if saved else choose_start(request, ranks)
    config, features = request.settings, None
    if start:
        job = Job(
            at_given_size(start, config),
            precision=config.inference_precision,
            device=config.device,
            pixels=0,
            ranks=ranks,
        )
        features = FrozenFeatures(partial(open_runner, job), config.workers)
    # Only a new run's recipe asks.
    on_cpu = bool(saved) or (
        features.runner.device == "cpu" if features and config.freeze else _trains_on_cpu(config, ranks)
    )
    teacher = _open_teacher(config)
    # A resumed run's model is the one that it saved.
    known = saved[1].spec if saved else start.spec if start else None
    studying = Studying(features, on_cpu, ranks)
    dataset = open_dataset(config, resumed=known) if saved else open_dataset(config, known, studying=studying)
    request.check_same_settings(len(dataset), f"start a new run from this one with --init {run.path}")
    if saved and not saved[0]:  # a finished run that has kept its weights once
        check_same_inputs(saved[1], saved[1].inputs | {"data": dataset.fingerprint()}, dataset.classes, config, ranks)
        ranks.on_first(run.check_best)
        score = saved[1].best_by or TASKS[config.task].score_for_best
        return partial(best_of, ranks.on_first(run.read_metrics), score, later_wins=config.fit_head)
    plan = make_plan(request, dataset, on_cpu, known, teacher)
    progress = Progress(spec=plan.spec, inputs={}, notes=dataset.studied.notes, val_groups=dataset.studied.val_groups)

    is_alone = not plan.config.total_steps(len(dataset)) and TASKS[dataset.task].head and ranks.size == 1
    if is_alone and isinstance(start, Saved) and features and features.runner.name == "native":
        with run.writing(request.to_store(plan.config)):
            fit_head_alone(plan, dataset, start, features, run, progress)
        return partial(lambda: run.read_metrics()[-1])
    from shuffleformer.training.assembly import prepare_loop

    return prepare_loop(request, plan, dataset, start, features, teacher, run, saved or (None, progress), ranks)


def _trains_on_cpu(config: TrainConfig, ranks: Ranks) -> bool:
    from shuffleformer.engines.training import choose_hardware

    return choose_hardware(config.device, config.precision, ranks).device.type == "cpu"


def _open_teacher(config: TrainConfig) -> "Teacher | None":
    """Not the donor: only the plan says whether that teaches, and at what size."""
    if not config.teacher or config.distil:
        return None
    from shuffleformer.teachers.factory import open_teacher

    return open_teacher(config.teacher)
