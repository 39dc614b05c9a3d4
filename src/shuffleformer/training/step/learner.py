"""The weights, their optimisers and their moving average: one update at a time, and all of it as tensors."""

import copy
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from timm.layers import convert_sync_batchnorm
from timm.utils import ModelEmaV3
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from shuffleformer.config.settings import TrainConfig
from shuffleformer.engines.training import place_for_training
from shuffleformer.errors import UserError
from shuffleformer.hardware import send, untried_gpu_paths
from shuffleformer.ops.compiling import CompiledIfPossible
from shuffleformer.training.step.muon import Muon
from shuffleformer.training.step.objective import Objective
from shuffleformer.training.step.optimizers import create_optimizers


class Step(NamedTuple):
    number: int
    lr: float
    weight: float  # this rank's images, over the mean of all ranks


def _moving_average(config: TrainConfig, steps: int) -> ModelEmaV3 | None:
    """The warm-up of --ema forgets the start at once."""
    if config.ema:
        return ModelEmaV3(nn.Identity(), config.ema, use_warmup=True)
    return ModelEmaV3(nn.Identity(), config.keep_start ** (1 / steps)) if config.keep_start and steps else None


class Learner:
    def __init__(self, objective: Objective) -> None:
        self._task, self._config, self._hardware = objective.task, objective.task.config, objective.hardware
        self.objective = objective
        self.result = objective  # what to evaluate and save: the moving average, if there is one
        place_for_training(objective, self._hardware)
        self._average = _moving_average(self._config, self._config.total_steps(len(self._task)))
        if self._average:
            shared = {id(value): value for name, value in vars(objective).items() if name in objective.SHARED}
            self.result = self._average.module = copy.deepcopy(objective, shared).eval()
        self._parallel = self._spread(objective) if self._hardware.ranks.size > 1 else None
        self._loss = self._compiled(self._parallel or objective)
        self._optimizers = create_optimizers(objective, self._config)
        # fp16 alone needs its loss scaled, or small gradients vanish.
        self._scaler = torch.amp.GradScaler(
            self._hardware.device.type, 2**10, enabled=self._hardware.precision == "fp16"
        )

    def _spread(self, objective: Objective) -> DistributedDataParallel:
        group: Any = None
        if self._hardware.device.type == "cuda":
            group = dist.new_group(backend="nccl" if dist.is_nccl_available() else "gloo")  # Windows has no NCCL
            convert_sync_batchnorm(objective, group)  # torch's own drops the activation in timm's fused norms
        return DistributedDataParallel(objective, process_group=group, broadcast_buffers=False)

    def _compiled(self, loss: Callable[..., Tensor]) -> Callable[..., Tensor]:
        fast_gpu = self._hardware.device.type == "cuda" and untried_gpu_paths()
        if not (fast_gpu if self._config.compile is None else self._config.compile):
            return loss
        # A graph's replay overwrites its gradients, which accumulation still needs.
        graphs = fast_gpu and self._config.accumulate == 1
        return CompiledIfPossible(loss, mode="reduce-overhead" if graphs else None)

    def update(self, images: Tensor, targets: Tensor, step: Step) -> Tensor:
        """The batch's loss; or NaN, with no weight changed, if any rank's loss or gradient is not finite.

        The device decides that by itself, so only SyncBatchNorm makes the host wait for it here.
        """
        device = self._hardware.device
        self.objective.train().zero_grad()
        statistics = [(buffer, buffer.clone()) for buffer in self.objective.buffers()]
        batch = self._task.prepare(send(images, device), send(targets, device))
        loss = self._backpropagate(*batch, step)
        for optimizer in self._optimizers:
            self._scaler.unscale_(optimizer)
        self._scaler.update()
        skip = ~nn.utils.get_total_norm([p.grad for p in self.objective.parameters() if p.grad is not None]).isfinite()
        for buffer, before in statistics:
            buffer.copy_(torch.where(skip, before, buffer))
        if device.type != "mps" or not skip:  # MPS's fused AdamW cannot skip by itself
            for optimizer in self._optimizers:
                for group in optimizer.param_groups:
                    group["lr"] = step.lr * group.get("lr_scale", 1)
                vars(optimizer)["found_inf"] = None if device.type == "mps" else skip.float()
                optimizer.step()
        if self._average:
            self._average.update(self.objective, step.number + 1 if self._average.use_warmup else None)
        return loss.masked_fill(skip, torch.nan)

    def _backpropagate(self, images: Tensor, targets: Tensor, step: Step) -> Tensor:
        # The same number of parts on every rank, since SyncBatchNorm makes them meet in each.
        parts = min(self._config.accumulate, self._config.batch_size // self._hardware.ranks.size)
        total = images.new_zeros(())
        for number, rows in enumerate(torch.arange(len(images)).tensor_split(parts), 1):
            part = slice(int(rows[0]), int(rows[-1]) + 1) if len(rows) else slice(1)
            with self._parallel.no_sync() if self._parallel and number < parts else nullcontext():
                loss = self._forward(images[part], targets[part]) * (step.weight * len(rows) / len(images))
                # A loss that is not finite spoils the gradients, and through them reaches the other ranks.
                self._scaler.scale(loss * (1 + 0 * loss.detach())).backward()
            total += loss.detach()
        return total

    def _forward(self, images: Tensor, targets: Tensor) -> Tensor:
        try:
            return self._loss(images, targets)
        except ValueError as error:
            if "more than 1 value per channel" not in str(error):
                raise
            raise UserError(
                "BatchNorm cannot train on one image this small. Raise --batch-size or --image-size."
            ) from None

    def agree_on_statistics(self) -> None:
        """Without SyncBatchNorm each rank has its own running statistics. All must score the ones that get saved."""
        if self._parallel:
            buffers = list(self._modules().buffers())
            first = self._hardware.ranks.on_first(lambda: [buffer.cpu() for buffer in buffers])
            for buffer, value in zip(buffers, first, strict=True):
                buffer.copy_(value)

    def _modules(self) -> nn.ModuleDict:
        return nn.ModuleDict({"trained": self.objective} | ({"average": self.result} if self._average else {}))

    def state(self) -> dict[str, Tensor]:
        tensors = dict(self._modules().state_dict())
        for name, parameter in self.objective.named_parameters():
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
        self._optimizers = create_optimizers(self.objective, self._config)  # their rates may follow a buffer
        owners = {
            p: optimizer for optimizer in self._optimizers for group in optimizer.param_groups for p in group["params"]
        }
        for full_name, value in tensors.items():
            if full_name.startswith("optimizer."):
                name, _, key = full_name.removeprefix("optimizer.").rpartition(".")
                parameter = self.objective.get_parameter(name)
                if f"optimizer.{name}.momentum" in tensors and not isinstance(owners[parameter], Muon):
                    continue  # stored by Muon for a parameter that AdamW has now, whose moments start anew
                # Fused optimisers walk raw memory, so a moment must be laid out like its parameter.
                like = (
                    torch.empty_like(parameter) if value.shape == parameter.shape else parameter.new_empty(value.shape)
                )
                owners[parameter].state[parameter][key] = value.clone() if key == "count" else like.copy_(value)
        if self._scaler.is_enabled() and "loss_scale" in tensors:
            scale, good_steps = tensors["loss_scale"].tolist()
            self._scaler.load_state_dict(
                self._scaler.state_dict() | {"scale": scale, "_growth_tracker": int(good_steps)}
            )
