"""One image's predicted mask beside its true one."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from shuffleformer.images.masks import IGNORE

SHOWN_SIDE = 480
TINY_SHARE = 0.002  # of an image: objects that cover less would not be seen in a thumbnail


@dataclass(frozen=True)
class Comparison:
    position: int
    pixels: np.ndarray  # (3, classes): present, predicted, and both
    losses: tuple[float, int]  # the cross-entropy's sum over some pixels, and their number
    mistakes: tuple[int, int] = (0, 0)  # the class that loses most pixels, and the one that takes most of those
    masks: tuple[np.ndarray, ...] = ()  # true and predicted, small
    detail: tuple[int, int] | None = None  # their left and top, if they are a part of the image at its own size

    @classmethod
    def of(cls, position: int, truth: np.ndarray, guess: np.ndarray, classes: int, losses: tuple[float, int]) -> Self:
        labelled, guessed = truth[truth != IGNORE], guess[truth != IGNORE]
        pixels = np.array(
            [np.bincount(x, minlength=classes) for x in (labelled, guessed, labelled[labelled == guessed])]
        )
        loser = int((pixels[0] - pixels[2]).argmax())
        winner = int(np.bincount(guessed[(labelled == loser) & (guessed != loser)], minlength=1).argmax())
        stride, detail = max(max(truth.shape) // SHOWN_SIDE, 1), None
        shown: tuple[slice, slice] = np.s_[::stride, ::stride]
        if stride > 1 and (1 - TINY_SHARE) * len(labelled) < pixels[2].max() <= pixels[2].sum() < len(labelled):
            top, left = _around((truth == loser) & (guess == winner))
            shown, detail = np.s_[top : top + SHOWN_SIDE, left : left + SHOWN_SIDE], (left, top)
        small = tuple(mask[shown].astype(np.int32) for mask in (truth, guess))
        return cls(position, pixels, losses, (loser, winner), small, detail)

    @property
    def wrong(self) -> float:
        """The share of the labelled pixels."""
        present, _, right = self.pixels.sum(1)
        return float((present - right) / max(present, 1))

    def without_masks(self) -> Self:
        return replace(self, masks=())


def _around(wrong: np.ndarray) -> list[int]:
    """The top and left of a part with one of these pixels in its middle, as far as the borders allow."""
    middle = np.unravel_index(wrong.argmax(), wrong.shape)
    return [
        max(min(int(at) - SHOWN_SIDE // 2, side - SHOWN_SIDE), 0) for at, side in zip(middle, wrong.shape, strict=True)
    ]


def summed_loss(logits: np.ndarray, truth: np.ndarray) -> tuple[float, int]:
    logits, labels = logits[truth != IGNORE], truth[truth != IGNORE]
    shifted = logits - logits.max(1, keepdims=True)
    losses = np.log(np.exp(shifted).sum(1)) - shifted[np.arange(len(labels)), labels]
    return float(losses.sum(dtype=np.float64)), len(labels)
