"""The pretrain command."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter
from pydantic import create_model

import shuffleformer
from shuffleformer.cli import printing
from shuffleformer.cli.options import Json, Switch, given
from shuffleformer.config.pretraining import PretrainConfig
from shuffleformer.machine import keep_freed_memory


def _flag(name: str) -> Any:
    field = PretrainConfig.model_fields[name]
    values = field.default if isinstance(field.default, tuple) else (field.default,)
    shown = field.default not in (None, ()) and " ".join(map(str, values))
    return Annotated[field.rebuild_annotation(), Parameter(help=field.description, show_default=shown)], None


# Only for parsing: what was given goes on as `pretrain`'s arguments.
_Flags: Any = create_model("PretrainFlags", **{name: _flag(name) for name in PretrainConfig.model_fields})


def pretrain(
    *,
    settings: Annotated[_Flags | None, Parameter(name="*", consume_multiple=True)] = None,
    resume: Switch = False,
    config: Path | None = None,
    json: Json = False,
) -> None:
    """Make pretrained weights from an existing model and unlabelled images.

    A ShuffleFormer takes over most weights of a trained ConvNeXt or Swin, called the donor, and then learns to
    reproduce its features. Only --data and --out are required. Fine-tune the result with train --init.

    Args:
        config: A YAML file of these settings. Flags override it.
        resume: Continue the run in --out from its last saved step. If there is none, start a new run.
    """
    keep_freed_memory()
    best = shuffleformer.pretrain(config=config, resume=resume, **given(settings))
    (printing.as_json if json else printing.metrics)(best)
