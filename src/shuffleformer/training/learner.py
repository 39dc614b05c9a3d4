"""The weights, their optimisers and their moving average: one update at a time, and all of it as tensors."""

import math

import torch
from timm.utils import ModelEmaV3
from torch import Tensor, nn

from shuffleformer.errors import UserError
from shuffleformer.hardware import Hardware
from shuffleformer.tasks.base import Training
from shuffleformer.training.optimizers import create_optimizers


class Learner:
    def __init__(self, task: Training, network: nn.Module, hardware: Hardware) -> None:
        self._task, self._hardware = task, hardware
        self.network = hardware.place(network)
        self._optimizers = create_optimizers(self.network, task.config)
        self._average = ModelEmaV3(self.network, task.config.ema, use_warmup=True) if task.config.ema else None
        # fp16 alone needs its loss scaled, or small gradients vanish.
        self._scaler = torch.amp.GradScaler(hardware.device.type, enabled=hardware.precision == "fp16")

    @property
    def result(self) -> nn.Module:
        """The network to evaluate and save."""
        return self._average.module if self._average else self.network

    def update(self, images: Tensor, targets: Tensor, lr: float, step: int) -> float | None:
        """The batch's loss; or None, with nothing changed, if it or a gradient is not finite."""
        self.network.train().zero_grad()
        statistics = [(buffer, buffer.clone()) for buffer in self.network.buffers()]
        loss = self._backpropagate(
            *self._task.prepare(images.to(self._hardware.device), targets.to(self._hardware.device))
        )
        for optimizer in self._optimizers:
            self._scaler.unscale_(optimizer)
        size = nn.utils.get_total_norm([p.grad for p in self.network.parameters() if p.grad is not None])
        value = (loss + 0 * size).item()  # one wait on the device tells whether both are finite
        self._scaler.update()
        if not math.isfinite(value):
            for buffer, before in statistics:
                buffer.copy_(before)
            return None
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                group["lr"] = lr * group["lr_scale"]
            optimizer.step()
        if self._average:
            self._average.update(self.network, step + 1)
        return value

    def _backpropagate(self, images: Tensor, targets: Tensor) -> Tensor:
        parts = min(self._task.config.accumulate, len(images))
        total = images.new_zeros(())
        for part, part_targets in zip(images.tensor_split(parts), targets.tensor_split(parts), strict=True):
            loss = self._task.loss(self._forward(part), part_targets) * (len(part) / len(images))
            self._scaler.scale(loss).backward()
            total += loss.detach()
        return total

    def _forward(self, images: Tensor) -> Tensor:
        try:
            with self._hardware.autocast():
                return self.network(images)
        except ValueError as error:
            if "more than 1 value per channel" not in str(error):
                raise
            raise UserError(
                "BatchNorm cannot train on one image this small. Raise --batch-size or --image-size."
            ) from None

    def _modules(self) -> nn.ModuleDict:
        return nn.ModuleDict({"network": self.network} | ({"average": self._average.module} if self._average else {}))

    def state(self) -> dict[str, Tensor]:
        tensors = dict(self._modules().state_dict())
        for name, parameter in self.network.named_parameters():
            for optimizer in self._optimizers:
                tensors |= {
                    f"optimizer.{name}.{key}": value for key, value in optimizer.state.get(parameter, {}).items()
                }
        if scaling := self._scaler.state_dict():
            tensors["loss_scale"] = torch.tensor([scaling["scale"], scaling["_growth_tracker"]])
        return tensors

    def load_state(self, tensors: dict[str, Tensor]) -> None:
        modules = self._modules()
        modules.load_state_dict({name: tensors[name] for name in modules.state_dict()})
        owners = {
            p: optimizer for optimizer in self._optimizers for group in optimizer.param_groups for p in group["params"]
        }
        for full_name, value in tensors.items():
            if full_name.startswith("optimizer."):
                name, _, key = full_name.removeprefix("optimizer.").rpartition(".")
                parameter = self.network.get_parameter(name)
                # Fused optimisers walk raw memory, so a moment must be laid out like its parameter.
                like = (
                    torch.empty_like(parameter) if value.shape == parameter.shape else parameter.new_empty(value.shape)
                )
                owners[parameter].state[parameter][key] = like.copy_(value)
        if self._scaler.is_enabled() and "loss_scale" in tensors:
            scale, good_steps = tensors["loss_scale"].tolist()
            self._scaler.load_state_dict(
                self._scaler.state_dict() | {"scale": scale, "_growth_tracker": int(good_steps)}
            )
