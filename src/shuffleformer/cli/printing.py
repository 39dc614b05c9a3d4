"""Results on standard output."""

import json
import shutil
import sys
from collections.abc import Callable, Iterable
from tempfile import SpooledTemporaryFile
from typing import Any, Self

from rich import box
from rich.console import Console
from rich.table import Column, Table

from shuffleformer.console import printable
from shuffleformer.datasets.wordnet import describe
from shuffleformer.report.ablation import table as ablation_table
from shuffleformer.store.card import all_scores, baseline_in_words, scores_in_words
from shuffleformer.tasks.inference import class_in_words
from shuffleformer.tasks.objects import objects_in_words
from shuffleformer.tasks.registry import TASKS

SUSPECTS_SHOWN = 10


def as_json(value: Any) -> None:
    print(json.dumps(value))


def _cell(value: Any) -> str:
    return f"{value:.1f}" if isinstance(value, float) else printable("" if value is None else str(value))


def _table(headings: list[str], rows: Iterable[list[Any]]) -> None:
    columns = [Column(headings[0], overflow="fold"), *(Column(heading, justify="right") for heading in headings[1:])]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*map(_cell, row))
    # A pipe has no edge to wrap at.
    Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 200).print(table)


def metrics(result: dict[str, Any]) -> None:
    if per_class := result.get("per_class"):
        words = describe(list(per_class))
        cells = ([f"{v:.2f}" if key == "threshold" else v for key, v in row.items()] for row in per_class.values())
        rows = ([class_in_words(name, words.get(name)), *row] for name, row in zip(per_class, cells, strict=True))
        _table(["class", *next(iter(per_class.values()))], rows)
        print()
    print(scores_in_words(result), *baseline_in_words(result), *result.get("caveats", ()), sep="\n")


class Predictions:
    """Printed at the end, so that a failure leaves no half of a JSON value. Until then they wait in a file."""

    def __init__(self, is_json: bool, top: int) -> None:
        self._is_json, self._top = is_json, top
        self.rows = self.frames = 0

    def __enter__(self) -> Self:
        self._text = SpooledTemporaryFile(2**20, "w+", encoding="utf-8")
        return self

    def add(self, row: dict[str, Any]) -> None:
        self._text.write(", " * bool(self.rows) + json.dumps(row) if self._is_json else self._line(row))
        self.rows, self.frames = self.rows + 1, self.frames + ("frame" in row)

    def _line(self, row: dict[str, Any]) -> str:
        answer = next(filter(None, (task.in_words(row, self._top) for task in reversed(TASKS.values()))), None)
        place = f"  frame {row['frame']}  {row['seconds']:.2f} s" if "frame" in row else ""
        return printable(f"{row['path']}{place}  {answer or objects_in_words(row)}") + "\n"

    def __exit__(self, failure: object, *_: object) -> None:
        with self._text as text:
            if failure is None:
                text.seek(0)
                sys.stdout.write("[" * self._is_json)
                shutil.copyfileobj(text, sys.stdout)
                sys.stdout.write("]\n" * self._is_json)


def audit(result: dict[str, Any]) -> None:
    if suspects := result["suspects"][:SUSPECTS_SHOWN]:
        rows = ([row["path"], row["label"], row["suggested"], f"{row['score']:.1%}"] for row in suspects)
        _table(["most suspect images", "label", "suggested", "score"], rows)
        print()
    counts = {key: len(value) for key, value in result.items() if isinstance(value, list)}
    print(
        "{images} images. Suspect: {suspects}. Groups of copies: {duplicates} ({across_splits} across splits, "
        "{across_classes} across classes). Outliers: {outliers}. Unreadable: {unreadable}.".format(**result | counts)
    )


def costs(rows: list[dict[str, Any]]) -> None:
    _table(
        ["model", "parameters", "GMACs", "image size"],
        (
            [row["name"], f"{row['params']:,}", f"{row['macs'] / 1e9:.2f}", "{}×{}".format(*row["image_size"])]
            for row in rows
        ),
    )


def exported(result: dict[str, Any]) -> None:
    forms = {form: result[form] for form in ("fp32", "int8") if form in result}
    titles = {key: score.title for key, score in all_scores().items()} | {"latency_ms": "ms/image"}
    measured = {key: title for key, title in titles.items() if key in forms["fp32"]}
    _table(
        ["form", "MB", "largest logit error", *measured.values()],
        (
            [form, row["bytes"] / 1e6, f"{row['max_error']:.1e}", *(f"{row[key]:.2f}" for key in measured)]
            for form, row in forms.items()
        ),
    )


def speeds(rows: list[dict[str, Any]]) -> None:
    """Ratios are to the fastest mode of the first model."""
    ours = max((row["images_per_second"] for row in rows if row["name"] == rows[0]["name"]), default=1)
    optional: dict[str, tuple[str, Callable[[float], str]]] = {
        "peak_memory_mb": ("peak MB", lambda value: f"{value:.0f}"),
        "macs": ("GMACs", lambda value: f"{value / 1e9:.2f}"),
        "peak_share": ("of peak compute", lambda value: f"{value:.0%}"),
    }
    columns = {key: column for key, column in optional.items() if any(row.get(key) for row in rows)}
    _table(
        ["name", "mode", "ms", "images/s", "ratio", *(title for title, _ in columns.values())],
        (
            [row[key] for key in ("name", "mode", "latency_ms", "images_per_second")]
            + [f"{row['images_per_second'] / ours:.2f}"]
            + [show(row[key]) if row.get(key) else "" for key, (_, show) in columns.items()]
            for row in rows
        ),
    )


def ablation(rows: list[dict[str, Any]]) -> None:
    headings, *lines = ablation_table(rows)
    _table(headings, lines)
