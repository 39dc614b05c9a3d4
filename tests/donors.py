"""Small random donors to inherit from, and photos to do it on."""

import numpy as np
import timm
import torch
from PIL import Image

from shuffleformer.images.preprocessing import Preprocessing
from shuffleformer.store.model_folder import write_model
from shuffleformer.store.spec import ModelSpec

_SWIN = {"depths": [1, 1, 2, 1], "embed_dim": 8, "num_heads": [1, 1, 2, 2], "window_size": 4, "img_size": [64, 64]}
KINDS = {
    "convnext": ("convnext_tiny", {"depths": [1, 1, 2, 1], "dims": [8, 16, 32, 64], "ls_init_value": 0.7}),
    "swin": ("swin_tiny_patch4_window7_224", _SWIN),
}
SHORT = {"image_size": 32, "fit_views": 32, "steps": 4, "batch_size": 8, "eval_every": 2, "warmup_steps": 1}
SHORT |= {"device": "cpu", "precision": "fp32", "workers": 0, "frozen_stages": 1}


def _small(name, shape, seed):
    """Every layer matters, which is not so with timm's own faint start."""
    torch.manual_seed(seed)
    network = timm.create_model(name, num_classes=5, **shape).eval().requires_grad_(False)
    for name, parameter in network.named_parameters():
        if parameter.ndim == 1:
            parameter += 0.1 * torch.randn_like(parameter)
        else:
            parameter.normal_(0, 0.7 * parameter[0].numel() ** -0.5)
        if ".attn.proj." in name:
            parameter *= 0.3
        if name.endswith("conv_dw.weight"):  # as a trained one, it is mostly its middle
            parameter.mul_(0.3)[:, :, 3, 3] += 1
    return network


def small_donor(kind="convnext", seed=0, **changes):
    return _small(KINDS[kind][0], KINDS[kind][1] | changes, seed)


def write_donor(folder, kind="convnext", seed=0, **changes):
    architecture, shape = KINDS[kind]
    view = Preprocessing(input_size=(3, 64, 64))
    spec = ModelSpec(architecture=architecture, arguments=shape | changes, classes=list("abcde"), preprocessing=view)
    write_model(folder, spec, small_donor(kind, seed, **changes))
    return folder


def write_photos(folder, count, seed=0):
    folder.mkdir(parents=True)
    for number, cells in enumerate(np.random.default_rng(seed).integers(0, 256, (count, 3, 3, 3), np.uint8)):
        Image.fromarray(cells).resize((48, 40), Image.Resampling.BICUBIC).save(folder / f"{number}.png")
    return folder
