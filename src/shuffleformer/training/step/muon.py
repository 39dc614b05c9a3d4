"""Muon, arranged to be affordable in fp32.

timm's orthogonalises in bf16, which takes most of a minute per step on a CPU that only emulates it.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from shuffleformer.engines.training import Product

# timm's "quintic" Newton-Schulz coefficients, from modded-nanogpt.
_COEFFICIENTS = (
    (4.0848, -6.8946, 2.9270),
    (3.9505, -6.3029, 2.6377),
    (3.7418, -5.5913, 2.3037),
    (2.8769, -3.1427, 1.2046),
    (2.8366, -3.0525, 1.2012),
)


def whitening(wide: Tensor) -> Tensor:
    """For each of a batch, the square Q for which Q @ wide is its Newton-Schulz orthogonalisation, up to scale.

    Each iteration multiplies by a polynomial of the Gram matrix, so all five can run on that small matrix alone.
    """
    gram = wide @ wide.mT
    gram /= gram.diagonal(0, 1, 2).sum(1)[:, None, None] + 1e-30
    factors: list[Tensor] = []
    for a, b, c in _COEFFICIENTS:
        if factors:
            gram = factors[-1] @ gram @ factors[-1]
        factors.append(torch.baddbmm(gram, gram, gram, beta=b, alpha=c))
        factors[-1].diagonal(0, 1, 2).add_(a)
    return reduce(torch.matmul, reversed(factors))


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, orthogonalised, and scaled to AdamW's usual size so that both take one learning rate.

    As with torch's fused optimisers, a `found_inf` of 1 makes a step change no weight.
    """

    def __init__(
        self,
        parameters: Iterable[Tensor],
        weight_decay: float,
        momentum: float,
        refresh: int,
        product: Product = torch.matmul,
        lr_scale: float = 1,
    ) -> None:
        super().__init__(parameters, {"lr": 0.0, "lr_scale": lr_scale, "weight_decay": weight_decay})
        self.momentum, self.refresh, self._product = momentum, refresh, product
        self.found_inf: Tensor | None = None
        # A GPU is short of launches, so it takes all matrices of one shape at once. A CPU is short of cache.
        self.batched = not self.param_groups[0]["params"][0].is_cpu

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        batches = defaultdict(list)
        for parameter in group["params"]:
            if parameter.grad is not None:
                batches[parameter.shape if self.batched else id(parameter)].append(parameter)
        go = group["params"][0].new_ones(()) - (0 if self.found_inf is None else self.found_inf)
        # TF32's rounding would make the Gram matrix indefinite, and the iteration diverge.
        precision, torch.backends.cuda.matmul.fp32_precision = torch.backends.cuda.matmul.fp32_precision, "ieee"
        try:
            for parameters in batches.values():
                self._update(parameters, go, go * group["lr"], group["weight_decay"])
        finally:
            torch.backends.cuda.matmul.fp32_precision = precision

    def _update(self, parameters: list[Any], go: Tensor, lr: Tensor, weight_decay: float) -> None:
        states = [self.state[parameter] for parameter in parameters]
        if not states[0]:
            for state, parameter in zip(states, parameters, strict=True):
                state.update(momentum=parameter.new_zeros(len(parameter), parameter[0].numel()), count=torch.zeros(()))
        gradient = _stack([p.grad.flatten(1) for p in parameters]).nan_to_num(0, 0, 0).mul_(go)
        momentum = _stack([state["momentum"] for state in states]).lerp_(gradient, go * (1 - self.momentum))
        update = gradient.lerp_(momentum, self.momentum)
        tall = update.shape[1] > update.shape[2]
        count = int(states[0]["count"])  # kept on the host
        if count < self.refresh or count % self.refresh == 0:
            factor = whitening(update.mT if tall else update)
        else:
            factor = _stack([state["whitening"] for state in states])
        update = self._product(update, factor.mT) if tall else self._product(factor, update)
        scales = -0.2 * update[0].numel() ** 0.5 * lr / (update.flatten(1).norm(dim=1) + 1e-30)
        decay = 1 - lr * weight_decay
        for i, (state, parameter) in enumerate(zip(states, parameters, strict=True)):
            state.update(momentum=momentum[i], count=state["count"] + 1)
            if self.refresh > 1:
                state["whitening"] = factor[i]
            parameter.mul_(decay).addcmul_(update[i].view(parameter.shape), scales[i])


def _stack(matrices: list[Tensor]) -> Tensor:
    return torch.stack(matrices) if len(matrices) > 1 else matrices[0][None]
