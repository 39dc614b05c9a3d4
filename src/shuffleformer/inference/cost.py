"""The info command: parameters and multiply-accumulates, counted as the paper counts them."""

from collections.abc import Sequence
from typing import Any

import torch
from timm.data import resolve_model_data_config
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from shuffleformer.config.settings import TrainConfig
from shuffleformer.errors import UserError
from shuffleformer.models.factory import check_model_name, create_model, has_fixed_size
from shuffleformer.models.mixers import use_literal_form
from shuffleformer.models.variants import SIZES
from shuffleformer.store.reference import ModelRef, ModelSource
from shuffleformer.store.trained import open_model


def count_parameters(network: nn.Module) -> int:
    return sum(parameter.numel() for parameter in network.parameters())


def count_macs(network: nn.Module, size: Sequence[int]) -> int:
    """Convolutions and matrix products for one image. This leaves `network` in its literal form."""
    image = torch.zeros(1, 3, *size, device=next(network.parameters()).device)
    # The counter does not see inside the CPU's fused attention.
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        use_literal_form(network).eval()(image)
    return counter.get_total_flops() // 2


def info(*names: ModelSource, image_size: int | Sequence[int] | None = None, **arguments: Any) -> list[dict[str, Any]]:
    """Count the parameters and multiply-accumulates of models.

    Args:
        *names: timm names or trained models. The default is all seven ShuffleFormer sizes.
        image_size: The input size in pixels: one side, or height and width. The default is each model's own.
        **arguments: Model arguments, such as `mixer="pool"`. Only for models given by their timm name.

    Returns:
        A dict per model, with `name`, `params`, `image_size` and `macs`: the multiply-accumulates of the convolutions
        and matrix products for one image.
    """
    size = None if image_size is None else TrainConfig.of({"image_size": image_size}).image_size
    return [_cost(ModelRef.parse(name), size, arguments) for name in names or SIZES]


def _cost(reference: ModelRef, size: Sequence[int] | None, arguments: dict[str, Any]) -> dict[str, Any]:
    name = reference.text
    if reference.kind != "name":
        spec, network = open_model(reference)
        own_size = spec.preprocessing.input_size[1:]
        if arguments or (has_fixed_size(spec.architecture) and size not in (None, own_size)):
            raise UserError(f"{name} is trained already, so these settings cannot change. Give a timm name instead.")
    else:
        check_model_name(name)
        sizing = {"img_size": size} if size and has_fixed_size(name) else {}
        # A ShuffleFormer can be counted without allocating it; not every timm model can.
        with torch.device("meta" if name in SIZES else "cpu"):
            network = create_model(name, **arguments, **sizing)
        own_size = resolve_model_data_config(network)["input_size"][1:]
    size = size or own_size
    return {
        "name": name,
        "params": count_parameters(network),
        "macs": count_macs(network, size),
        "image_size": list(size),
    }
