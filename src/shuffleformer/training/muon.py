"""Muon, arranged to be affordable in fp32.

timm's orthogonalises in bf16, which takes most of a minute per step on a CPU that only emulates it.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

# timm's "quintic" Newton-Schulz coefficients, from modded-nanogpt.
_COEFFICIENTS = (
    (4.0848, -6.8946, 2.9270),
    (3.9505, -6.3029, 2.6377),
    (3.7418, -5.5913, 2.3037),
    (2.8769, -3.1427, 1.2046),
    (2.8366, -3.0525, 1.2012),
)


def whitening(wide: Tensor) -> Tensor:
    """The square Q for which Q @ wide is the Newton-Schulz orthogonalisation of `wide`, up to scale.

    Each iteration multiplies by a polynomial of the Gram matrix, so all five can run on that small matrix alone.
    """
    gram = wide @ wide.T
    gram /= gram.trace() + 1e-30
    factors: list[Tensor] = []
    for a, b, c in _COEFFICIENTS:
        if factors:
            gram = factors[-1] @ gram @ factors[-1]
        factors.append(torch.addmm(gram, gram, gram, beta=b, alpha=c))
        factors[-1].diagonal().add_(a)
    return torch.linalg.multi_dot(factors[::-1])


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, orthogonalised, and scaled to AdamW's usual size so that both take one learning rate."""

    def __init__(self, parameters: Iterable[Tensor], weight_decay: float, momentum: float, refresh: int) -> None:
        super().__init__(parameters, {"lr": 0.0, "lr_scale": 1.0, "weight_decay": weight_decay})
        self.momentum, self.refresh = momentum, refresh

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        # TF32's rounding would make the Gram matrix indefinite, and the iteration diverge.
        precision, torch.backends.cuda.matmul.fp32_precision = torch.backends.cuda.matmul.fp32_precision, "ieee"
        try:
            for group in self.param_groups:
                for parameter in group["params"]:
                    if parameter.grad is not None:
                        self._update(parameter, parameter.grad, group["lr"], group["weight_decay"])
        finally:
            torch.backends.cuda.matmul.fp32_precision = precision

    def _update(self, parameter: Tensor, gradient: Tensor, lr: float, weight_decay: float) -> None:
        state = self.state[parameter]
        if not state:
            state.update(momentum=torch.zeros_like(parameter), step=torch.zeros(()))
        update = gradient.lerp(state["momentum"].lerp_(gradient, 1 - self.momentum), self.momentum).flatten(1)
        tall = update.shape[0] > update.shape[1]
        step = int(state["step"])
        state["step"] += 1
        if step < self.refresh or step % self.refresh == 0:
            state["whitening"] = whitening(update.T if tall else update)
        update = update @ state["whitening"].T if tall else state["whitening"] @ update
        scale = -0.2 * lr * update.numel() ** 0.5 / (update.norm() + 1e-30)
        parameter.mul_(1 - lr * weight_decay).addcmul_(update.view(parameter.shape), scale)
