"""From a --donor argument to a Donor."""

import json
from pathlib import Path
from typing import Any

import safetensors.torch
import timm
import torch
from timm.data import ImageNetInfo, infer_imagenet_subset
from timm.models import ConvNeXt, SwinTransformer

from shuffleformer.config.weights import WEIGHTS, PinnedDonor
from shuffleformer.errors import UserError
from shuffleformer.images.preprocessing import Preprocessing
from shuffleformer.packing.pretrained import donor_file
from shuffleformer.store.reference import ModelRef
from shuffleformer.store.saved import model_files
from shuffleformer.store.trained import open_model
from shuffleformer.teachers.donors.base import Donor
from shuffleformer.teachers.donors.convnext import convnext_donor
from shuffleformer.teachers.donors.swin import read_transformers, swin_donor


def open_donor(model: str, size: tuple[int, ...]) -> Donor:
    """For images of `size`."""
    for weights in WEIGHTS.values():
        if model == weights.donor.reference:
            return _open_pinned(weights.donor, size)
    reference = ModelRef.parse(model).or_on_the_hub()
    files = None if reference.kind == "name" else model_files(reference)
    if files and (config := _transformers_config(files[0])):
        if config["model_type"] != "swin":
            raise _no_donor(model, f"{config['model_type']} of transformers")
        return swin_donor(model, *read_transformers(config, files[1]), _view(size))
    spec, network = open_model(reference)
    view = spec.preprocessing.model_copy(update={"input_size": (3, *size)})
    if isinstance(network, ConvNeXt):
        return convnext_donor(model, network, spec.classes, view)
    if isinstance(network, SwinTransformer):
        return swin_donor(model, network.state_dict(), spec.classes, view)
    raise _no_donor(model, spec.architecture)


def _open_pinned(donor: PinnedDonor, size: tuple[int, ...]) -> Donor:
    """From the checked file that the packaged weights build on, so that it needs no network either."""
    state = safetensors.torch.load_file(donor_file(donor))
    with torch.device("meta"):
        network = timm.create_model(donor.architecture, num_classes=len(state["head.fc.bias"]))
    network.load_state_dict(state, assign=True)
    classes = ImageNetInfo(infer_imagenet_subset({"num_classes": network.num_classes})).label_names()
    return convnext_donor(donor.repository, network, classes, _view(size))


def _view(size: tuple[int, ...]) -> Preprocessing:
    return Preprocessing(input_size=(3, size[0], size[1]), interpolation="bicubic")


def _no_donor(model: str, kind: str) -> UserError:
    return UserError(
        f"A donor must be a ConvNeXt in timm's format or a Swin, each of version 1, but {model} is a {kind}.\n"
        "Give other models to --teacher alone."
    )


def _transformers_config(path: Path) -> dict[str, Any] | None:
    """Any other file goes to the reader of timm's format, which says what is wrong with it."""
    try:
        config = json.loads(path.read_bytes())
    except ValueError:
        return None
    return config if isinstance(config, dict) and "model_type" in config else None
