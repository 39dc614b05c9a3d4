"""Everything about a model but its weights, and its form as timm's config.json."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, Self

from pydantic import BaseModel, Field, JsonValue, ValidationError, field_validator, model_validator

from shuffleformer.config.sizes import PRETRAINED_CFG, SIZES
from shuffleformer.errors import UserError, check_format_version
from shuffleformer.images.bands import PixelRules
from shuffleformer.images.masks import MaskRules
from shuffleformer.images.preprocessing import Preprocessing, Side
from shuffleformer.store.migrations import upgrade_spec
from shuffleformer.store.photo_record import PhotoRecord

if TYPE_CHECKING:
    from torch import nn

FORMAT_VERSION = 3
MAX_CLASSES = 1_000_000

# These would have timm read other files, possibly pickled ones, or build something else.
_LOADER_ARGUMENTS = (
    "pretrained",
    "backbone",
    "checkpoint",
    "cache_dir",
    "model_name",
    "pruned",
    "features_only",
    "device",
)


class Score(NamedTuple):
    title: str
    is_share: bool = False  # of the images, each of which is right or wrong
    least_classes: int = 0  # for it to be a headline


class DenseKind(NamedTuple):
    """A network that wraps the timm model as its `backbone`, and answers by place."""

    module_class: str
    title: str


NETWORKS = {
    "semantic_fpn": DenseKind("shuffleformer.models.fpn:SemanticFPN", "Semantic FPN"),
    "pyramid_segmenter": DenseKind("shuffleformer.models.pyramid:PyramidSegmenter", "A segmenter"),
    "pyramid_detector": DenseKind("shuffleformer.models.pyramid:PyramidDetector", "A detector"),
}


class ModelKind(NamedTuple):
    """What a task says of its stored models."""

    purpose: str  # the Hub's pipeline tag
    scores: Mapping[str, Score]
    network: str | None = None  # of NETWORKS, for a spec that names none
    other_networks: tuple[str, ...] = ()
    fields: tuple[str, ...] = ()  # of the spec, that only this task stores
    note: str = ""  # for the model card


def registered_tasks() -> dict[str, Any]:
    """Tasks are built on this module, so their registry is looked up only once a spec is made."""
    return resolve_name("shuffleformer.tasks.registry:TASKS")


def default_task() -> str:
    return next(iter(registered_tasks()))


class ModelSpec(BaseModel, frozen=True):
    task: str = Field(default_factory=default_task)
    architecture: str
    arguments: dict[str, JsonValue] = {}
    classes: list[str]
    preprocessing: Preprocessing
    held_out: dict[str, str] = {}
    photos: PhotoRecord | None = None
    has_marks_elsewhere: bool = False  # in its run, so that without those it cannot tell what it trained on
    pixels: PixelRules = PixelRules()
    background: int | Literal["none"] | None = None  # the class that is no object. Without it, the names tell
    masks: MaskRules = MaskRules()
    fit: tuple[Side, Side] | None = None
    scale: Annotated[float, Field(gt=0, le=16)] = 1  # of an image, after `fit`
    network: str | None = None  # one of the task's other networks

    @model_validator(mode="after")
    def _has_a_network_of_its_task(self) -> Self:
        if self.network not in (None, self.kind.network, *self.kind.other_networks):
            raise ValueError(f"'{self.network}' is not a network of the task {self.task}")
        return self

    @field_validator("task")
    @classmethod
    def _is_known(cls, name: str) -> str:
        if name not in registered_tasks():
            raise ValueError(f"'{name}' is not one of {', '.join(registered_tasks())}")
        return name

    @field_validator("architecture")
    @classmethod
    def _is_a_plain_name(cls, name: str) -> str:
        if not re.fullmatch(r"[\w.-]+", name):
            raise ValueError(f"'{name}' is not a model that this timm knows")
        return name

    @field_validator("arguments")
    @classmethod
    def _only_shape_the_model(cls, arguments: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if refused := [name for name in arguments if name.startswith(_LOADER_ARGUMENTS)]:
            raise ValueError(f"'{refused[0]}' is not allowed in model_args")
        return {name: value for name, value in arguments.items() if name != "num_classes"}

    @property
    def kind(self) -> ModelKind:
        return registered_tasks()[self.task].model

    @property
    def network_name(self) -> str | None:
        return self.network or self.kind.network

    @property
    def pools_peaks(self) -> bool:
        """Whether it is a ShuffleFormer whose head takes each feature halfway from its mean to its maximum."""
        return self.architecture in SIZES and self.arguments.get("global_pool") == "avgmax"

    @property
    def is_dense(self) -> bool:
        """Whether it answers for each place in an image, and not once for the whole."""
        return self.kind.network is not None

    def build(self, **extra: Any) -> "nn.Module":
        """The network, with random weights unless `extra` asks timm for others."""
        from shuffleformer.models.factory import create_model

        create: Any = resolve_name(NETWORKS[self.network_name].module_class) if self.network_name else create_model
        return create(self.architecture, **({"num_classes": len(self.classes)} | self.arguments | extra))

    def to_config(self, network: "nn.Module | None" = None) -> dict[str, Any]:
        """A ShuffleFormer needs no `network`. The marks in `photos` give thumbnails away, and stay with the run."""
        backbone: Any = network.backbone if network and self.kind.network else network
        timm_defaults = backbone.pretrained_cfg if network else PRETRAINED_CFG
        ours = {"task", "held_out", *self.kind.fields} | {
            name for name in ("pixels", "network") if getattr(self, name) != ModelSpec.model_fields[name].default
        }
        elsewhere = {"has_marks_elsewhere": True} if self.photos or self.has_marks_elsewhere else {}
        layers = {key: timm_defaults.get(key) for key in ("first_conv", "classifier", "fixed_input_size")}
        return {
            "architecture": self.architecture,
            "num_classes": len(self.classes),
            "label_names": self.classes,
            "model_args": self.arguments,
            "pretrained_cfg": self.preprocessing.model_dump() | layers,
            "shuffleformer": {"format_version": FORMAT_VERSION} | self.model_dump(include=ours) | elsewhere,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], source: str) -> Self:
        """Reads our config.json, and that of any other classifier in timm's format."""
        ours = dict(config.get("shuffleformer", {"format_version": FORMAT_VERSION}))
        check_format_version(source, version := ours.pop("format_version"), FORMAT_VERSION)
        preprocessing = Preprocessing(**{k: v for k, v in config["pretrained_cfg"].items() if v is not None})
        arguments = dict(config.get("model_args") or {})
        if _has_fixed_size(config):
            arguments.setdefault("img_size", list(preprocessing.input_size[1:]))
        return cls(
            architecture=config["architecture"],
            arguments=arguments,
            classes=_class_names(config),
            preprocessing=preprocessing,
            **upgrade_spec(ours, version),
        )


def parse_spec(text: str | bytes, path: Path) -> ModelSpec:
    try:
        return ModelSpec.from_config(json.loads(text), str(path))
    except UserError:
        raise
    except ValidationError as error:
        problem = error.errors()[0]
        reason = f"{'.'.join(map(str, problem['loc']))}: {problem['msg'].removeprefix('Value error, ')}"
    except KeyError as error:
        reason = f"it has no {error}"
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        reason = str(error)
    raise UserError(f"{path} does not describe a model in timm's format: {reason}.")


def _has_fixed_size(config: dict[str, Any]) -> bool:
    """We write this down, and so does timm. Asking timm instead means importing torch."""
    if (written := config["pretrained_cfg"].get("fixed_input_size")) is not None or "shuffleformer" in config:
        return bool(written)
    return has_fixed_size(config["architecture"])


def has_fixed_size(architecture: str) -> bool:
    """For a ShuffleFormer, without importing torch."""
    return architecture not in SIZES and resolve_name("shuffleformer.models.factory:has_fixed_size")(architecture)


def _class_names(config: dict[str, Any]) -> list[str]:
    count, names = config["num_classes"], config.get("label_names") or config["pretrained_cfg"].get("label_names")
    if not 0 <= count <= MAX_CLASSES or (isinstance(names, list) and len(names) != count):
        raise ValueError(f"num_classes is {count}, which is out of range or not the number of label_names")
    if isinstance(names, list):
        return [str(name) for name in names]
    if count and not names:
        from timm.data import ImageNetInfo, infer_imagenet_subset

        if subset := infer_imagenet_subset({"num_classes": count}):
            return ImageNetInfo(subset).label_names()
    return [str((names or {}).get(str(index), index)) for index in range(count)]
