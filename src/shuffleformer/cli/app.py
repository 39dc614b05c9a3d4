"""The commands and their flags."""

import io
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import torch
from cyclopts import App, CycloptsError, Parameter
from pydantic import ValidationError

import shuffleformer
from shuffleformer.cli import printing
from shuffleformer.config.settings import TrainConfig, explain
from shuffleformer.console import say
from shuffleformer.errors import UserError
from shuffleformer.hardware import keep_freed_memory
from shuffleformer.inference.predictor import report_unreadable

app = App(
    name="shuffleformer",
    help="Train, evaluate and apply ShuffleFormer, or any timm model, on your own images.",
    version=shuffleformer.__version__,
    default_parameter=Parameter(show_default=False, negative_iterable=(), negative_none=()),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)

Switch = Annotated[bool, Parameter(negative=())]
Json = Annotated[bool, Parameter(negative=(), help="Print one JSON value and nothing else.")]
Model = Annotated[str, Parameter(help="A run folder, a model folder, hf-hub:OWNER/NAME or a pretrained timm name.")]
Flip = Annotated[bool, Parameter(negative=(), help="Average over each image and its mirror image.")]
Window = Annotated[int | None, Parameter(help="Segment in sliding windows of this side. Large photos always get them.")]
Scale = Annotated[float | None, Parameter(help="Segment at this multiple of each photo's size, instead of as trained.")]
Precision = Annotated[
    Literal["auto", "fp32", "bf16", "fp16"], Parameter(help=TrainConfig.model_fields["precision"].description)
]
Device = Annotated[str, Parameter(help=TrainConfig.model_fields["device"].description)]
Workers = Annotated[int | None, Parameter(help=TrainConfig.model_fields["workers"].description)]


@app.command(sort_key=0)
def train(
    *,
    settings: Annotated[TrainConfig | None, Parameter(name="*", consume_multiple=True)] = None,
    config: Path | None = None,
    resume: Switch = False,
    json: Json = False,
) -> None:
    """Train a model. Only --data and --out are needed: the recipe chooses the rest.

    Args:
        config: A YAML file of these settings. Flags override it, and it overrides the recipe.
        resume: Go on with the run in --out, if there is one.
    """
    keep_freed_memory()
    best = shuffleformer.train(config=config, resume=resume, **(settings.given() if settings else {}))
    (printing.as_json if json else printing.metrics)(best)


@app.command(name="eval", sort_key=1)
def evaluate(
    model: Model,
    /,
    *,
    data: Path,
    split: str = "val",
    flip: Flip = False,
    window: Window = None,
    scale: Scale = None,
    precision: Precision = "auto",
    device: Device = "auto",
    workers: Workers = None,
    json: Json = False,
) -> None:
    """Score a model on labelled images.

    Args:
        data: The folder of images.
        split: The split to score; val if not given.
    """
    metrics = shuffleformer.evaluate(
        model,
        data,
        split=split,
        flip=flip,
        window=window,
        scale=scale,
        precision=precision,
        device=device,
        workers=workers,
    )
    (printing.as_json if json else printing.metrics)(metrics)


@app.command(sort_key=2)
def predict(
    model: Model,
    /,
    *paths: Path,
    out: Path | None = None,
    flip: Flip = False,
    window: Window = None,
    scale: Scale = None,
    precision: Precision = "auto",
    device: Device = "auto",
    workers: Workers = None,
    json: Json = False,
) -> int:
    """Apply a model to images. Exits with 1 if some could not be read.

    Args:
        paths: Image files, or folders to search.
        out: A folder for predictions.csv, or for a segmenter's masks/ and overlays/ (./predictions if not given).
    """
    unreadable = []

    def note(problem: str) -> None:
        unreadable.append(problem)
        report_unreadable(problem)

    predictions = shuffleformer.predict(
        model,
        paths,
        out=out,
        flip=flip,
        window=window,
        scale=scale,
        precision=precision,
        device=device,
        workers=workers,
        on_unreadable=note,
    )
    (printing.as_json if json else printing.predictions)(predictions)
    if unreadable:
        say(f"{len(unreadable)} of {len(unreadable) + len(predictions)} images could not be read.")
    return 1 if unreadable else 0


@app.command(sort_key=3)
def info(
    *names: str,
    image_size: Annotated[tuple[int, ...], Parameter(consume_multiple=True)] = (),
    mixer: str | None = None,
    kernel_size: int | None = None,
    alpha: int | None = None,
    norm: str | None = None,
    residual: str | None = None,
    ls_init_value: float | None = None,
    json: Json = False,
) -> None:
    """Count parameters and multiply-accumulates. The model flags are those of train.

    Args:
        names: timm names or trained models; all seven sizes if none is given.
        image_size: One side, or height and width; the model's own if not given.
    """
    variant = TrainConfig.of(
        {"mixer": mixer, "kernel_size": kernel_size, "alpha": alpha}
        | {"norm": norm, "residual": residual, "ls_init_value": ls_init_value}
    )
    rows = shuffleformer.info(*names, image_size=image_size or None, **variant.model_arguments())
    (printing.as_json if json else printing.costs)(rows)


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names can be in scripts that the terminal lacks
    try:
        return app(arguments, exit_on_error=False, print_error=False) or 0
    except CycloptsError as error:
        cause = error.__cause__ or error.__context__
        message = explain(cause) if isinstance(cause, ValidationError) else str(error)
    except UserError as error:
        message = str(error)
    except torch.OutOfMemoryError:
        message = "The device ran out of memory. Lower --image-size, or split each batch with --accumulate 2 or more."
    except BrokenPipeError:
        return 141
    except OSError as error:
        message = f"{error.filename}: {error.strerror}." if error.filename else str(error)
    except KeyboardInterrupt as stop:
        return 128 + getattr(stop, "number", 2)
    say(f"Error: {message}")
    return 2
