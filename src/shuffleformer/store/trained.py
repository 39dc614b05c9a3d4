"""A trained network from a run folder, a model folder, hf-hub:OWNER/NAME or a pretrained timm name."""

from typing import Any, NamedTuple

from timm.models import get_pretrained_cfg
from torch import nn

from shuffleformer.errors import UserError
from shuffleformer.models.factory import check_model_name, create_model
from shuffleformer.store.model_folder import read_network
from shuffleformer.store.reference import ModelRef, ModelSource
from shuffleformer.store.saved import Saved, downloading, find_saved
from shuffleformer.store.spec import ModelSpec


class Trained(NamedTuple):
    spec: ModelSpec
    network: nn.Module

    def as_pretrained(self) -> dict[str, Any]:
        """Arguments that make timm load these weights. That also refits position embeddings to a new image size."""
        overlay = {"state_dict": self.network.state_dict(), "num_classes": len(self.spec.classes)}
        return {"pretrained": True, "pretrained_cfg_overlay": overlay | {"custom_load": False, "label_offset": 0}}


def open_model(model: ModelSource | ModelRef) -> Trained:
    """The trained network, on the CPU and in evaluation mode, and what goes with it."""
    reference = ModelRef.parse(model)
    spec, network = _open_pretrained(reference) if reference.kind == "name" else _open_saved(reference)
    return Trained(spec, network.eval())


def resized(model: Saved | Trained, size: tuple[int, ...]) -> Trained:
    """A model that runs at one size only, built again for another."""
    trained = Trained(model.spec, read_network(model)) if isinstance(model, Saved) else model
    view = model.spec.preprocessing.model_copy(update={"input_size": (3, *size)})
    arguments = model.spec.arguments | {"img_size": list(size)}
    spec = model.spec.model_copy(update={"preprocessing": view, "arguments": arguments})
    return Trained(spec, spec.build(**trained.as_pretrained()).eval())


def _open_saved(reference: ModelRef) -> tuple[ModelSpec, nn.Module]:
    saved = find_saved(reference)
    return saved.spec, read_network(saved)


def _open_pretrained(reference: ModelRef) -> tuple[ModelSpec, nn.Module]:
    name = reference.text
    check_model_name(name)
    if not getattr(get_pretrained_cfg(name), "has_weights", False):
        fix = "Train it with `shuffleformer train`, and give the run folder."
        raise UserError(f"No pretrained weights exist for {name}. {fix}")
    with downloading(reference):
        network = create_model(name, pretrained=True)
    config: dict[str, Any] = {
        "architecture": reference.architecture,
        "num_classes": network.num_classes,
        "pretrained_cfg": network.pretrained_cfg,
    }
    return ModelSpec.from_config(config, name), network
