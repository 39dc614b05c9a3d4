"""ShuffleFormer: importing this package registers its models with timm.

The names in `__all__` are the public interface; the submodules may change between releases.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import shuffleformer.models.variants  # noqa: F401
from shuffleformer.errors import UserError
from shuffleformer.models.fpn import SemanticFPN
from shuffleformer.models.mixers import ShuffleMixing

if TYPE_CHECKING:
    from shuffleformer.experiments.ablation import ablate
    from shuffleformer.experiments.benchmark import bench
    from shuffleformer.inference.cost import info
    from shuffleformer.inference.evaluation import evaluate
    from shuffleformer.inference.exporting import export
    from shuffleformer.inference.optimizing import optimize
    from shuffleformer.inference.predictor import load, predict
    from shuffleformer.training.launch import train

__version__ = "0.1.0"
__all__ = [
    "SemanticFPN",
    "ShuffleMixing",
    "UserError",
    "ablate",
    "bench",
    "evaluate",
    "export",
    "info",
    "load",
    "optimize",
    "predict",
    "train",
]

# Imported on first use, so that users of the backbone alone do not pay for the workflows.
_WORKFLOWS = {
    "ablate": "experiments.ablation",
    "bench": "experiments.benchmark",
    "evaluate": "inference.evaluation",
    "export": "inference.exporting",
    "info": "inference.cost",
    "load": "inference.predictor",
    "optimize": "inference.optimizing",
    "predict": "inference.predictor",
    "train": "training.launch",
}


def __getattr__(name: str) -> Any:
    if name not in _WORKFLOWS:
        raise AttributeError(f"module 'shuffleformer' has no attribute '{name}'")
    return getattr(import_module(f"shuffleformer.{_WORKFLOWS[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
