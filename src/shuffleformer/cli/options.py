"""Flags that several commands share."""

from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter
from pydantic import BaseModel

from shuffleformer.cli.train_flags import TrainFlags
from shuffleformer.config.settings import TrainConfig


def _as_in_train(name: str) -> Parameter:
    return Parameter(help=TrainConfig.model_fields[name].description)


Switch = Annotated[bool, Parameter(negative=())]
Json = Annotated[bool, Parameter(negative=(), help="Print the result as JSON. Progress goes to standard error.")]
Model = Annotated[
    str, Parameter(help="A run folder, a model folder, hf-hub:OWNER/NAME, a pretrained timm name or an ONNX file.")
]
Settings = Annotated[TrainFlags | None, Parameter(name="*", consume_multiple=True)]
Sides = Annotated[tuple[int, ...], Parameter(consume_multiple=True)]
Names = Annotated[tuple[str, ...], Parameter(consume_multiple=True)]
Flip = Annotated[
    bool, Parameter(negative=(), help="Average the predictions for each image and its left-right mirror image.")
]
Window = Annotated[
    int | None,
    Parameter(
        help="Segmenters and detectors: the tile size in pixels, a multiple of 32. Images above a megapixel are "
        "always tiled."
    ),
]
Scale = Annotated[
    float | None,
    Parameter(
        help="Segmenters and detectors: resize each image by this factor (at most 16), instead of as in training."
    ),
]
Threshold = Annotated[
    str | None,
    Parameter(
        help="The minimum score, from 0 to 1, at which a class or an object is predicted. Give one for all "
        'classes, or one per class, as in "crack=0.2,dent=0.4".'
    ),
]
Precision = Annotated[
    Literal["auto", "fp32", "bf16", "fp16"],
    Parameter(help="PyTorch's number format. auto picks the fastest for the device."),
]
Engine = Annotated[
    Literal["auto", "native", "torch"],
    Parameter(
        help="native is the built-in CPU engine for ShuffleFormers, and torch is PyTorch. auto uses native if it "
        "can run the model and there is no GPU."
    ),
]
EnginePrecision = Annotated[
    Literal["auto", "fp32", "bf16", "fp16", "int16", "int8"],
    Parameter(
        help="The number format. int16 and int8 use the native engine; int8 is faster and less exact. fp32, bf16 "
        "and fp16 use PyTorch. auto is int16 on the native engine, else the device's fastest."
    ),
]
Device = Annotated[str, _as_in_train("device")]
Workers = Annotated[int | None, _as_in_train("workers")]
Labels = Annotated[Path | None, _as_in_train("labels")]
FileColumn = Annotated[str | None, _as_in_train("file_column")]
LabelColumn = Annotated[str | None, _as_in_train("label_column")]
Layout = Annotated[str, _as_in_train("layout")]
FindSplit = Annotated[bool, _as_in_train("find_split")]
AllowUnused = Annotated[Switch, _as_in_train("allow_unused")]


def given(settings: BaseModel | None) -> dict[str, Any]:
    return settings.model_dump(exclude_unset=True) if settings else {}
