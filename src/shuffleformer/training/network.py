"""The network that a run starts from: new, or adapted from a trained one."""

from inspect import signature
from typing import Any

from timm.models import split_model_name_tag
from torch import nn

from shuffleformer.config.settings import TrainConfig, flag
from shuffleformer.console import say
from shuffleformer.data.preprocessing import Preprocessing
from shuffleformer.errors import UserError
from shuffleformer.models.backbone import ShuffleFormer
from shuffleformer.models.factory import check_model_name, has_fixed_size
from shuffleformer.models.variants import SIZES
from shuffleformer.store.sources import is_stored, open_model
from shuffleformer.store.spec import ModelSpec
from shuffleformer.tasks.base import TrainingData
from shuffleformer.tasks.registry import TRAINING

Trained = tuple[ModelSpec, nn.Module]


def open_start(config: TrainConfig) -> Trained | None:
    """The weights to start from: --init, or a --model that names trained ones."""
    names_weights = is_stored(config.model) or bool(split_model_name_tag(config.model)[1])
    if not names_weights:
        check_model_name(config.model)
    elif config.init:
        raise UserError(f"Both --model {config.model} and --init {config.init} name trained weights. Give one.")
    if not names_weights and not config.init:
        if config.model not in SIZES and (arguments := config.model_arguments()):
            raise UserError(
                f"{flag(next(iter(arguments)))} is a ShuffleFormer setting, which {config.model} does not have."
            )
        return None
    spec, network = open_model(config.init or config.model)
    if not names_weights and "model" in config.given() and config.model != spec.architecture:
        raise UserError(f"--init {config.init} is a {spec.architecture}, not a {config.model}. Leave --model out.")
    for name, value in config.model_arguments().items():
        if value != spec.arguments.get(name, signature(ShuffleFormer).parameters[name].default):
            raise UserError(
                f"{flag(name)} {value} does not fit the weights of {config.init or config.model}. Leave it out."
            )
    return spec, network


def specify(config: TrainConfig, data: TrainingData, start: ModelSpec | None) -> ModelSpec:
    architecture = start.architecture if start else config.model
    arguments = dict(start.arguments) if start else config.model_arguments()
    if has_fixed_size(architecture):
        arguments["img_size"] = list(config.image_size)
    fields = TRAINING[config.task].spec_fields(config)
    inherited = start.preprocessing.model_dump() if start else {}
    fields["preprocessing"] = Preprocessing(
        **inherited | fields["preprocessing"] | {"input_size": (3, *config.image_size)}
    )
    return ModelSpec(
        task=config.task,
        architecture=architecture,
        arguments=arguments,
        classes=data.classes,
        held_out=data.held_out,
        **fields,
    )


def build_network(config: TrainConfig, spec: ModelSpec, start: Trained | None) -> nn.Module:
    regularisation = {"drop_path_rate": config.drop_path}
    if start is None:
        return spec.build(**regularisation)
    source, trained = start
    # Through timm's own loading, which also refits position embeddings to a new image size.
    overlay = {
        "state_dict": trained.state_dict(),
        "num_classes": len(source.classes),
        "custom_load": False,
        "label_offset": 0,
    }
    network: Any = spec.build(
        pretrained=True, pretrained_cfg_overlay=overlay, num_classes=len(source.classes), **regularisation
    )
    if source.classes != spec.classes:
        say(f"The head is reset for {len(spec.classes)} new classes; all other weights are kept.")
        network.reset_classifier(len(spec.classes))
    return network
