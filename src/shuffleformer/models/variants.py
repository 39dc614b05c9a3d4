"""The paper's seven sizes, registered with timm."""

from pathlib import Path
from typing import Any

from safetensors.torch import load_file
from timm.models import build_model_with_cfg, generate_default_cfgs, register_model, resolve_pretrained_cfg

from shuffleformer.config.sizes import PRETRAINED_CFG, SIZES, STANDARD_ARGUMENTS
from shuffleformer.config.weights import WEIGHTS, weights_named
from shuffleformer.errors import UserError
from shuffleformer.models.backbone import ShuffleFormer
from shuffleformer.packing.deepening import can_grow
from shuffleformer.packing.pretrained import FOLDER, weights_file

_DESCRIPTION = "Inherited from a ConvNeXt that learnt ImageNet-22K, whose terms are non-commercial research."
_BY_FILE = {str(FOLDER / weights.file): weights for weights in WEIGHTS.values()}

# timm's register_model finds this by name.
default_cfgs = generate_default_cfgs(
    {name: dict(PRETRAINED_CFG) for name in SIZES if not weights_named(name)}
    | {
        name: PRETRAINED_CFG | {"file": str(FOLDER / weights.file), "description": _DESCRIPTION}
        for name, weights in WEIGHTS.items()
    }
)


def _check_fits_the_weights(name: str, arguments: dict[str, Any], file: str) -> None:
    """Some of these would load without a word, and then compute nonsense."""
    changed = [key for key, value in STANDARD_ARGUMENTS.items() if arguments.get(key, value) != value]
    size = SIZES[f"shuffleformer_{Path(file).stem}"]
    if not can_grow(size["depths"], size["dims"], arguments["depths"], arguments["dims"]):
        changed.append("depths" if tuple(arguments["dims"]) == size["dims"] else "dims")
    if changed:
        raise UserError(
            f"The pretrained weights of {name} do not fit {changed[0]}={arguments[changed[0]]!r}. "
            "Leave that out, or use pretrained=False."
        )


def _create(name: str, pretrained: bool, **kwargs: Any) -> ShuffleFormer:
    source = resolve_pretrained_cfg(name, kwargs.get("pretrained_cfg"), kwargs.get("pretrained_cfg_overlay"))
    if pretrained and not (source.has_weights or source.state_dict):
        raise UserError(
            f"No pretrained weights exist for {name}. Use shuffleformer_tiny, or train it with `shuffleformer train` "
            "and load the result with timm.create_model('local-dir:RUN/best', pretrained=True)."
        )
    arguments, packaged = SIZES[name] | kwargs, _BY_FILE.get(source.file)
    if packaged and (source.state_dict or source.url or source.hf_hub_id):
        # The caller's own weights, which timm would pass over for any file.
        arguments["pretrained_cfg_overlay"] = (kwargs.get("pretrained_cfg_overlay") or {}) | {"file": None}
    elif pretrained and packaged:
        _check_fits_the_weights(name, arguments, packaged.file)
        state = load_file(weights_file(Path(source.file), packaged.donor, arguments["depths"], kwargs.get("cache_dir")))
        arguments["pretrained_filter_fn"] = lambda _packed, _model: state
    features = {"out_indices": tuple(range(len(arguments["dims"]))), "flatten_sequential": True}
    return build_model_with_cfg(ShuffleFormer, name, pretrained, feature_cfg=features, **arguments)


@register_model
def shuffleformer_minute(pretrained: bool = False, **kwargs: Any) -> ShuffleFormer:
    return _create("shuffleformer_minute", pretrained, **kwargs)


@register_model
def shuffleformer_tiny_light(pretrained: bool = False, **kwargs: Any) -> ShuffleFormer:
    return _create("shuffleformer_tiny_light", pretrained, **kwargs)


@register_model
def shuffleformer_tiny(pretrained: bool = False, **kwargs: Any) -> ShuffleFormer:
    return _create("shuffleformer_tiny", pretrained, **kwargs)


@register_model
def shuffleformer_small_light(pretrained: bool = False, **kwargs: Any) -> ShuffleFormer:
    return _create("shuffleformer_small_light", pretrained, **kwargs)


@register_model
def shuffleformer_small(pretrained: bool = False, **kwargs: Any) -> ShuffleFormer:
    return _create("shuffleformer_small", pretrained, **kwargs)


@register_model
def shuffleformer_base_light(pretrained: bool = False, **kwargs: Any) -> ShuffleFormer:
    return _create("shuffleformer_base_light", pretrained, **kwargs)


@register_model
def shuffleformer_base(pretrained: bool = False, **kwargs: Any) -> ShuffleFormer:
    return _create("shuffleformer_base", pretrained, **kwargs)
