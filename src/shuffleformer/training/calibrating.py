"""The last step of a run: the task calibrates its saved models."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from shuffleformer.console import Meter, say
from shuffleformer.datasets.dataset import Dataset, Split
from shuffleformer.engines.base import Job, Runner
from shuffleformer.engines.registry import open_runner
from shuffleformer.store.reference import ModelRef
from shuffleformer.store.saved import find_saved
from shuffleformer.store.writing import add_calibration
from shuffleformer.tasks.batches import image_batches
from shuffleformer.tasks.findings import Metrics
from shuffleformer.tasks.inference import Views
from shuffleformer.tasks.linear_head import Answers
from shuffleformer.tasks.registry import TASKS
from shuffleformer.tasks.temperature import MIN_IMAGES, NEUTRAL
from shuffleformer.training.progress import Progress
from shuffleformer.training.run_folder import RunFolder

if TYPE_CHECKING:
    from shuffleformer.tasks.base import Training


def can_calibrate(data: Dataset) -> bool:
    if len(data.val) < MIN_IMAGES:
        say(f"The scores are not calibrated: that needs {MIN_IMAGES} validation images or more.")
    return len(data.val) >= MIN_IMAGES


def calibrate_run(
    run: RunFolder, progress: Progress, best: Metrics, training: "Training", device: str, workers: int
) -> None:
    """Models that have a calibration are left alone, so this can be done again."""
    data, task, history = training.data, TASKS[training.data.task], run.read_metrics()
    steps = {"best": best["step"], "last": history[-1]["step"]}
    for step in dict.fromkeys(steps.values()) if can_calibrate(data) else ():
        names = [name for name in steps if steps[name] == step and (run.path / name).is_dir()]
        models = [find_saved(ModelRef.parse(run.path / name)) for name in names]
        if not (bare := [model for model in models if model.calibration is None]):
            continue
        runner = open_runner(Job(bare[0], precision=training.config.inference_precision, device=device, pixels=0))
        if task.head:
            prior = NEUTRAL if step else progress.head_temperature
            runner.calibration = task.head.calibrate(partial(_answer, runner, workers), data, prior, names[0])
        else:
            runner.calibration = training.calibrate(runner, workers, names[0])
        if not runner.calibration:
            continue
        if "best" in names and progress.findings.operating_points:  # the report shows the scores that predict gives
            found = task.inference(runner, workers, Views()).evaluate(data.val, lambda _: None).findings()
            progress.findings.operating_points = found.operating_points
            if not runner.calibration.thresholds:  # with those, other images would be the mistakes
                progress.findings.pictures = found.pictures
            run.report(best, progress, history, is_last=True)
        for model in bare:
            add_calibration(model, runner.calibration)


def _answer(runner: Runner, workers: int, split: Split) -> Answers:
    readable, logits, features = [], [], []
    with Meter("calibrating", len(split)) as meter:
        # The run has named the unreadable ones.
        for positions, images in image_batches(runner, split.images, workers, lambda _: None):
            found = runner.logits_and_pooled(images)
            readable += positions
            logits += list(found[0])
            features += list(found[1])
            meter.advance(len(positions), len(positions))
    return Answers(split.subset(readable), np.array(logits), np.array(features))
