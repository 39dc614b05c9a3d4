"""Holds an instruction set to the portable one before its first use, on a small problem that takes milliseconds.

Some sets have run only in emulators, and any may meet a compiler that nobody has tried.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from shuffleformer.console import say
from shuffleformer.errors import UserError

PORTABLE = "portable"
TOLERANCES = {"int16": 3e-3, "int8": 6e-2}  # as shares of a result's norm; rounding gives a fifth of each
# Between them they fill wide, narrow and half panels, and tiles of every height.
WIDTHS, IMAGES = (48, 80), (1, 28, 36, 3)

Results = list[tuple[str, np.ndarray]]  # each with its precision


def first_that_agrees(names: Sequence[str], probe: Callable[[str], Results], job: str) -> str:
    """`probe` computes with the set of that name. A set that is passed over is named in a note."""
    for name in names:
        if name == PORTABLE or _agrees(probe, name):
            return name
        say(f"The engine's {name} kernels give wrong results in {job} here, so they are not used. Please report this.")
    return PORTABLE


def _agrees(probe: Callable[[str], Results], name: str) -> bool:
    wanted = probe(PORTABLE)
    try:
        found = probe(name)
    except UserError:  # not finite
        return False
    return all(
        np.square(ours - exact).sum() < TOLERANCES[precision] ** 2 * np.square(exact).sum()
        for (precision, ours), (_, exact) in zip(found, wanted, strict=True)
    )


def noise(*shape: int, seed: int = 0) -> np.ndarray:
    """Between -1 and 1. numpy's generators take longer to import than the whole check."""
    bits = np.arange(seed << 20, (seed << 20) + prod(shape), dtype=np.uint32) * np.uint32(2654435761)
    bits = (bits ^ bits >> 15) * np.uint32(2246822519)
    return (bits.view(np.int32).astype(np.float32) / 2**31).reshape(shape)


def small_backbone() -> dict[str, np.ndarray]:
    shapes: dict[str, tuple[int, ...]] = {}
    for i, (inputs, width, size) in enumerate(zip((IMAGES[3], *WIDTHS), WIDTHS, (7, 3), strict=False)):
        block = {"norm1": (width,), "mixer": (width, 1, 5, 5), "norm2": (width,)}
        block |= {"mlp.fc1": (4 * width, width), "mlp.fc2": (width, 4 * width)}
        shapes[f"stages.{i}.embed"] = (width, inputs, size, size)
        shapes |= {f"stages.{i}.blocks.0.{name}": shape for name, shape in block.items()}
    weights = {}
    for seed, (name, shape) in enumerate(shapes.items()):
        weights[f"{name}.weight"] = noise(*shape, seed=seed) * (3 / prod(shape[1:])) ** 0.5
        weights[f"{name}.bias"] = noise(shape[0], seed=seed + len(shapes)) / 4
    return weights


def training_results(core: Any, name: str) -> Results:
    """The output and the gradients of each kind of layer."""
    width, hidden = WIDTHS
    x, bias = noise(1, 5, 13, width), noise(hidden, seed=1)
    tokens, up, down = x.reshape(-1, width), noise(hidden, width, seed=2) / 4, noise(width, hidden, seed=3)
    before, y = np.empty((len(tokens), hidden), np.float32), np.empty_like(tokens)
    results = [np.empty_like(array) for array in (tokens, up, bias, down, bias[:width])]
    core.ffn_forward(name, 1, tokens, up, down, bias, bias[:width], before, y)
    core.ffn_backward(name, 1, tokens, up, down, before, noise(*y.shape, seed=4), *results)
    results.append(y)
    for kind, shape in {"convolution": (width, width), "mixer": (36, width), "norm": (width,)}.items():
        weight = noise(*shape, seed=5)
        outputs = [np.empty_like(array) for array in (x, x, weight, bias[:width])]
        core.forward(name, 1, kind, 1, 1, x, weight, bias[:width], outputs[0])
        core.backward(name, 1, kind, 1, 1, x, weight, noise(*x.shape, seed=6), *outputs[1:])
        results += outputs
    return [("int16", result) for result in results]
