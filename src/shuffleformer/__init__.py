"""ShuffleFormer: importing this package registers its models with timm, whether timm comes before or after.

The names in `__all__` are the public interface; the submodules may change between releases.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from wrapt import register_post_import_hook

from shuffleformer.errors import UserError, needs_extra

if TYPE_CHECKING:
    from shuffleformer.auditing.audit import audit
    from shuffleformer.engines.optimizing import optimize
    from shuffleformer.experiments.ablation import ablate
    from shuffleformer.experiments.benchmark import bench
    from shuffleformer.inference.cost import info
    from shuffleformer.inference.embedding import embed
    from shuffleformer.inference.evaluation import evaluate
    from shuffleformer.inference.exporting import export
    from shuffleformer.inference.predictor import load, predict
    from shuffleformer.models.fpn import SemanticFPN
    from shuffleformer.models.mixers import ShuffleMixing
    from shuffleformer.pretraining.pretrain import pretrain
    from shuffleformer.training.train import train

__version__ = "0.2.0"
__all__ = [
    "SemanticFPN",
    "ShuffleMixing",
    "UserError",
    "ablate",
    "audit",
    "bench",
    "embed",
    "evaluate",
    "export",
    "info",
    "load",
    "optimize",
    "predict",
    "pretrain",
    "train",
]

# Imported on first use, so that importing this package does not import torch.
_MODULES = {
    "SemanticFPN": "models.fpn",
    "ShuffleMixing": "models.mixers",
    "ablate": "experiments.ablation",
    "audit": "auditing.audit",
    "embed": "inference.embedding",
    "bench": "experiments.benchmark",
    "evaluate": "inference.evaluation",
    "export": "inference.exporting",
    "info": "inference.cost",
    "load": "inference.predictor",
    "optimize": "engines.optimizing",
    "predict": "inference.predictor",
    "pretrain": "pretraining.pretrain",
    "train": "training.train",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'shuffleformer' has no attribute '{name}'")
    try:
        return getattr(import_module(f"shuffleformer.{_MODULES[name]}"), name)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"shuffleformer.{name} {needs_extra(str(error.name))}", name=error.name) from None


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


register_post_import_hook(lambda _timm: import_module("shuffleformer.models.variants"), "timm")
