"""Copies that an image's identity misses, being roughly treated. Embeddings propose them, and pixels decide."""

import numpy as np
from PIL import Image

from shuffleformer.datasets.holdout.identity import first_of_groups
from shuffleformer.study.neighbours import blocks

SKETCH_SIDE = 24
CANDIDATES = 3
MIN_EDGE_CORRELATION = 0.97
# In grey levels. Encoding treats colour far more roughly than brightness.
MAX_MEAN_COLOUR_GAP, MAX_COLOUR_GAP, MAX_BRIGHTNESS_GAP = 12, 64, 36
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def sketch(image: Image.Image) -> np.ndarray:
    """The whole image, so small that resizing and encoding hardly change it."""
    return np.array(image.resize((SKETCH_SIDE, SKETCH_SIDE), Image.Resampling.BILINEAR, reducing_gap=8))


def join_copies(sketches: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """For each image, the first of its copies. `neighbours` has a row of positions for each, the nearest first."""
    others = neighbours[:, :CANDIDATES]
    pairs = np.column_stack([np.arange(len(others)).repeat(others.shape[1]), others.ravel()])
    pairs = np.unique(np.sort(pairs), axis=0)
    alike = []
    for block in blocks(len(pairs), 8 * sketches[0].size):
        one, other = sketches[pairs[block].T]
        alike += pairs[block][_are_alike(one, other) | _are_alike(one, other[:, :, ::-1])].tolist()
    return first_of_groups(len(sketches), alike)


def _edges(sketches: np.ndarray) -> np.ndarray:
    brightness = sketches @ _LUMA
    steps = np.concatenate([np.diff(brightness, axis=axis).reshape(len(sketches), -1) for axis in (1, 2)], 1)
    return steps / np.linalg.norm(steps, axis=1, keepdims=True).clip(min=1e-6)


def _are_alike(ones: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each pair of sketches, whether they differ by no more than resizing and encoding explain."""
    alike = np.einsum("ij,ij->i", _edges(ones), _edges(others)) >= MIN_EDGE_CORRELATION
    colour = ones[alike].astype(np.float32) - others[alike]
    brightness = np.abs(colour @ _LUMA)
    # Encoding errs all over. A gap in one spot is a scratch, or a visitor before a fixed camera.
    spot_limit = np.minimum(3 + 8 * np.sqrt((brightness**2).mean((1, 2))), MAX_BRIGHTNESS_GAP)
    alike[alike] = (
        (brightness.max((1, 2)) <= spot_limit)
        & (np.abs(colour).max((1, 2, 3)) <= MAX_COLOUR_GAP)
        & (np.sqrt((colour**2).mean((1, 2, 3))) <= MAX_MEAN_COLOUR_GAP)
    )
    return alike
