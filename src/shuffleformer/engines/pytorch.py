"""PyTorch runs any model on any device: as it is, or optimised where the job is large enough."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from shuffleformer.config.sizes import SIZES
from shuffleformer.engines.base import INTEGERS, Engine, Features, Job, Runner, check_finite
from shuffleformer.engines.optimizing import optimize_as
from shuffleformer.hardware import DTYPES, Hardware, untried_gpu_paths
from shuffleformer.loading.tensors import normalize
from shuffleformer.models.dense import takes_one_size
from shuffleformer.models.feature_maps import head_weight, last_map
from shuffleformer.store.model_folder import read_network
from shuffleformer.store.onnx_file import OnnxFile
from shuffleformer.store.saved import Saved
from shuffleformer.store.spec import ModelSpec

# Folding costs about what 20 images of 224 px do on a CPU. Compiling the kernels costs seconds.
PIXELS_TO_REPAY = {"cpu": 200 * 224**2, "cuda": 20_000 * 224**2}


class TorchRunner(Runner):
    """Runs the network as it is at each call: its mode and its weights are the caller's to change."""

    name = "torch"

    def __init__(self, spec: ModelSpec, network: Any, hardware: Hardware, optimized: nn.Module | None = None) -> None:
        super().__init__(spec)
        self._network, self._hardware, self._fastest = network, hardware, optimized or network
        self.device, self.precision = hardware.device.type, hardware.precision
        self.takes_any_size = not takes_one_size(spec.architecture)

    def _send(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array.copy()).to(self._hardware.device)

    def _fetch(self, array: Tensor) -> np.ndarray:
        return array.float().cpu().numpy() if array.is_floating_point() else array.cpu().numpy()

    def _normalised(self, images: np.ndarray) -> Tensor:
        tensor = self._send(images).permute(0, 3, 1, 2)
        return normalize(tensor, self.spec.preprocessing) if images.dtype == np.uint8 else tensor

    def _logits(self, normalised: Tensor) -> Tensor:
        return self._hardware.infer(self._fastest, normalised).movedim(1, -1)

    def _features(self, normalised: Tensor) -> Features:
        network, classifies = self._network, not self.spec.is_dense
        with torch.no_grad(), self._hardware.autocast():
            features = network.forward_features(normalised)
            deepest = last_map(network, features, normalised.shape[2:])
            pooled = network.forward_head(features, pre_logits=True) if classifies else deepest.mean((2, 3))
            logits = self._fetch(network.forward_head(features)) if classifies and self.spec.classes else None
        return Features(self._fetch(deepest.movedim(1, -1)), self._fetch(pooled), logits)

    def _features_and_earlier(self, normalised: Tensor) -> tuple[Features, np.ndarray | None]:
        if self.spec.architecture not in SIZES or self.spec.is_dense:
            return super()._features_and_earlier(normalised)
        with torch.no_grad(), self._hardware.autocast():
            last, (earlier,) = self._network.forward_intermediates(normalised, [2])
            pooled = self._fetch(self._network.forward_head(last, pre_logits=True))
        return Features(self._fetch(last.movedim(1, -1)), pooled, None), self._fetch(earlier.movedim(1, -1))

    def _head_weight(self) -> np.ndarray | None:
        weight = head_weight(self._network)
        return None if weight is None else self._fetch(weight)


class _WithPooled(nn.Module):
    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        features = self.network.forward_features(images)
        return torch.cat([self.network.forward_head(features, pre_logits=pooled) for pooled in (False, True)], 1)


class _CalibratedRunner(TorchRunner):
    """Its optimised form gives the logits with the pooled features behind them, since `unsure` needs both."""

    def _logits(self, normalised: Tensor) -> Tensor:
        return super()._logits(normalised)[:, : len(self.spec.classes)]

    def logits_and_pooled(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        both = self._fetch(super()._logits(self._normalised(images)))
        check_finite(both)
        logits, pooled = np.split(both, [len(self.spec.classes)], axis=1)
        return logits, pooled


class TorchEngine(Engine):
    def why_not(self, job: Job) -> str | None:
        if isinstance(job.model, OnnxFile):
            return "it is an ONNX file"
        return f"only the native engine computes in {job.precision}" if job.precision in INTEGERS else None

    def prepare(self, job: Job) -> TorchRunner:
        assert not isinstance(job.model, OnnxFile)
        hardware, spec = Hardware.choose(job.device, job.precision, job.ranks), job.model.spec
        network = read_network(job.model).eval() if isinstance(job.model, Saved) else job.model.network
        network, device = hardware.place(network), hardware.device.type
        has_fast_form = spec.architecture in SIZES and (device == "cpu" or (device == "cuda" and untried_gpu_paths()))
        pays = has_fast_form and spec.classes and job.pixels >= PIXELS_TO_REPAY[device]
        if pays and isinstance(job.model, Saved) and job.model.calibration and not spec.is_dense:
            both = optimize_as(_WithPooled(network).eval(), DTYPES[hardware.precision])
            return _CalibratedRunner(spec, network, hardware, both)
        optimized = optimize_as(network, DTYPES[hardware.precision]) if pays else None
        return TorchRunner(spec, network, hardware, optimized)
