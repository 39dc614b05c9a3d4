"""The eval command."""

import json
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from shuffleformer.console import say
from shuffleformer.datasets.scanning.folder import data_folder
from shuffleformer.errors import UserError
from shuffleformer.images.decoding import UnreadableImage
from shuffleformer.inference.data import open_split
from shuffleformer.inference.model import open_for_inference
from shuffleformer.outputs import Outputs
from shuffleformer.ranks import Ranks
from shuffleformer.report.page import write_report
from shuffleformer.spreadsheets import to_csv
from shuffleformer.store.reference import ModelSource
from shuffleformer.tasks.findings import Evaluation, Metrics
from shuffleformer.tasks.inference import Views
from shuffleformer.tasks.registry import TASKS
from shuffleformer.tasks.task import Task
from shuffleformer.tasks.thresholds import Threshold

ROWS = "predictions.csv"


def evaluate(
    model: ModelSource,
    data: str | Path,
    *,
    split: str = "val",
    out: str | Path | None = None,
    flip: bool = False,
    window: int | None = None,
    scale: float | None = None,
    threshold: Threshold | None = None,
    engine: str = "auto",
    precision: str = "auto",
    device: str = "auto",
    workers: int | None = None,
    labels: str | Path | None = None,
    file_column: str | None = None,
    label_column: str | None = None,
    layout: str = "auto",
    find_split: bool = True,
    allow_unused: bool = False,
) -> Metrics:
    """Score a model on labelled images, as `shuffleformer eval` does. Under torchrun, call it in every process.

    Args:
        model: A run folder (its best model), a model folder, `hf-hub:OWNER/NAME`, a pretrained timm name or an ONNX
            file.
        data: The folder of images and labels, in any layout that `train` reads.
        split: `"val"`, `"train"`, `"test"`, `"all"`, or a folder's name. If the model was trained on this data without
            a validation split, `"val"` is the images that it held out.
        out: A folder for report.html, metrics.json and, for a classifier, predictions.csv.
        flip: As in `load`.
        window: As in `load`.
        scale: As in `load`.
        threshold: As in `load`. Not for segmenters.
        engine: As in `load`.
        precision: As in `load`.
        device: As in `load`.
        workers: The number of processes that load images. By default, chosen from the number of cores.
        labels: The label table, annotation file or mask folder, if it is not found or there are several.
        file_column: The label table's column of file names, by heading or number.
        label_column: The label table's column of labels, or several 0/1 columns, as in `"cat,dog"`.
        layout: The format of the data, such as `"coco"`, if it is not detected.
        find_split: Also look for the split in lists of file names, in inner folders, and in columns with any heading.
        allow_unused: Continue even if more than 3, and more than 5%, of the examples are unusable.

    Returns:
        A dict with `samples` (the number of images), `per_class`, and the task's metrics in percent: `top1` and
        `balanced_accuracy` for a classifier, `map` and `f1` for a multi-label classifier, `miou` and `pixel_accuracy`
        for a segmenter, `ap50` and `ap` for a detector. If the score may be too high, `caveats` lists the reasons.

    Raises:
        UserError: If an image cannot be read, or the data has a class that the model lacks.
    """
    ranks, views = Ranks.join(), Views(flip, window, scale, threshold=threshold)
    root, folder = data_folder(data), None if out is None else Path(out).expanduser()
    opened = open_for_inference(model, engine, device, precision, workers, ranks)
    said = {"layout": layout, "labels": labels, "file_column": file_column, "label_column": label_column}
    examples = open_split(root, split, opened.spec, **said, find_split=find_split, allow_unused=allow_unused)
    inference = opened.ready_for(len(examples), views)
    if folder:
        ranks.on_first(partial(_make_room, folder, TASKS[opened.spec.task]))
    evaluation = inference.evaluate(examples, refuse_unreadable)
    if examples.caveats:
        evaluation.metrics["caveats"] = [*examples.caveats, *evaluation.metrics.get("caveats", ())]
    if folder:
        settings = {"model": model, "data": examples.root, "computed on": str(inference.runner)}
        settings |= {name: value for name, value in asdict(views).items() if value}
        ranks.on_first(
            partial(
                _write,
                folder,
                TASKS[opened.spec.task],
                evaluation,
                settings | inference.spec.preprocessing.model_dump(),
            )
        )
    return evaluation.metrics


def _make_room(folder: Path, task: Task) -> None:
    if (folder / "metrics.jsonl").exists():
        raise UserError(f"{folder} is a run folder, and has a report of its own. Try --out {folder / 'eval'}.")
    Outputs(folder, "report.html", "metrics.json", *[ROWS] * bool(task.head)).folder.mkdir(parents=True, exist_ok=True)


def _write(folder: Path, task: Task, evaluation: Evaluation, settings: dict[str, Any]) -> None:
    write_report(folder, "Evaluation", task, evaluation.metrics, evaluation.findings(), settings)
    Outputs(folder).write("metrics.json", json.dumps(evaluation.metrics, indent=2).encode())
    if evaluation.rows:
        Outputs(folder).write(ROWS, to_csv(evaluation.rows()))
    say(f"Wrote {folder / 'report.html'}")


def refuse_unreadable(problem: str) -> NoReturn:
    raise UnreadableImage(f"Cannot read {problem}.\nA score must cover every image: repair or remove this one.")
