"""Which optimiser updates which parameter, and how fast."""

import math
from collections import defaultdict
from fnmatch import fnmatchcase
from typing import NamedTuple

import torch
from timm.models import group_parameters
from torch import nn

from shuffleformer.config.settings import TrainConfig
from shuffleformer.engines.training import Product, product_for
from shuffleformer.training.step.muon import Muon
from shuffleformer.training.step.objective import Objective
from shuffleformer.training.step.relative import rate_scale

PLAIN_LAYERS = 14  # for a model that names no layers of its own


class Rule(NamedTuple):
    may_use_muon: bool
    weight_decay: float
    lr_scale: float


def _suits_muon(parameter: nn.Parameter) -> bool:
    """Dense matrices and convolutions; not depthwise kernels, embeddings of one row or very thin tables."""
    if parameter.ndim < 2 or 1 in parameter.shape[:2]:
        return False
    short, long = sorted(parameter.flatten(1).shape)
    return short >= 4 and long <= 128 * short


def _exempt_from_decay(objective: Objective) -> set[nn.Parameter]:
    """Position embeddings, tokens and bias tables: what a timm model lists in `no_weight_decay()`."""
    network = objective.network
    if objective.backbone is not network:  # timm's wrapper for features drops that method
        return {p for name, p in network.backbone.named_parameters() if not name.endswith("weight")}
    listed = network.no_weight_decay() if hasattr(network, "no_weight_decay") else ()
    patterns = [pattern for name in listed for pattern in (name, f"{name}.*")]
    return {p for name, p in network.named_parameters() if any(fnmatchcase(name, pattern) for pattern in patterns)}


def _rate_shares(objective: Objective, config: TrainConfig) -> dict[nn.Parameter, float]:
    """Of the backbone's parameters. The head, and whatever else is new, has the whole rate."""
    if config.backbone_rate == config.layer_decay == 1:
        return {}
    backbone, head = objective.backbone, set(objective.output_layers().parameters())
    if hasattr(backbone, "group_matcher"):
        layers = group_parameters(backbone, backbone.group_matcher(coarse=False), reverse=True)
    else:  # in the order of their definition, which is that of their use
        names = [name for name, _ in backbone.named_parameters()]
        layers = {name: place * PLAIN_LAYERS // len(names) for place, name in enumerate(names)}
    depths = {p: layers[name] for name, p in backbone.named_parameters() if p not in head}
    last = max(depths.values())
    return {p: config.backbone_rate * config.layer_decay ** (last - depth) for p, depth in depths.items()}


def _size_scales(objective: Objective, config: TrainConfig) -> dict[nn.Parameter, float]:
    """A tensor of the usual size has the rate as it is."""
    if not config.relative_lr:
        return {}
    head = set(objective.output_layers().parameters())
    sized = zip(objective.sized_parameters(), objective.sizes.tolist(), strict=True)
    return {p: rate_scale(name, p, size / objective.USUAL_SIZE) for (name, p), size in sized if p not in head}


def create_optimizers(objective: Objective, config: TrainConfig) -> list[torch.optim.Optimizer]:
    outputs, exempt = set(objective.output_layers().parameters()), _exempt_from_decay(objective)
    shares, scales = _rate_shares(objective, config), _size_scales(objective, config)

    def rule(parameter: nn.Parameter) -> Rule:
        share, is_plain = shares.get(parameter, 1), parameter.ndim < 2 or parameter in exempt
        # Layers that are held back are trained already, and would gain nothing from Muon's cost.
        may_use_muon = config.optimizer == "muon" and share == 1 and not is_plain and parameter not in outputs
        return Rule(may_use_muon, 0.0 if is_plain else config.weight_decay, share * scales.get(parameter, 1))

    rules = {parameter: rule(parameter) for parameter in objective.parameters() if parameter.requires_grad}
    return optimizers_by_rule(rules, config.betas, config.muon_refresh, product_for(objective.hardware))


def optimizers_by_rule(
    rules: dict[nn.Parameter, Rule], betas: tuple[float, float], muon_refresh: int, product: Product
) -> list[torch.optim.Optimizer]:
    """AdamW, then Muons for the matrices. Each group's `lr_scale` is to multiply the rate."""
    matrices: dict[tuple[float, float], list[nn.Parameter]] = defaultdict(list)
    others: dict[tuple[float, float], list[nn.Parameter]] = defaultdict(list)
    for parameter, (may_use_muon, decay, scale) in rules.items():
        (matrices if may_use_muon and _suits_muon(parameter) else others)[decay, scale].append(parameter)
    adamw = torch.optim.AdamW(
        [{"params": members, "weight_decay": decay, "lr_scale": scale} for (decay, scale), members in others.items()],
        betas=betas,
        fused=True,
    )
    muons = [
        Muon(members, decay, betas[0], muon_refresh, product, scale) for (decay, scale), members in matrices.items()
    ]
    return [adamw, *muons]


def learning_rate(config: TrainConfig, step: int, total_steps: int, steps_per_epoch: int) -> float:
    """The rate of the update that follows `step` earlier ones."""
    warmup = round(config.warmup_epochs * steps_per_epoch)
    if step < warmup:
        return config.warmup_lr + (config.lr - config.warmup_lr) * step / warmup
    done = (step - warmup) / (total_steps - warmup)
    remaining = (1 + math.cos(math.pi * done)) / 2 if config.schedule == "cosine" else 1 - done
    floor = min(config.min_lr, config.lr)
    return floor + (config.lr - floor) * remaining
