"""A ShuffleFormer's weights, for a deeper size of the same widths."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

State = dict[str, Any]  # arrays or tensors


_BLOCK = re.compile(r"stages\.(\d+)\.blocks\.(\d+)\.(.+)")


def can_grow(depths: Sequence[int], dims: Sequence[int], new_depths: Sequence[int], new_dims: Sequence[int]) -> bool:
    same_widths = tuple(dims) == tuple(new_dims) and len(depths) == len(new_depths)
    return same_widths and all(old <= new for old, new in zip(depths, new_depths, strict=True))


def _spread(blocks: int, depth: int) -> list[int]:
    """Where a stage's blocks go when it grows to `depth`. The new ones follow them at even intervals."""
    return [block * depth // blocks for block in range(blocks)]


def deepen(state: Mapping[str, Any], depths: Sequence[int]) -> State:
    """The same function with more blocks. A new one is a copy of the one before it that adds nothing yet."""
    blocks: dict[int, dict[int, State]] = {}
    deeper = {}
    for name, tensor in state.items():
        if match := _BLOCK.fullmatch(name):
            blocks.setdefault(int(match[1]), {}).setdefault(int(match[2]), {})[match[3]] = tensor
        else:
            deeper[name] = tensor
    for stage, depth in enumerate(depths):
        places = _spread(len(blocks[stage]), depth)
        for place in range(depth):
            for name, tensor in blocks[stage][sum(taken <= place for taken in places) - 1].items():
                silent = place not in places and name.startswith(("mixer.", "mlp.fc2."))
                deeper[f"stages.{stage}.blocks.{place}.{name}"] = 0 * tensor if silent else tensor
    return deeper
