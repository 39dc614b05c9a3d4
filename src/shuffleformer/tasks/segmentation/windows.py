"""From a network's logits to a mask of any size, in memory that depends on the window and not on the photo."""

from collections.abc import Callable, Iterator
from itertools import pairwise, product

import numpy as np
import torch
from torch import Tensor

STRIP_VALUES = 2**21


def spans(length: int, window: int) -> list[tuple[slice, float, float]]:
    """Windows along one axis, each with the stretch that it decides. They overlap by an eighth or more.

    A window decides up to the middle of each overlap, so no pixel is judged from the very edge of one.
    """
    if length <= window:
        return [(slice(0, length), 0, length)]
    count = 1 + -(-(length - window) // (window - window // 8))
    starts = np.linspace(0, length - window, count).round().astype(int).tolist()
    cuts = [0, *((before + window + after) / 2 for before, after in pairwise(starts)), length]
    return [(slice(start, start + window), *cut) for start, cut in zip(starts, pairwise(cuts), strict=True)]


def _samples(length: int, window: int, mask_length: int) -> Iterator[tuple[slice, slice, Tensor]]:
    """Each window, its part of the mask, and where in the window that part's pixel centres lie."""
    centres = (np.arange(mask_length) + 0.5) * length / mask_length
    for span, begin, end in spans(length, window):
        part = slice(*np.searchsorted(centres, [begin, end]))
        if part.stop > part.start:
            yield (
                span,
                part,
                torch.tensor(centres[part] - 0.5 - span.start).clamp(0, span.stop - span.start - 1).float(),
            )


def _interpolate(values: Tensor, axis: int, positions: Tensor) -> Tensor:
    """Linearly, along the rows (0) or columns (1) of (H, W, classes)."""
    positions = positions.to(values.device)
    below, above = (values.index_select(axis, index.long()) for index in (positions.floor(), positions.ceil()))
    return below.lerp_(above, positions.frac().view(-1, *[1] * (2 - axis)))


def segment(
    logits_of: Callable[[Tensor], Tensor], image: Tensor, window: tuple[int, ...], mask_size: tuple[int, ...]
) -> np.ndarray:
    """The (H, W) classes for a (3, h, w) image. Logits are resized bilinearly to the mask before the argmax."""
    mask = torch.empty(mask_size, dtype=torch.int16)
    axes = (_samples(image.shape[1 + axis], window[axis], mask_size[axis]) for axis in (0, 1))
    for (rows, mask_rows, ys), (columns, mask_columns, xs) in product(*axes):
        logits = logits_of(image[None, :, rows, columns])[0].permute(1, 2, 0)
        strip = max(STRIP_VALUES // (logits.shape[2] * max(len(xs), logits.shape[1])), 1)
        for part, strip_ys in zip(mask[mask_rows, mask_columns].split(strip), ys.split(strip), strict=True):
            part.copy_(_interpolate(_interpolate(logits, 0, strip_ys), 1, xs).argmax(2))
        del logits  # before the next window's are made
    return mask.numpy()
