"""The fitted head, put into a network in PyTorch."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from shuffleformer.console import say
from shuffleformer.datasets.dataset import Dataset
from shuffleformer.engines.registry import runner_for
from shuffleformer.errors import UserError
from shuffleformer.hardware import Hardware
from shuffleformer.study.features import FrozenFeatures
from shuffleformer.tasks.heads import output_layers
from shuffleformer.tasks.temperature import NEUTRAL, Temperature
from shuffleformer.training.head import fit_head
from shuffleformer.training.plan import Plan


@torch.no_grad()
def fit_network_head(
    plan: Plan, data: Dataset, network: Any, features: FrozenFeatures, hardware: Hardware
) -> Temperature:
    """`features` are of the start, and the first rank alone has computed some."""
    layers: Any = output_layers(network)
    width, name = network.head_hidden_size, plan.spec.architecture
    if not all(isinstance(layer, nn.Linear | nn.Conv2d) and layer.weight[0].numel() == width for layer in layers):
        if plan.config.freeze:
            raise UserError(f"The head of {name} is not one linear layer. Leave --freeze out.")
        say(f"The head of {name} is not one linear layer, so it is trained with the rest.")
        return NEUTRAL
    if "img_size" in plan.spec.arguments:  # its position embeddings may have been fitted to another size
        machine = {"precision": plan.config.inference_precision, "device": str(hardware.device)}
        features = FrozenFeatures(partial(runner_for, plan.spec, network.eval(), **machine), plan.config.workers)
    prior = torch.stack([_rows(layer) for layer in layers]).mean(0).numpy()
    rows, temperature = hardware.ranks.on_first(lambda: fit_head(plan, data, features, prior))
    for layer in layers:
        layer.weight.copy_(torch.from_numpy(rows[:, :-1]).reshape(layer.weight.shape))
        if layer.bias is not None:
            layer.bias.copy_(torch.from_numpy(rows[:, -1]))
    return temperature


def _rows(layer: Any) -> Tensor:
    bias = layer.weight.new_zeros(len(layer.weight)) if layer.bias is None else layer.bias
    return torch.column_stack([layer.weight.flatten(1), bias]).cpu()
