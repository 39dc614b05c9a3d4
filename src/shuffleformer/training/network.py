"""The network that a run starts from: new, or adapted from a trained one."""

import torch
from timm.layers import Mlp
from torch import nn

from shuffleformer.config.settings import TrainConfig
from shuffleformer.models.backbone import Stage
from shuffleformer.models.block import Block
from shuffleformer.store.spec import ModelSpec
from shuffleformer.store.trained import Trained
from shuffleformer.tasks.registry import TASKS


def build_network(config: TrainConfig, spec: ModelSpec, start: Trained | None) -> nn.Module:
    """A resumed run has no `start`, and must freeze the same layers."""
    if start:
        network = TASKS[spec.task].training.adapt(start, spec, config)
    else:
        network = spec.build(drop_path_rate=config.drop_path)
        network = network.apply(_start_quickly) if config.weight_init == "quick" else network
    if config.freeze and spec.is_dense:
        network.get_submodule("backbone").requires_grad_(False)
    for stage in [module for module in network.modules() if isinstance(module, Stage)][: config.frozen_stages]:
        stage.requires_grad_(False)
    return network


@torch.no_grad()
def _start_quickly(module: nn.Module) -> None:
    if isinstance(module, Mlp):
        # At the usual 0.02, GELU sees inputs so small that the network starts out linear.
        for layer, gain in ((module.fc1, 1.5), (module.fc2, 1)):
            nn.init.normal_(layer.weight, std=gain / layer.weight[0].numel() ** 0.5)
    if isinstance(module, Block):
        # AdamW moves a mixer slowly, so a short run would end with mostly its random start.
        for parameter in module.mixer.parameters():
            parameter.mul_(0.25)
