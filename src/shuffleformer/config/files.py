"""Settings as YAML: a user's --config file, and a run's config.yaml, which is one too."""

from pathlib import Path
from typing import Any

import yaml

from shuffleformer.config.settings import TrainConfig
from shuffleformer.errors import UserError, check_format_version

RUN_FORMAT_VERSION = 2
# A recipe may switch these on, and null, none or off in a file switches them off.
SWITCHABLE = (
    *("eval_every", "warmup_epochs", "warmup_lr", "min_lr", "ema", "class_weights", "drop_path", "smoothing"),
    *("jitter", "rand_augment", "mixup", "cutmix", "erase", "label_shift", "fit", "photometric", "keep_start"),
    "object_crops",
)


def read_values(path: Path) -> tuple[dict[str, Any], int]:
    """The settings that a file gives, not yet checked, and its format version."""
    try:
        text = path.read_bytes()
        values, tree = yaml.safe_load(text), yaml.compose(text, yaml.SafeLoader)
    except OSError as error:
        raise UserError(f"Cannot read the config file {path}: {error.strerror}.") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if values is None:
        return {}, RUN_FORMAT_VERSION
    if not isinstance(values, dict) or tree is None:
        raise UserError(f"{path} should hold one 'setting: value' per line, with a space after the colon.")
    names = [_setting_name(key.value) for key, _ in tree.value]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise UserError(f"{path} sets '{repeated[0]}' twice. Keep one.")
    check_format_version(path, version := values.pop("format_version", RUN_FORMAT_VERSION), RUN_FORMAT_VERSION)
    settings = {_setting_name(key): value for key, value in values.items() if value is not None}
    for name, (_, node) in zip(names, tree.value, strict=True):
        if name in SWITCHABLE and str(node.value).lower() in ("null", "~", "none", "off", "false", "no"):
            settings[name] = _off(name, node.value.lower())
    return settings, version


def _off(name: str, word: str) -> Any:
    if name == "drop_path" and word not in ("null", "~"):
        return 0  # null is the model's own rate
    if word == "none" and name in ("class_weights", "rand_augment"):
        return word  # as the flag takes it, and runs have stored it
    return TrainConfig.whole().model_fields[name].default


def _setting_name(key: Any) -> str:
    return str(key).lstrip("-").replace("-", "_")


def to_yaml(config: TrainConfig) -> str:
    values = {"format_version": RUN_FORMAT_VERSION} | config.model_dump(mode="json")
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True, default_flow_style=None)
