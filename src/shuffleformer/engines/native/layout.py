"""A network's structure, read from the names and shapes of its weights."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from itertools import count, takewhile
from typing import Any, NamedTuple

Shapes = Mapping[str, tuple[int, ...]]

WIDTH_STEP, MAX_WIDTH = 16, 1024
BOX_VALUES = 4  # after the logits of each of a detector's places
_NECK_WIDTH, _HEAD_WIDTH = 256, 128
# The model's arguments that the weights do not show, each with the one value that the engine runs.
_SUPPORTED = {
    "mixer": "shuffle",
    "alpha": 2,
    "norm": "layer",
    "residual": "pre",
    "global_pool": "avg",
    "output_stride": 32,
}


class UnsupportedError(Exception):
    """The message completes "The native engine cannot run this model: "."""


class Head(IntEnum):
    """What follows the backbone. network.h has the same numbers."""

    POOLED = 0
    SEMANTIC_FPN = 1
    PYRAMID_SEGMENTER = 2
    PYRAMID_DETECTOR = 3


class Stage(NamedTuple):
    name: str
    width: int
    depth: int


@dataclass(frozen=True)
class Layout:
    channels: int
    stages: tuple[Stage, ...]
    mixer_size: int
    layer_scale: bool
    last_norm: str  # empty for a features_only backbone
    classes: int  # 0 without a head
    head: Head
    pyramid_width: int = 0
    head_units: int = 0

    @property
    def segments(self) -> bool:
        return self.head in (Head.SEMANTIC_FPN, Head.PYRAMID_SEGMENTER)

    @property
    def head_stages(self) -> tuple[Stage, ...]:
        """Those that a dense head reads."""
        return self.stages[self.head == Head.PYRAMID_DETECTOR :]


def read_layout(shapes: Shapes, arguments: Mapping[str, Any]) -> Layout:
    # A classifier, a features_only backbone, and a dense network's.
    prefix = next((p for p in ("stages.", "stages_", "backbone.stages_") if f"{p}0.embed.weight" in shapes), None)
    if prefix is None:
        raise UnsupportedError("it is not a ShuffleFormer")
    for name, supported in _SUPPORTED.items():
        if arguments.get(name) not in (None, supported) and (name, arguments[name]) != ("global_pool", "avgmax"):
            raise UnsupportedError(f"it has {name}={arguments[name]!r}, and the engine runs only {supported!r}")

    def size(name: str, axis: int = 0, absent: int = 0) -> int:
        return shapes[name][axis] if len(shapes.get(name, ())) > axis else absent

    def numbered(pattern: str) -> range:
        return range(len(list(takewhile(lambda i: pattern.format(i) in shapes, count()))))

    stages = tuple(
        Stage(name, size(f"{name}.embed.weight"), len(numbered(name + ".blocks.{}.mlp.fc1.weight")))
        for name in (f"{prefix}{i}" for i in numbered(prefix + "{}.embed.weight"))
    )
    head, levels = Head.POOLED, len(numbered("norms.{}.weight"))
    if pyramid_width := size("pyramid.laterals.0.weight"):
        head = Head.PYRAMID_DETECTOR if levels < len(stages) else Head.PYRAMID_SEGMENTER
    elif prefix.startswith("backbone"):
        head = Head.SEMANTIC_FPN
    for width in (*(stage.width for stage in stages), pyramid_width or WIDTH_STEP):
        if width % WIDTH_STEP or not 0 < width <= MAX_WIDTH:
            raise UnsupportedError(
                f"it has a width of {width}, and the engine runs multiples of {WIDTH_STEP} up to {MAX_WIDTH}"
            )
    outputs = size("head.classifier.weight" if head else "head.fc.weight")
    block = next((f"{stage.name}.blocks.0" for stage in stages if stage.depth), "")
    layout = Layout(
        channels=size(f"{prefix}0.embed.weight", 1),
        stages=stages,
        mixer_size=size(f"{block}.mixer.weight", 2, absent=1) | 1,
        layer_scale=f"{block}.ls1.gamma" in shapes,
        last_norm=f"norms.{levels - 1}" if head else "norm" if "norm.weight" in shapes else "",
        classes=outputs - BOX_VALUES * (head == Head.PYRAMID_DETECTOR),
        head=head,
        pyramid_width=pyramid_width,
        head_units=len(numbered("head.units.{}.conv.weight")),
    )
    _check_shapes(shapes, _expected_shapes(layout))
    return layout


def _check_shapes(shapes: Shapes, expected: Shapes) -> None:
    for name in (*expected, *shapes):
        if name not in shapes:
            raise UnsupportedError(f"it lacks the tensor {name}")
        if name not in expected and not name.endswith("num_batches_tracked"):
            raise UnsupportedError(f"it has a tensor that the engine does not know, {name}")
        if name in expected and shapes[name] != expected[name]:
            raise UnsupportedError(f"its {name} has the shape {shapes[name]}, not {expected[name]}")


def _expected_shapes(layout: Layout) -> Shapes:
    shapes: dict[str, tuple[int, ...]] = {}

    def layer(name: str, *shape: int) -> None:
        shapes.update({f"{name}.weight": shape, f"{name}.bias": shape[:1]})

    inputs, size = layout.channels, 7
    for stage, width, depth in layout.stages:
        layer(f"{stage}.embed", width, inputs, size, size)
        inputs, size = width, 3
        for block in (f"{stage}.blocks.{i}" for i in range(depth)):
            layer(f"{block}.norm1", width)
            layer(f"{block}.mixer", width, 1, layout.mixer_size, layout.mixer_size)
            layer(f"{block}.norm2", width)
            layer(f"{block}.mlp.fc1", 4 * width, width)
            layer(f"{block}.mlp.fc2", width, 4 * width)
            if layout.layer_scale:
                shapes.update({f"{block}.ls1.gamma": (width,), f"{block}.ls2.gamma": (width,)})
    if layout.last_norm:
        layer(layout.last_norm, inputs)
    if layout.head == Head.POOLED:
        if layout.classes:
            layer("head.fc", layout.classes, inputs)
        return shapes

    for i, (_, width, _) in enumerate(layout.head_stages):
        layer(f"norms.{i}", width)
    if narrow := layout.pyramid_width:
        layer("head.classifier", layout.classes + BOX_VALUES * (not layout.segments), narrow, 1, 1)
        for i, (_, width, _) in enumerate(layout.head_stages):
            layer(f"pyramid.laterals.{i}", narrow, width, 1, 1)
        for part, units in (("pyramid", len(layout.head_stages)), ("head", layout.head_units)):
            for i in range(units):
                layer(f"{part}.units.{i}.conv", narrow, narrow, 3, 3)
                layer(f"{part}.units.{i}.norm", narrow)
        return shapes

    layer("head.classifier", layout.classes, _HEAD_WIDTH, 1, 1)
    for i, (_, width, _) in enumerate(layout.stages):
        layer(f"neck.laterals.{i}", _NECK_WIDTH, width, 1, 1)
        layer(f"neck.outputs.{i}", _NECK_WIDTH, _NECK_WIDTH, 3, 3)
        for unit in range(max(i, 1)):
            shapes[f"head.branches.{i}.{4 * unit}.weight"] = (_HEAD_WIDTH, _HEAD_WIDTH if unit else _NECK_WIDTH, 3, 3)
            for part in ("weight", "bias", "running_mean", "running_var"):
                shapes[f"head.branches.{i}.{4 * unit + 1}.{part}"] = (_HEAD_WIDTH,)
    return shapes
