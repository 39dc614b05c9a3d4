"""Reading images ahead of an engine, in a thread or in worker processes, without torch."""

import multiprocessing
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any, TypeVar

from shuffleformer.images.decoding import UnreadableImage
from shuffleformer.loading.worker_signals import leave_signals_to_parent

Value = TypeVar("Value")
_Batch = tuple[list[int], list[Any], list[str]]

_read_in_worker: Callable[[int], Any]


def read_ahead(
    read: Callable[[int], Value],
    batches: Sequence[Sequence[int]],
    workers: int,
    on_unreadable: Callable[[str], None],
    threads: int = 1,
) -> Iterator[tuple[list[int], list[Value]]]:
    """For each batch with something readable, in order: those positions, and what `read` gave for them.

    `threads` share the images of a batch, in each worker. More than one need a `read` that they can call at once.
    """
    loaded: Iterator[_Batch] = (_read_batch(batch, threads, read) for batch in batches)
    if len(batches) > 1:
        loaded = _in_workers(read, batches, workers, threads) if workers else in_background(loaded)
    for positions, values, problems in loaded:
        for problem in problems:
            on_unreadable(problem)
        if positions:
            yield positions, values


def in_background(values: Iterator[Value]) -> Generator[Value, None, None]:
    """A thread makes the next value while the caller uses one. Decoders and engines both release the GIL."""
    end: Any = object()
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, values, end)
        while (value := coming.result()) is not end:
            coming = thread.submit(next, values, end)
            yield value


def _read_batch(batch: Sequence[int], threads: int, read: Callable[[int], Any] | None = None) -> _Batch:
    def attempt(position: int) -> Any:
        try:
            return (read or _read_in_worker)(position)
        except UnreadableImage as problem:
            return UnreadableImage(str(problem))  # without the frames, which hold pixels

    with ThreadPoolExecutor(threads) as pool:  # which starts none until it is used
        results = list((pool.map if min(threads, len(batch)) > 1 else map)(attempt, batch))
    kept = [i for i, result in enumerate(results) if not isinstance(result, UnreadableImage)]
    problems = [str(result) for result in results if isinstance(result, UnreadableImage)]
    return [batch[i] for i in kept], [results[i] for i in kept], problems


def _in_workers(
    read: Callable[[int], Any], batches: Sequence[Sequence[int]], workers: int, threads: int
) -> Iterator[_Batch]:
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else None)
    pool = ProcessPoolExecutor(min(workers, len(batches)), context, _start_worker, (read,))
    pending: deque[Future[_Batch]] = deque()
    try:
        for batch in batches:
            pending.append(pool.submit(_read_batch, batch, threads))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(read: Callable[[int], Any]) -> None:
    global _read_in_worker
    _read_in_worker = read
    leave_signals_to_parent()
    threading.Thread(target=_leave_with_parent, daemon=True).start()


def _leave_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
