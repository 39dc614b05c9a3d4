"""Which optimiser updates which parameter, and how fast."""

import math

import torch
from torch import nn

from shuffleformer.config.settings import TrainConfig
from shuffleformer.training.muon import Muon
from shuffleformer.training.objective import Objective


def _suits_muon(parameter: nn.Parameter) -> bool:
    """Dense matrices and convolutions; not depthwise kernels, embeddings of one row or very thin tables."""
    if parameter.ndim < 2 or 1 in parameter.shape[:2]:
        return False
    short, long = sorted(parameter.flatten(1).shape)
    return short >= 4 and long <= 128 * short


def create_optimizers(objective: Objective, config: TrainConfig) -> list[torch.optim.Optimizer]:
    outputs = set(objective.output_layers().parameters())
    matrices: list[nn.Parameter] = []
    decayed: list[nn.Parameter] = []
    plain: list[nn.Parameter] = []
    for parameter in objective.parameters():
        if config.optimizer == "muon" and _suits_muon(parameter) and parameter not in outputs:
            matrices.append(parameter)
        else:
            (decayed if parameter.ndim > 1 else plain).append(parameter)
    groups = [
        {"params": decayed, "weight_decay": config.weight_decay},
        {"params": plain, "weight_decay": 0.0},
    ]
    adamw = torch.optim.AdamW(groups, betas=config.betas, fused=True)
    return [adamw, Muon(matrices, config.weight_decay, config.betas[0], config.muon_refresh)] if matrices else [adamw]


def learning_rate(config: TrainConfig, step: int, total_steps: int, steps_per_epoch: int) -> float:
    """The rate of the update that follows `step` earlier ones."""
    warmup = round(config.warmup_epochs * steps_per_epoch)
    if step < warmup:
        return config.warmup_lr + (config.lr - config.warmup_lr) * step / warmup
    done = (step - warmup) / (total_steps - warmup)
    remaining = (1 + math.cos(math.pi * done)) / 2 if config.schedule == "cosine" else 1 - done
    floor = min(config.min_lr, config.lr)
    return floor + (config.lr - floor) * remaining
