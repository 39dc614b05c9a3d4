"""The train command: from what the user gave to a running loop."""

import statistics
from pathlib import Path
from typing import Any

import torch

from shuffleformer.config.files import read_config
from shuffleformer.config.recipes import Situation, apply_recipe, settle_task
from shuffleformer.config.settings import TrainConfig, flag
from shuffleformer.console import say
from shuffleformer.data.images import sample_sizes
from shuffleformer.data.mask_folders import MaskFolders
from shuffleformer.data.splits import data_folder
from shuffleformer.errors import UserError, some_of
from shuffleformer.hardware import Hardware
from shuffleformer.inference.cost import count_parameters
from shuffleformer.models.factory import has_fixed_size
from shuffleformer.tasks.base import Metrics, Training, TrainingData, Views
from shuffleformer.tasks.registry import INFERENCE, TRAINING
from shuffleformer.training.learner import Learner
from shuffleformer.training.loop import Loop, Progress
from shuffleformer.training.network import Trained, build_network, open_start, specify
from shuffleformer.training.run_folder import RunFolder

_FILE_SETTINGS = ("data", "class_names", "color_table")
# These say where and how to compute, not what, so a resumed run may change them.
_MACHINE_SETTINGS = (*_FILE_SETTINGS, "out", "device", "precision", "workers", "accumulate")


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
    `config`, which overrides the recipe.
    """
    asked = TrainConfig.of({k: v for k, v in (settings | {"data": data, "out": out}).items() if v is not None})
    if config is not None:
        asked = asked.with_defaults(**read_config(Path(config).expanduser()).given())
    if asked.out is None:
        raise UserError("Give --out, the run folder to write.")
    run = RunFolder(asked.out)
    if not run.is_used():
        return _launch(asked, run, is_resolved=False)
    if not resume:
        raise UserError(f"{run.path} already holds a run. Go on with it by adding --resume, or choose another --out.")
    return _launch(_as_resumed(asked, run), run, is_resolved=True)


def _as_resumed(asked: TrainConfig, run: RunFolder) -> TrainConfig:
    stored, given = run.read_config(), asked.given()
    machine = {name: given.pop(name) for name in _MACHINE_SETTINGS if name in given}
    changed = [f"{flag(k)} was {getattr(stored, k)}, now {v}" for k, v in given.items() if v != getattr(stored, k)]
    if changed:
        raise UserError(
            f"{run.path} cannot resume with other settings: {'; '.join(changed)}.\n"
            f"Leave those out, or start a new run from this one with --init {run.path}."
        )
    return TrainConfig.of(stored.given() | machine)


def _launch(config: TrainConfig, run: RunFolder, is_resolved: bool) -> Metrics:
    if config.data is None:
        raise UserError("Give --data, the folder of images.")
    root = data_folder(config.data).resolve()
    files = {name: path.expanduser().resolve() for name in _FILE_SETTINGS if (path := getattr(config, name))}
    config = TrainConfig.of(config.given() | files)
    if not is_resolved:
        config = settle_task(config, has_masks=MaskFolders.find(root) is not None)
    hardware = Hardware.choose(config.device, config.precision)
    saved = run.read_state()
    start = None if saved else open_start(config)
    data = TRAINING[config.task].read_data(root, config)
    if not is_resolved:
        config = _resolve(config, data, start, hardware)

    fingerprint = data.train.fingerprint() + data.val.fingerprint()
    if saved:
        progress = Progress(**saved[1])
        if (progress.fingerprint, progress.spec.classes) != (fingerprint, data.classes):
            raise UserError(
                f"The data in {root} has changed since the run began: files were added, removed, renamed or edited.\n"
                f"Restore it, or start a new run from this one with --init {run.path}."
            )
    else:
        progress = Progress(spec=specify(config, data, start[0] if start else None), fingerprint=fingerprint)

    task = TRAINING[config.task](config, data, progress.spec)
    torch.manual_seed(config.seed)
    learner = Learner(task, build_network(config, task.spec, start), hardware)
    _announce(task, learner, hardware)
    if saved:
        learner.load_state(saved[0])
        say(f"Resuming after step {progress.step}.")
    del saved, start  # copies of the weights, which would stay for the whole run

    workers = hardware.default_workers() if config.workers is None else config.workers
    judge = INFERENCE[config.task](task.spec, learner.result, hardware, workers, Views())
    with run.writing(config):
        best = Loop(task, learner, judge, run, progress).finish()
    say(f"The best model, from step {best['step']}, is in {run.path / 'best'}")
    return best


def _resolve(asked: TrainConfig, data: TrainingData, start: Trained | None, hardware: Hardware) -> TrainConfig:
    architecture = start[0].architecture if start else asked.model
    sizes = sample_sizes(data.train.paths)
    situation = Situation(
        images=len(data.train),
        short_side=statistics.median_low(min(size) for size in sizes),
        val_images=len(data.val),
        sizes_vary=max(map(min, sizes)) > 2 * min(map(min, sizes)),
        trained_task=start[0].task if start else None,
        on_cpu=hardware.device.type == "cpu",
        takes_any_size=not has_fixed_size(architecture),
        trained_size=start[0].preprocessing.input_size[1:] if start else None,
    )
    config = apply_recipe(asked.with_defaults(model=architecture), situation)
    if config.half_size_share and not situation.takes_any_size:
        raise UserError(f"{architecture} is built for one image size, so --half-size-share must be 0.")
    return config


def _announce(task: Training, learner: Learner, hardware: Hardware) -> None:
    config, data = task.config, task.data
    steps = config.total_steps(len(data.train))
    size = "×".join(map(str, config.image_size))
    size += f" px (the first {config.half_size_share:.0%} at half that)" if config.half_size_share else " px"
    say(f"Data    {len(data.train)} training and {len(data.val)} validation images")
    say(f"Classes {len(data.classes)}: {some_of(data.classes)}")
    say(f"Model   {task.spec.architecture}, {count_parameters(learner.network) / 1e6:.1f}M parameters, on {hardware}")
    say(
        f"Recipe  {config.recipe}: {steps / config.steps_per_epoch(len(data.train)):.4g} epochs ({steps} steps), "
        f"batch {config.batch_size}, {size}, {config.optimizer} at {config.lr:g}"
    )
