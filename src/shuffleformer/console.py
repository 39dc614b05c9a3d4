"""Notes and progress. They go to standard error, which leaves standard output to results."""

import re
import time
from collections.abc import Iterator
from datetime import timedelta
from typing import Self, TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

PLAIN_LINE_SECONDS = 30

T = TypeVar("T")

_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def printable(text: str) -> str:
    """File and class names may hold control characters, which a terminal would obey."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], text)


def say(message: str) -> None:
    _console.print(printable(message))


def mute() -> None:
    """For every rank but the first."""
    _console.quiet = True


class Meter:
    """Progress, images per second and time left: a bar on a terminal, an occasional plain line elsewhere."""

    def __init__(self, label: str, total: int, done: int = 0, *, silent: bool = False) -> None:
        self._label, self._total, self._done, self._done_at_start = label, total, done, done
        self._images = 0
        self._started = self._last_line = time.monotonic()
        self._silent = silent
        self._waited: float | None = None
        self._bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TextColumn("{task.fields[status]}", markup=False),
            console=_console,
            transient=True,
            redirect_stdout=False,
            disable=silent or not _console.is_terminal,
        )
        self._row = self._bar.add_task(label, total=total, completed=done, status="")

    def __enter__(self) -> Self:
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def waiting_for(self, items: Iterator[T]) -> Iterator[T]:
        """The items, with the time that they keep the caller waiting added to the status."""
        asked = time.monotonic()
        for item in items:
            self._waited = (self._waited or 0) + time.monotonic() - asked
            yield item
            asked = time.monotonic()

    def advance(self, units: int, images: int, loss: float | None = None) -> None:
        self._done += units
        self._images += images
        now = time.monotonic()
        status = f"{self._done}/{self._total}  {'' if loss is None else f'loss {loss:.3f}  '}{self.pace()}"
        self._bar.update(self._row, completed=self._done, status=status)
        if self._bar.disable and not self._silent and now - self._last_line >= PLAIN_LINE_SECONDS:
            self._last_line = now
            say(f"{self._label} {status}")

    def pace(self) -> str:
        elapsed = max(time.monotonic() - self._started, 1e-9)
        left = elapsed * (self._total - self._done) / max(self._done - self._done_at_start, 1)
        waited = "" if self._waited is None else f"data wait {self._waited / elapsed:.0%}  "
        return f"{self._images / elapsed:.1f} images/s  {waited}{timedelta(seconds=round(left))} left"
