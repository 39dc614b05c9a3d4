"""The audit command. It only reads the data."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from shuffleformer.auditing.data import AuditData, open_audit_data
from shuffleformer.auditing.features import Features, extract_features
from shuffleformer.auditing.verdicts import judge_classes, why_not_judged
from shuffleformer.config.weights import PRETRAINED
from shuffleformer.console import printable, say
from shuffleformer.datasets.dataset import Split
from shuffleformer.datasets.holdout.groups import named_groups
from shuffleformer.datasets.scanning.folder import data_folder
from shuffleformer.datasets.targets import ClassIds, LabelSets
from shuffleformer.inference.model import open_any_model
from shuffleformer.outputs import Outputs
from shuffleformer.report.audit import CSV, PAGE, SHOWN, AuditReport, AuditRow
from shuffleformer.store.reference import ModelSource
from shuffleformer.study.features import FrozenFeatures
from shuffleformer.study.study import Study
from shuffleformer.tasks.findings import Picture, embed, thumbnail
from shuffleformer.tasks.framing import CPU_SIDE, Framing
from shuffleformer.tasks.inference import Views
from shuffleformer.tasks.registry import TASKS
from shuffleformer.tasks.review import Reviewer, Verdict

MIN_ISOLATION = 3
THUMBNAIL_SIDE = 192


def audit(
    data: str | Path,
    out: str | Path | None = None,
    *,
    model: ModelSource = PRETRAINED,
    labels: str | Path | None = None,
    file_column: str | None = None,
    label_column: str | None = None,
    layout: str = "auto",
    group: str = "auto",
    engine: str = "auto",
    precision: str = "auto",
    device: str = "auto",
    workers: int | None = None,
) -> dict[str, Any]:
    """Find wrong labels, duplicates, outliers and unreadable files in a data set. The data is not changed.

    Args:
        data: The folder of images, in any layout that `train` reads. Every split is checked.
        out: A folder for audit.html and audit.csv. Without it, nothing is written.
        model: The model whose features are compared. To check masks or boxes, give a segmenter or detector that was
            trained on such data.
        labels: The label table, annotation file or mask folder, if it is not found or there are several.
        file_column: The label table's column of file names, by heading or number.
        label_column: The label table's column of labels, or several 0/1 columns, as in `"cat,dog"`.
        layout: The format of the data, such as `"coco"`, if it is not detected.
        group: Which images show the same part, patient or clip, as in `train`. An image's label is checked by a model
            that has not seen its group.
        engine: As in `load`.
        precision: As in `load`.
        device: As in `load`.
        workers: The number of processes that load images. By default, chosen from the number of cores.

    Returns:
        A dict. `images` is their number, and `classes` their number by class. `suspects` is a list of `{path, label,
        suggested, score}`, with the most likely mistake first. `duplicates` has a list of paths for each set of copies;
        `across_splits` and `across_classes` are the sets that span several splits or classes. `outliers` is a list of
        `{path, score}`, and `unreadable` of `{path, reason}`. `skipped` has a sentence for each check that could not be
        made.
    """
    root, outputs = data_folder(data), None if out is None else Outputs(out, PAGE, CSV)
    opened = open_any_model(model, engine, device, precision, workers)
    said = {"layout": layout, "labels": labels, "file_column": file_column, "label_column": label_column}
    audited, runner = open_audit_data(root, opened.spec, **said, group=group), opened.runner_for(0)
    framing, free = Framing.of(opened.spec), set()
    has_classes = isinstance(audited.targets, ClassIds | LabelSets)
    names = getattr(audited.targets, "names", ())
    if model == PRETRAINED:
        framing, free = Framing((CPU_SIDE,) * 2), {"image_size", "crop", "pooling"}
    elif has_classes and names == opened.spec.classes:
        say(f"If {model} was trained on these photos, it has learned any wrong labels. Then leave --model out.")
    whole = Split(audited.images, audited.targets) if has_classes else Split.unlabelled(audited.images)
    groups = named_groups(audited.images, group, audited.group_column, whole.targets)
    features = FrozenFeatures(lambda: runner, workers)
    study = Study.of(whole.images, features, framing, free)
    seen = extract_features(whole, groups, features, study, finds_groups=group == "auto" and has_classes)

    task, reviewer, unjudged = TASKS[runner.spec.task], None, audited.unjudged
    if task.reviewer:
        examples = Split(audited.images, audited.targets).subset(seen.positions.tolist())
        reviewer = task.reviewer(task.inference(runner, opened.workers_for(runner), Views()), examples)
        verdicts = reviewer.verdicts()
    elif isinstance(audited.targets, ClassIds | LabelSets):
        verdicts, unjudged = judge_classes(seen, audited.targets), why_not_judged(seen, audited.targets)
    else:
        verdicts = [Verdict()] * len(seen.positions)
    for sentence in (skipped := [f"The labels were not checked: {unjudged}."] * bool(unjudged)):
        say(sentence)
    report = AuditReport(list(_images(audited, seen, verdicts)), task.reviewer, seen.notes, skipped)
    if outputs:
        _write(outputs, report, audited, str(model), _pictures(reviewer, seen, report) if reviewer else [])
    return report.summary()


def _images(audited: AuditData, seen: Features, verdicts: list[Verdict]) -> Iterator[AuditRow]:
    rows = iter(range(len(verdicts)))
    for position, source in enumerate(audited.images):
        name = printable(str(source).removeprefix(os.path.join(audited.root, "")))
        known = position, str(source), name, str(audited.splits[position])
        if position in seen.unreadable:
            yield AuditRow(*known, unreadable=seen.unreadable[position] or "it cannot be read")
            continue
        row = next(rows)
        yield AuditRow(
            *known,
            **verdicts[row]._asdict(),
            first_copy=int(seen.firsts[row]),
            digest=int(seen.digests[row]),
            isolation=float(seen.isolation[row]),
            is_outlier=bool(seen.isolation[row] > MIN_ISOLATION),
        )


def _pictures(reviewer: Reviewer, seen: Features, report: AuditReport) -> list[Picture]:
    """The reviewer counts only the readable images."""
    names = {int(seen.positions.searchsorted(one.position)): one.name for one in report.suspects[: SHOWN["reviewed"]]}
    return [picture.model_copy(update={"file": names[row]}) for row, picture in reviewer.pictures(list(names)).items()]


def _write(outputs: Outputs, report: AuditReport, audited: AuditData, model: str, pictures: list[Picture]) -> None:
    def jpeg(image: AuditRow) -> str:
        return embed(thumbnail(audited.images[image.position], THUMBNAIL_SIDE))

    page = outputs.write(PAGE, report.page(f"Audit of {audited.root.resolve().name}", model, jpeg, pictures))
    say(f"Wrote {page} and {outputs.write(CSV, report.table())}")
