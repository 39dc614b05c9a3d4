"""The last step of a classifier's run: its saved models get a temperature and the limits of `unsure`, or thresholds."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from shuffleformer.console import Meter, say
from shuffleformer.datasets.dataset import Dataset, Split
from shuffleformer.engines.base import Job, Runner
from shuffleformer.engines.registry import open_runner
from shuffleformer.store.calibration import Calibration
from shuffleformer.store.model_folder import add_calibration
from shuffleformer.store.reference import ModelRef
from shuffleformer.store.saved import find_saved
from shuffleformer.tasks.classification.confidence import MIN_PHOTOS, NEUTRAL, Temperature, fit_calibration
from shuffleformer.tasks.classification.inference import image_batches
from shuffleformer.tasks.inference import Views
from shuffleformer.tasks.multilabel.inference import MultiLabelInference
from shuffleformer.tasks.multilabel.scores import THRESHOLD, best_threshold
from shuffleformer.training.run_folder import Progress, RunFolder
from shuffleformer.training.step.objective import Objective

MAX_PHOTOS, MIN_PER_CLASS = 1000, 5  # of each split


def calibrate_run(run: RunFolder, progress: Progress, best_step: int, objective: Objective, workers: int) -> None:
    data = objective.task.data
    if len(data.val) < MIN_PHOTOS:
        say(f"The scores are not calibrated: that takes {MIN_PHOTOS} validation images or more.")
        return
    steps = {"best": best_step, "last": run.read_metrics()[-1]["step"]}
    for step in dict.fromkeys(steps.values()):
        folders = [run.path / name for name in steps if steps[name] == step]
        _calibrate(folders, NEUTRAL if step else progress.head_temperature, objective, workers)


def _calibrate(folders: Sequence[Path], prior: Temperature, objective: Objective, workers: int) -> None:
    """`folders` hold the same weights. Those that have a calibration are left alone, so this can be done again."""
    models = [find_saved(ModelRef.parse(folder)) for folder in folders if folder.is_dir()]
    if not (bare := [model for model in models if model.calibration is None]):
        return
    data, runner = objective.task.data, open_runner(Job(bare[0], device=str(objective.hardware.device), pixels=0))
    fit = _fit_thresholds if data.task == "multilabel" else partial(_fit, prior, objective.frozen_features)
    if calibration := fit(runner, data, workers, folders[0].name):
        for model in bare:
            add_calibration(model, calibration)


def _fit(
    prior: Temperature,
    seen: tuple[np.ndarray, np.ndarray] | None,
    runner: Runner,
    data: Dataset,
    workers: int,
    name: str,
) -> Calibration | None:
    logits, features, labels = _outputs(runner, data.val, workers)
    if len(labels) < MIN_PHOTOS:
        return None
    seen = seen or _outputs(runner, data.train, workers)[1:]
    calibration = fit_calibration(logits, features, labels, *seen, prior)
    say(f"Calibrated {name}/: its temperature is {calibration.temperature:.2f}.")
    return calibration


def _fit_thresholds(runner: Runner, data: Dataset, workers: int, name: str) -> Calibration:
    positions, logits = MultiLabelInference(runner, workers, Views()).logits_of(data.val, lambda _: None, silent=False)
    thresholds = list(map(best_threshold, data.val.targets.matrix(positions).T, logits.T))
    moved = sum(threshold != THRESHOLD for threshold in thresholds)
    say(f"Thresholds of {name}/: {moved} of {len(thresholds)} moved from one half, for a better F1 in validation.")
    return Calibration(thresholds=thresholds)


def _outputs(runner: Runner, split: Split, workers: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The logits, features and labels of a sample that has every class."""
    order = np.random.default_rng(0).permutation(len(split))
    ids = split.targets.ids[order]
    rarest = (order[ids == label][:MIN_PER_CLASS] for label in np.unique(ids))
    sample = split.subset(np.unique(np.concatenate([order[:MAX_PHOTOS], *rarest])).tolist())
    logits, features, labels = [], [], []
    with Meter("calibrating", len(sample)) as meter:
        # The run has named the unreadable ones.
        for positions, images in image_batches(runner, sample.images, workers, lambda _: None):
            found = runner.features(images)
            assert found.logits is not None
            logits += list(found.logits)
            features += list(found.pooled)
            labels += sample.targets.ids[positions].tolist()
            meter.advance(len(positions), len(positions))
    return np.array(logits), np.array(features), np.array(labels)
