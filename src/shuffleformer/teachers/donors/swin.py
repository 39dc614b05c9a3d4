"""Swin (Liu et al. 2021) as a donor, from transformers' format or timm's. The Light sizes have its shape."""

import math
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from timm.data import ImageNetInfo
from timm.models import SwinTransformer
from torch import Tensor, nn

from shuffleformer.errors import UserError
from shuffleformer.images.preprocessing import Preprocessing
from shuffleformer.packing.deepening import State
from shuffleformer.teachers.donors.base import Donor, DonorBlock

_TABLE = "relative_position_bias_table"
_TIMM_NAMES = {
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "embeddings.norm": "patch_embed.norm",
    "encoder.": "",
    "layernorm_before": "norm1",
    "layernorm_after": "norm2",
    "layernorm": "norm",
    "classifier": "head.fc",
    "attention.output.dense": "attn.proj",
    "attention.self": "attn",
    "intermediate.dense": "mlp.fc1",
    "output.dense": "mlp.fc2",
}


def _mix(block: Any, stream: Tensor) -> tuple[Tensor, Tensor]:
    tokens = stream.movedim(1, -1)
    tokens = tokens + block._attn(block.norm1(tokens))
    return tokens.movedim(-1, 1), block.norm2(tokens).movedim(-1, 1)


class SwinDonor(Donor):
    @property
    def stem(self) -> tuple[nn.Conv2d, nn.LayerNorm]:
        return self.network.patch_embed.proj, self.network.patch_embed.norm

    @property
    def stages(self) -> list[list[DonorBlock]]:
        return [
            [DonorBlock(partial(_mix, block), block.mlp, torch.ones_like(block.norm2.weight)) for block in layer.blocks]
            for layer in self.network.layers
        ]

    def embed(self, stage: int, x: Tensor) -> Tensor:
        tokens = self.network.layers[stage].downsample(x.movedim(1, -1)) if stage else self.network.patch_embed(x)
        return tokens.movedim(-1, 1)

    def finish(self, stream: Tensor, with_logits: bool) -> tuple[Tensor, Tensor | None]:
        tokens = self.network.norm(stream.movedim(1, -1))
        return tokens.movedim(-1, 1), self.network.head(tokens) if with_logits else None


def swin_donor(name: str, state: State, classes: list[str], view: Preprocessing) -> SwinDonor:
    """It is built for the size of `view`."""
    try:
        return SwinDonor.of(_build(state, view.input_size[1:]), classes, view, takes_any_size=False)
    except (KeyError, RuntimeError):
        raise UserError(
            f"--donor {name} is not a plain Swin: it needs RGB patches of 4×4, widths that double, "
            "and FFNs of four times the width."
        ) from None


def read_transformers(config: dict[str, Any], weights: Path) -> tuple[State, list[str]]:
    """The tensors and the classes."""
    try:
        state = _with_timm_names(safetensors.torch.load_file(weights))
    except (safetensors.SafetensorError, OSError) as error:
        raise UserError(f"Cannot read {weights} ({error}). The donor's weights must be in safetensors.") from None
    labels = config.get("id2label") or {}
    classes = [labels.get(str(index), str(index)) for index in range(len(state.get("head.fc.bias", ())))]
    if len(classes) == 1000 and classes[0].startswith("tench"):
        classes = ImageNetInfo().label_names()  # as for timm's models, so that folders named by synset match
    return state, classes


def _with_timm_names(tensors: Mapping[str, Tensor]) -> State:
    """A checkpoint of transformers' Swin, under the names that timm's has."""
    state = {}
    for name, tensor in tensors.items():
        name = name.removeprefix("swin.")
        for theirs, timms in _TIMM_NAMES.items():
            name = name.replace(theirs, timms)
        # transformers ends a stage by merging patches, where timm begins the next with it.
        state[re.sub(r"(\d+)\.downsample", lambda match: f"{int(match[1]) + 1}.downsample", name)] = tensor
    for name in [name for name in state if ".query." in name]:
        parts = [state.pop(name.replace("query", part)) for part in ("query", "key", "value")]
        state[name.replace("query", "qkv")] = torch.cat(parts)
    return state


def _build(state: State, size: tuple[int, ...]) -> SwinTransformer:
    """The tensors give the shape, so both formats come out the same."""
    blocks = {
        (int(match[1]), int(match[2])) for name in state if (match := re.match(r"layers\.(\d+)\.blocks\.(\d+)", name))
    }
    stages = sorted({stage for stage, _ in blocks})
    tables = [state[f"layers.{stage}.blocks.0.attn.{_TABLE}"] for stage in stages]
    windows = [((math.isqrt(len(table)) + 1) // 2,) * 2 for table in tables]
    network: Any = SwinTransformer(
        img_size=size,
        num_classes=len(state.get("head.fc.bias", ())),
        embed_dim=len(state["patch_embed.proj.bias"]),
        depths=[sum(own == stage for own, _ in blocks) for stage in stages],
        num_heads=[table.shape[1] for table in tables],
        window_size=windows,
    )
    # timm 1.0.29 takes half of 7 for 3, and so cuts the last 4×4 map of a 112 px image into four windows.
    for stage, (layer, window) in enumerate(zip(network.layers, windows, strict=True)):
        for block in layer.blocks:
            block.set_input_size(tuple(math.ceil(side / 2**stage) for side in network.patch_embed.grid_size), window)
    for name, module in network.named_modules():
        if hasattr(module, _TABLE):
            state[f"{name}.{_TABLE}"] = _centre(state[f"{name}.{_TABLE}"], module.window_size)
    unused = ("relative_position_index", "attn_mask")
    network.load_state_dict({name: tensor for name, tensor in state.items() if not name.endswith(unused)})
    return network


def _centre(table: Tensor, window: tuple[int, int]) -> Tensor:
    """A small map has a smaller window. Its offsets keep their biases, which interpolating would shift."""
    side = math.isqrt(len(table))
    top, left = (side // 2 + 1 - length for length in window)
    return table.view(side, side, -1)[top : side - top, left : side - left].flatten(0, 1)
