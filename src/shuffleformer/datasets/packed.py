"""Millions of paths or polygons in two arrays."""

import marshal
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any


class Packed(Sequence[Any]):
    """Reading a Python object writes to its reference count, so a list of them gets copied into every worker."""

    def __init__(self, values: Iterable[Any]) -> None:
        self._bytes, self._ends = bytearray(), array("q", [0])
        for value in values:
            self._bytes += marshal.dumps(value, 2)  # later versions spend time on finding repeats
            self._ends.append(len(self._bytes))

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, index: Any) -> Any:
        if isinstance(position := range(len(self._ends) - 1)[index], range):
            return [self[i] for i in position]
        return marshal.loads(self._bytes[self._ends[position] : self._ends[position + 1]])

    def __iter__(self) -> Iterator[Any]:
        return (marshal.loads(self._bytes[start:end]) for start, end in pairwise(self._ends))
