"""A dense network's head, fitted to frozen features before the first step.

The backbone sees each view once and the head sees it many times, at a tenth of the cost of a whole step.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from shuffleformer.console import Meter
from shuffleformer.engines.lowering import Lowered
from shuffleformer.engines.training import INT16
from shuffleformer.errors import UserError
from shuffleformer.hardware import Hardware, send
from shuffleformer.loading.schedule import shuffled
from shuffleformer.loading.workers import seed_host
from shuffleformer.tasks.base import Training
from shuffleformer.tasks.recipes import head_views
from shuffleformer.training.feed import read_views
from shuffleformer.training.step.muon import Muon

PASSES, BATCH, RATE, WARMUP_STEPS = 6, 8, 3e-3, 20
FEW_VIEWS = 500  # they come in batches of half the size, to make enough steps


def fit_dense_head(task: Training, network: Any, hardware: Hardware) -> None:
    """The first rank does it, so the result does not depend on their number."""
    hardware.place(network)
    layers = {name: layer for name, layer in network.named_children() if name not in ("backbone", "norms")}
    head = torch.nn.ModuleDict(layers)

    def fitted() -> dict[str, Tensor]:
        _fit(task, network, head, _features(task, network, hardware))
        return {name: tensor.cpu() for name, tensor in head.state_dict().items()}

    head.load_state_dict(hardware.ranks.on_first(fitted))


def _backbone(network: Any, hardware: Hardware) -> Callable[[Tensor], list[Tensor]]:
    """As `forward_features`, on the native engine where the run uses that."""
    with suppress(UserError):
        if hardware.precision == INT16:
            engine: Any = Lowered(network.backbone, INT16)
            norms = network.norms
            return lambda x: [norm(level) for norm, level in zip(norms, engine(x)[-len(norms) :], strict=True)]
    return network.forward_features


@torch.no_grad()
def _features(task: Training, network: Any, hardware: Hardware) -> list[tuple[Tensor, ...]]:
    """For each view, its target and its levels, which have their channels last."""
    backbone, count = _backbone(network.eval(), hardware), head_views(task.config, len(task))
    views: list[tuple[Tensor, ...]] = []
    with Meter("reading features", count) as meter:
        for batch in read_views(task, hardware, count, BATCH):
            if batch.keys:  # training names an unreadable image
                images, targets = task.prepare(*(send(tensor, hardware.device) for tensor in batch.tensors))
                with hardware.autocast():
                    levels = [level.movedim(1, -1).half() for level in backbone(images)]
                views += zip(targets, *levels, strict=True)
                meter.advance(len(targets), len(targets))
    return views


def _fit(task: Training, network: Any, head: Any, views: list[tuple[Tensor, ...]]) -> None:
    last = set(network.get_classifier().parameters())
    matrices = [parameter for parameter in head.parameters() if parameter.ndim > 1 and parameter not in last]
    others = [parameter for parameter in head.parameters() if parameter.ndim == 1 or parameter in last]
    optimizers = [Muon(matrices, 0.05, 0.9, 2), torch.optim.AdamW(others, betas=(0.9, 0.95), weight_decay=0)]
    batch_size = BATCH if len(views) > FEW_VIEWS else BATCH // 2
    steps = PASSES * len(views) // batch_size
    head.train()
    torch.manual_seed(seed_host(task.config.seed))
    with Meter("fitting the head", steps) as meter:
        for step, chosen in shuffled(len(views), batch_size, task.config.seed, range(steps)):
            targets, *levels = map(torch.stack, zip(*(views[i] for i in chosen), strict=True))
            loss = task.loss(network.forward_head([level.float().movedim(-1, 1) for level in levels]), targets)
            loss.backward()
            for optimizer in optimizers:
                for group in optimizer.param_groups:
                    group["lr"] = RATE * min((step + 1) / WARMUP_STEPS, 1 - step / steps)
                optimizer.step()
                optimizer.zero_grad()
            meter.advance(1, len(chosen), loss.item())
