"""Writing a model folder, without torch."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from shuffleformer.atomic import write_file, write_folder
from shuffleformer.store.calibration import Calibration, as_metadata
from shuffleformer.store.card import model_card
from shuffleformer.store.checksums import seal
from shuffleformer.store.saved import CONFIG, WEIGHTS, Saved
from shuffleformer.store.spec import ModelSpec

METADATA = {"format": "pt"}


def write_files(folder: Path, config: dict[str, Any], weights: bytes, card: str) -> None:
    """Within a run the config never changes, so replacing the weights alone moves the folder from model to model."""
    write_folder(folder, {CONFIG: json.dumps(config, indent=2).encode(), WEIGHTS: weights, "README.md": card.encode()})


def write_arrays(
    folder: Path,
    spec: ModelSpec,
    arrays: Mapping[str, np.ndarray],
    metrics: Mapping[str, Any],
    calibration: Calibration | None,
) -> None:
    """Those of a ShuffleFormer."""
    write_files(folder, spec.to_config(), _serialized(arrays, calibration), model_card(spec, metrics))


def add_calibration(saved: Saved, calibration: Calibration) -> None:
    """In the weights' own file, so that no other weights can ever be paired with it."""
    arrays = safetensors.numpy.load(saved.weights.read_bytes())  # Windows would not replace a mapped file
    write_file(saved.weights, _serialized(arrays, calibration))


def _serialized(arrays: Mapping[str, np.ndarray], calibration: Calibration | None) -> bytes:
    plain = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    return seal(safetensors.numpy.save(plain, METADATA | as_metadata(calibration)))
