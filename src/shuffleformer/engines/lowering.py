"""A module in memory, as the native engine reads it: by its weights alone, so all else must be as it was built."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from timm.layers import ClassifierHead, DropPath, LayerNorm2d, LayerScale2d, Mlp, SelectAdaptivePool2d
from timm.models import FeatureListNet
from torch import Tensor, nn

from shuffleformer.engines.native import network as native
from shuffleformer.engines.training_layers import plain_type
from shuffleformer.errors import UserError
from shuffleformer.models.backbone import ShuffleFormer, Stage, Stem
from shuffleformer.models.block import Block
from shuffleformer.models.dense import Conv3x3
from shuffleformer.models.fpn import Head, Neck, SemanticFPN
from shuffleformer.models.mixers import ShuffleMixing
from shuffleformer.models.pyramid import Pyramid, PyramidDetector, PyramidHead, PyramidSegmenter, Unit


def _convolution(stride: int, padding: int) -> dict[str, Any]:
    return {"stride": (stride,) * 2, "padding": (padding,) * 2, "dilation": (1, 1), "padding_mode": "zeros"}


_NOTHING = (nn.Identity, nn.Dropout, nn.Dropout2d, DropPath)  # in evaluation
# The end of a module's name, the types that it may have, and their attributes. The first match holds.
_PARTS: list[tuple[str, tuple[type, ...], dict[str, Any]]] = [
    (r"^", (ShuffleFormer, SemanticFPN, PyramidSegmenter, PyramidDetector, FeatureListNet), {"concat": False}),
    (r"^backbone", (FeatureListNet,), {"concat": False}),
    (r"^(stages|head\.branches\.\d|head\.units)|\.blocks", (nn.Sequential,), {}),
    (r"stages[._]\d+", (Stage,), {}),
    (r"stages[._]0\.embed", (Stem,), _convolution(4, 3)),
    (r"\.embed", (nn.Conv2d,), _convolution(2, 1)),
    (r"\.blocks\.\d+", (Block,), {"residual": "pre"}),
    (r"\.norm[12]|\.units\.\d\.norm|^norm|^norms\.\d", (LayerNorm2d,), {"eps": 1e-5}),
    (r"\.mixer", (ShuffleMixing,), {"alpha": 2, "dilation": 1}),
    (r"\.ls[12]", (LayerScale2d, nn.Identity), {}),
    (r"\.mlp", (Mlp,), {}),
    (r"\.mlp\.act", (nn.GELU,), {"approximate": "none"}),
    (r"\.mlp\.fc[12]", (nn.Linear,), {}),
    (r"^head", (ClassifierHead, Head, PyramidHead), {}),
    (r"^head\.global_pool", (SelectAdaptivePool2d,), {"pool_type": "avg"}),
    (r"^head\.global_pool\.pool", (nn.AdaptiveAvgPool2d,), {"output_size": 1}),
    (r"^head\.global_pool\.flatten", (nn.Flatten,), {}),
    (r"^head\.fc", (nn.Linear, nn.Identity), {}),
    (r"^neck", (Neck,), {}),
    (r"^pyramid", (Pyramid,), {}),
    (r"\.units\.\d", (Unit,), {}),
    (r"^(norms|\w+\.laterals|neck\.outputs|pyramid\.units|head\.branches)", (nn.ModuleList,), {}),
    (r"^(\w+\.laterals\.\d|head\.classifier)", (nn.Conv2d,), _convolution(1, 0)),
    (r"^(neck\.outputs\.\d|head\.branches\.\d\.[048])|\.units\.\d\.conv", (Conv3x3,), _convolution(1, 1)),
    (r"^head\.branches\.\d\.[159]", (nn.BatchNorm2d,), {"eps": 1e-5}),
    (r"^head\.branches\.\d\.(2|6|10)", (nn.ReLU,), {}),
    (
        r"^head\.branches\.\d\.(3|7|11)",
        (nn.Upsample,),
        {"scale_factor": 2, "mode": "bilinear", "align_corners": False},
    ),
    (r"", _NOTHING, {}),
]


class ModuleWeights(Mapping[str, np.ndarray]):
    """The state_dict, as float32 arrays that are made one at a time."""

    def __init__(self, network: nn.Module) -> None:
        self._network, self._tensors = network, network.state_dict()
        self.shapes = {name: tuple(tensor.shape) for name, tensor in self._tensors.items()}

    def __getitem__(self, name: str) -> np.ndarray:
        return self._tensors[name].float().cpu().numpy()

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def why_changed(self) -> str | None:
        """A clause on what the module does that its weights do not show, or None."""
        for name, module in self._network.named_modules(remove_duplicate=False):
            types, attributes = next(rule[1:] for rule in _PARTS if re.search(f"(?:{rule[0]})$", name))
            part = f"its {name}" if name else "it"
            if plain_type(module) not in types:
                return f"{part} is {type(module).__name__}, where the engine runs {types[0].__name__}"
            if module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module):
                return f"{part} has a hook or a forward of its own, which the engine would not call"
            for attribute, value in attributes.items():
                if (found := getattr(module, attribute, value)) != value:
                    return f"{part} has {attribute}={found!r}, and the engine runs only {value!r}"
        return None


class Lowered:
    """Takes and gives what the module does, and computes on the native engine."""

    def __init__(self, module: Any, precision: str, instruction_set: str | None = None) -> None:
        weights, weight = ModuleWeights(module), next(module.parameters(), torch.empty(0))
        misplaced = None if weight.is_cpu else f"it is on {weight.device}, and the engine runs only on the CPU"
        if reason := misplaced or weights.why_changed():
            raise UserError(f"The native engine cannot run this model: {reason}.")
        self.network = native.Network(weights, None, precision, instruction_set=instruction_set)
        self._dtype = weight.dtype
        self._most_threads = self.network.threads
        is_backbone = isinstance(module, FeatureListNet)
        self._levels = [i for i, name in enumerate(module) if name in module.return_layers] if is_backbone else []

    def __call__(self, x: Tensor) -> Tensor | list[Tensor]:
        if torch.jit.is_tracing():
            raise UserError("A tracer cannot see into the native engine. Trace or export the original model.")
        channels = self.network.layout.channels
        if x.ndim != 4 or x.shape[1] != channels or not x.is_cpu:
            raise UserError(f"Give CPU images of the shape (batch, {channels}, height, width), not {(*x.shape,)}.")
        self.network.threads = min(self._most_threads, torch.get_num_threads())
        outputs = self.network.run(x.detach().float().permute(0, 2, 3, 1).numpy(), levels=bool(self._levels))
        if self._levels:
            return [self._tensor(outputs.levels[i]) for i in self._levels]
        return self._tensor(outputs.pooled if outputs.logits is None else outputs.logits)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).movedim(-1, 1).to(self._dtype)
