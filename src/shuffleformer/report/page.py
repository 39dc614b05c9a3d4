"""report.html: one file that needs no other, no script and no network."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from shuffleformer.datasets.wordnet import describe
from shuffleformer.outputs import Outputs
from shuffleformer.report.hints import fit_hint
from shuffleformer.report.templates import render, template_in, without_folders
from shuffleformer.store.card import all_scores, baseline_in_words, headline_titles
from shuffleformer.tasks.findings import Findings, Metrics, Picture
from shuffleformer.tasks.intervals import share_interval
from shuffleformer.tasks.task import Task

MAX_MATRIX_CLASSES = 25
CONFUSIONS_SHOWN = 15
CLASSES_SHOWN = 25


def headlines(metrics: Metrics, findings: Findings) -> list[tuple[str, float, list[float] | None]]:
    """Each score's title, value and confidence interval. The images of a group count as one."""
    count, intervals = metrics.get("groups") or metrics["samples"], dict(findings.intervals)
    for key in (key for key, score in all_scores().items() if score.is_share and key in metrics):
        intervals[key] = share_interval(metrics[key] * count / 100, count)
    return [(title, metrics[key], intervals.get(key)) for key, title in headline_titles(metrics).items()]


def _plots() -> Any:
    return import_module("shuffleformer.report.plots")  # matplotlib takes a second to import


def examples_page(title: str, examples: Sequence[Picture]) -> bytes:
    return render("examples.html", title=title, examples=examples)


def write_report(
    folder: Path,
    title: str,
    task: Task,
    metrics: Metrics,
    findings: Findings,
    settings: Mapping[str, Any],
    history: Sequence[Metrics] = (),
    curve: Sequence[tuple[float, float, float]] = (),
    is_over: bool = False,
    study: Sequence[str] = (),
) -> None:
    per_class = metrics.get("per_class", {})
    numbers = {name: number for number, name in enumerate(per_class)}
    ranked_by = next(iter(task.columns))
    large = len(per_class) > MAX_MATRIX_CLASSES
    cells = np.array([(numbers[truth], numbers[guess], count) for truth, guess, count in findings.confusion])
    page = render(
        "page.html",
        title=title,
        metrics=metrics,
        scores=headlines(metrics, findings),
        notes=[*metrics.get("caveats", []), *filter(None, [fit_hint(history, len(per_class)) if is_over else None])],
        settings={name: without_folders(value) for name, value in settings.items()},
        pictures=findings.pictures,
        lines=findings.lines,
        operating_points=findings.operating_points,
        study=study,
        baseline=baseline_in_words(metrics),
        words={name: name for name in per_class} | {k: v.split(",")[0] for k, v in describe(list(per_class)).items()},
        numbers=numbers,
        per_class=per_class,
        columns=task.columns,
        findings=template_in(task.findings),
        weakest_first=sorted(per_class, key=lambda name: per_class[name][ranked_by]),
        classes_shown=CLASSES_SHOWN,
        counts={(truth, guess): count for truth, guess, count in findings.confusion},
        confusions=sorted((c for c in findings.confusion if c[0] != c[1]), key=lambda c: -c[2])[:CONFUSIONS_SHOWN],
        confusion_map=_plots().confusion_map(cells, len(per_class)) if large and findings.confusion else None,
        curves=_plots().curves(history, curve, headline_titles(metrics)) if len(curve) > 1 else None,
        latest=history[-1] if history else None,
    )
    Outputs(folder).write("report.html", page)
