"""A model folder on disk: config.json and model.safetensors. Nothing in one is unpickled or run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
from timm import is_model
from torch import Tensor, nn

from shuffleformer.errors import UserError, some_of
from shuffleformer.store.card import model_card
from shuffleformer.store.checksums import seal
from shuffleformer.store.saved import CONFIG, Saved
from shuffleformer.store.spec import ModelSpec
from shuffleformer.store.writing import METADATA, write_files


def serialize(tensors: Mapping[str, Tensor], metadata: dict[str, str]) -> bytes:
    # Copies, since safetensors refuses channels-last and tied tensors.
    plain = {name: tensor.new_empty(tensor.shape, device="cpu").copy_(tensor) for name, tensor in tensors.items()}
    return seal(safetensors.torch.save(plain, metadata))


def write_model(folder: Path, spec: ModelSpec, network: nn.Module, metrics: Mapping[str, Any] | None = None) -> None:
    weights = serialize(network.state_dict(), METADATA)
    write_files(folder, spec.to_config(network), weights, model_card(spec, metrics or {}))


def read_network(saved: Saved) -> nn.Module:
    spec, weights = saved.spec, saved.weights
    if not is_model(spec.architecture):
        raise UserError(f"{weights.with_name(CONFIG)}: '{spec.architecture}' is not a model that this timm knows.")
    with saved.reading():
        tensors = safetensors.torch.load(weights.read_bytes())  # it maps only files whose path is UTF-8
    network = spec.build()
    expected = network.state_dict()
    faults = {
        "lacks": [name for name in expected if name not in tensors],
        "has unexpected": [name for name in tensors if name not in expected],
        "has wrongly shaped": [
            name for name in expected if tensors.get(name, expected[name]).shape != expected[name].shape
        ],
    }
    if any(faults.values()) and (converted := _through_timms_filter(spec, tensors)):
        return converted
    for fault, names in faults.items():
        if names:
            raise UserError(f"{weights} does not fit {spec.architecture}: it {fault} tensors {some_of(names, 3)}.")
    network.load_state_dict(tensors)
    return network


def _through_timms_filter(spec: ModelSpec, tensors: dict[str, Tensor]) -> nn.Module | None:
    """Many of timm's checkpoints have the tensor names of an older layout, which it renames as it loads them."""
    if spec.kind.network or spec.architecture.startswith("shuffleformer_"):
        return None
    overlay = {"state_dict": tensors, "num_classes": len(spec.classes), "custom_load": False, "label_offset": 0}
    try:
        return spec.build(pretrained=True, pretrained_cfg_overlay=overlay)
    except Exception:  # each model has a filter of its own, and the caller says what does not fit
        return None
