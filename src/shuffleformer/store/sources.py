"""What a MODEL argument can be: a run folder, a model folder, hf-hub:OWNER/NAME or a pretrained timm name."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from timm.models import get_pretrained_cfg, split_model_name_tag
from torch import nn

from shuffleformer.errors import UserError
from shuffleformer.models.factory import check_model_name, create_model
from shuffleformer.store.folders import CONFIG, WEIGHTS, read_model
from shuffleformer.store.spec import ModelSpec

ModelSource = str | os.PathLike[str]


def is_stored(name: str) -> bool:
    """Whether `name` is a folder or a hub address, as opposed to a timm name."""
    return name.startswith(("hf-hub:", "local-dir:")) or Path(name).expanduser().exists()


def open_model(source: ModelSource) -> tuple[ModelSpec, nn.Module]:
    """The trained network, on the CPU and in evaluation mode, and what goes with it."""
    name = os.fspath(source)
    if name.startswith("hf-hub:"):
        repository, _, revision = name.removeprefix("hf-hub:").partition("@")
        with _downloading(name):
            files = [Path(hf_hub_download(repository, file, revision=revision or None)) for file in (CONFIG, WEIGHTS)]
        spec, network = read_model(*files)
    elif is_stored(name):
        folder = _model_folder(Path(name.removeprefix("local-dir:")).expanduser())
        spec, network = read_model(folder / CONFIG, folder / WEIGHTS)
    else:
        spec, network = _open_pretrained(name)
    return spec, network.eval()


def _model_folder(path: Path) -> Path:
    if path.suffix.lower() == ".onnx" and path.is_file():
        raise UserError(f"{path} is an ONNX file, which only eval and predict take. Give the run or model folder.")
    for folder in (path, path / "best"):
        if (folder / CONFIG).is_file():
            return folder
    if (path / "config.yaml").is_file():
        raise UserError(f"The run {path} has no model yet: it saves one at its first evaluation.")
    raise UserError(f"{path} is not a run folder or a model folder: it has neither best/ nor {CONFIG}.")


def _open_pretrained(name: str) -> tuple[ModelSpec, nn.Module]:
    check_model_name(name)
    if not getattr(get_pretrained_cfg(name), "has_weights", False):
        raise UserError(
            f"No pretrained weights exist for {name}. Train it with `shuffleformer train`, and give the run folder."
        )
    with _downloading(name):
        network = create_model(name, pretrained=True)
    config: dict[str, Any] = {
        "architecture": split_model_name_tag(name)[0],
        "num_classes": network.num_classes,
        "pretrained_cfg": network.pretrained_cfg,
    }
    return ModelSpec.from_config(config, name), network


@contextmanager
def _downloading(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        reason = str(error).strip().splitlines()[0]
        raise UserError(
            f"Cannot download {name}: {reason}\nCheck the name and the connection, or give a model folder."
        ) from None
