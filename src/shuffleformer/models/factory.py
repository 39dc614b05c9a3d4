"""Any timm model by name, with errors that a user can act on."""

from typing import Any

import timm
from timm.models import get_pretrained_cfg, load_model_config_from_hf, parse_model_name, split_model_name_tag
from timm.models._hub import load_model_config_from_path
from torch import nn

from shuffleformer.errors import UserError, did_you_mean


def check_model_name(name: str) -> None:
    architecture, tag = split_model_name_tag(name)
    if not timm.is_model(architecture):
        raise UserError(f"'{name}' is neither a folder nor a timm model.{did_you_mean(name, timm.list_models())}")
    tagged = timm.list_models(f"{architecture}.*", include_tags=True)
    if tag and name not in tagged:
        raise UserError(f"timm has no weights named '{name}'.{did_you_mean(name, tagged)}")


def architecture_of(name: str) -> str:
    """The registered name behind anything that timm.create_model takes."""
    source, place = parse_model_name(name)
    if source:
        return (load_model_config_from_hf if source == "hf-hub" else load_model_config_from_path)(place)[1]
    return split_model_name_tag(name)[0]


def has_fixed_size(architecture: str) -> bool:
    """Whether the model, like ViT and Swin, is built for one image size and takes `img_size`."""
    return bool(getattr(get_pretrained_cfg(architecture), "fixed_input_size", False))


def create_model(name: str, **arguments: Any) -> nn.Module:
    if not parse_model_name(name)[0]:
        check_model_name(name)
    try:
        return timm.create_model(name, **arguments)
    except (TypeError, AssertionError) as error:
        if arguments.get("drop_path_rate") == 0 and "drop_path_rate" in str(error):  # a model that has none anyway
            return create_model(name, **arguments | {"drop_path_rate": None})
        raise UserError(f"{name} cannot be built with these settings: {error}") from error
