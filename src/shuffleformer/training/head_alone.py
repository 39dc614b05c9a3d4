"""`train --freeze` for a ShuffleFormer classifier on the native engine, which needs no torch."""

from contextlib import suppress
from functools import partial
from math import prod

import numpy as np
import safetensors.numpy
from PIL import Image

from shuffleformer.console import printable, say
from shuffleformer.datasets.dataset import Dataset, Split
from shuffleformer.datasets.targets import LabelSets
from shuffleformer.engines.base import Runner
from shuffleformer.engines.integers import native_runner
from shuffleformer.images.decoding import UnreadableImage
from shuffleformer.images.preprocessing import Preprocessing
from shuffleformer.store.saved import Saved
from shuffleformer.store.writing import write_arrays
from shuffleformer.study.features import FrozenFeatures
from shuffleformer.tasks.findings import Picture, embed, spaced
from shuffleformer.tasks.inference import Views
from shuffleformer.tasks.linear_head import EXAMPLES_SHOWN, Answers, kept_rows
from shuffleformer.tasks.registry import TASKS
from shuffleformer.training.calibrating import can_calibrate
from shuffleformer.training.head import fit_head
from shuffleformer.training.plan import Plan, announce
from shuffleformer.training.progress import Progress
from shuffleformer.training.run_folder import RunFolder

WEIGHT, BIAS = "head.fc.weight", "head.fc.bias"


def fit_head_alone(
    plan: Plan, data: Dataset, start: Saved, features: FrozenFeatures, run: RunFolder, progress: Progress
) -> None:
    """The run's one evaluation, into a run folder that is being written."""
    config, spec, task = plan.config, plan.spec, TASKS[data.task]
    assert task.head is not None
    with start.reading():
        arrays = safetensors.numpy.load(start.weights.read_bytes())
    prior = np.zeros((len(spec.classes), len(arrays["norm.weight"]) + 1), np.float32)
    if known := kept_rows(spec.classes, start.spec.classes):
        prior[list(known)] = np.column_stack([arrays[WEIGHT], arrays[BIAS]])[list(known.values())]
    arrays |= {WEIGHT: prior[:, :-1], BIAS: prior[:, -1]}
    announce(plan, data, sum(prod(array.shape) for array in arrays.values()), str(features.runner))
    run.show_data(data, _examples(data, spec.preprocessing))
    head, framing = fit_head(plan, data, features, prior), task.head.framing(config)
    arrays |= {WEIGHT: head.rows[:, :-1].astype(np.float32), BIAS: head.rows[:, -1].astype(np.float32)}

    def answer(split: Split) -> Answers:
        seen = features.of(split.images, range(len(split)), framing)
        pooled = seen.pooled.reshape(-1, prior.shape[1] - 1)
        return Answers(split.subset(seen.positions.tolist()), head.logits(pooled), pooled)

    runner: Runner = native_runner(spec, arrays, features.runner.precision)
    if config.calibrate and can_calibrate(data):
        runner.calibration = task.head.calibrate(answer, data, head.temperature, "best")
    evaluation = task.inference(runner, features.workers, Views()).evaluate(data.val, features.unreadable.add)
    for problem in sorted(features.unreadable):
        say(f"Skipping {problem}.")
    metrics = progress.line(evaluation.metrics, skipped_images=len(features.unreadable))
    progress.findings = evaluation.findings()
    save = partial(write_arrays, spec=spec, arrays=arrays, metrics=metrics, calibration=runner.calibration)
    progress.inputs = {"data": data.fingerprint(), "teacher": ""}
    run.write_state({}, progress)  # from here on, a stop leaves a run that can begin again
    run.record(metrics, metrics, progress, save, is_last=True, has_last=False)
    run.keep_weights_once(metrics, progress)


def _examples(data: Dataset, view: Preprocessing) -> list[Picture]:
    images, labels, pictures = data.train.images, data.train.targets, []
    for index in spaced(len(images), EXAMPLES_SHOWN):
        with suppress(UnreadableImage):
            names = (data.classes[i] for i in (labels[index] if isinstance(labels, LabelSets) else labels.ids[[index]]))
            jpeg = embed(Image.fromarray(view.read(images[index])))
            pictures.append(Picture(file=printable(images.name(index)), jpegs=[jpeg], truth=", ".join(names)))
    return pictures
