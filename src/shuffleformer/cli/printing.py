"""Results on standard output."""

import json
from collections.abc import Iterable
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

from shuffleformer.console import printable
from shuffleformer.data.wordnet import describe

_HEADLINES = {"top1": "top-1", "top5": "top-5", "miou": "mIoU", "pixel_accuracy": "pixel accuracy"}


def as_json(value: Any) -> None:
    print(json.dumps(value))


def _cell(value: Any) -> str:
    return f"{value:.1f}" if isinstance(value, float) else printable(str(value))


def _table(headings: list[str], rows: Iterable[list[Any]]) -> None:
    columns = [Column(headings[0], overflow="fold"), *(Column(heading, justify="right") for heading in headings[1:])]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*map(_cell, row))
    Console(markup=False, emoji=False, highlight=False).print(table)


def _in_words(name: str, description: str | None) -> str:
    return f"{description.split(',')[0]} ({name})" if description else name


def metrics(result: dict[str, Any]) -> None:
    per_class = result["per_class"]
    words = describe(list(per_class))
    headings = list(next(iter(per_class.values())))
    _table(["class", *headings], ([_in_words(name, words.get(name)), *row.values()] for name, row in per_class.items()))
    scores = ", ".join(f"{title} {result[key]:.2f}%" for key, title in _HEADLINES.items() if key in result)
    print(f"\n{scores} on {result['samples']} images")


def predictions(results: list[dict[str, Any]]) -> None:
    for result in results:
        if "top" in result:
            best = result["top"][0]
            answer = f"{_in_words(best['label'], best.get('description'))}  {best['score']:.1%}"
        else:
            answer = result["mask"]
        print(printable(f"{result['path']}  {answer}"))


def costs(rows: list[dict[str, Any]]) -> None:
    _table(
        ["model", "parameters", "GMACs", "image size"],
        (
            [row["name"], f"{row['params']:,}", f"{row['macs'] / 1e9:.2f}", "{}×{}".format(*row["image_size"])]
            for row in rows
        ),
    )
