"""The commands that measure models, and their flags."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import shuffleformer
from shuffleformer.cli import printing
from shuffleformer.cli.options import Device, Json, Names, Precision, Sides, Switch, given
from shuffleformer.cli.train_flags import AblateFlags
from shuffleformer.config.settings import TrainConfig
from shuffleformer.machine import keep_freed_memory


def bench(
    *names: str,
    batch_size: int | None = None,
    image_size: Sides = (224,),
    train: Switch = False,
    peers: bool | None = None,
    compile: bool = True,
    best: Switch = False,
    out: Path | None = None,
    precision: Precision = "auto",
    device: Device = "auto",
    json: Json = False,
) -> None:
    """Measure speed and memory, beside timm models of similar size.

    Each model is timed in several modes, such as plain PyTorch, torch.compile and the native engine.

    Args:
        names: timm names or trained models. The default is shuffleformer_tiny.
        batch_size: Images per batch. The default is 8 on a CPU. On a GPU it is 256, or 128 for training.
        image_size: The input size in pixels: one side, or height and width. The default is 224.
        train: Time training steps instead of inference.
        peers: Add a Swin, a ConvNeXt, a FasterNet and a ResNet of similar size. On by default for a single
            ShuffleFormer.
        compile: Also time each model under torch.compile. On by default; it takes a minute or more per model.
        best: Skip the modes that cannot be a model's fastest.
        out: A folder for bench.json and bench.png.
    """
    rows = shuffleformer.bench(
        *names,
        batch_size=batch_size,
        image_size=image_size,
        train=train,
        peers=peers,
        compile=compile,
        best=best,
        out=out,
        precision=precision,
        device=device,
    )
    (printing.as_json if json else printing.speeds)(rows)


def ablate(
    *,
    seeds: int = 3,
    tables: Names = ("mixers", "kernels", "norms", "residuals"),
    peers: Names = (),
    settings: Annotated[AblateFlags | None, Parameter(name="*", consume_multiple=True)] = None,
    config: Path | None = None,
    json: Json = False,
) -> None:
    """Repeat the paper's ablation study on your data.

    Each variant is trained from scratch. --out gets the runs, and the results as ablation.md, ablation.png and
    ablation.json. After an interruption, repeat the command to continue.

    Args:
        seeds: The number of runs per variant. The default is 3.
        tables: What to vary: any of mixers, kernels, norms and residuals, or none. The default is all four.
        peers: timm models to train with the same recipe, for comparison.
        config: A YAML file of train's settings.
    """
    keep_freed_memory()
    rows = shuffleformer.ablate(seeds=seeds, tables=tables, peers=peers, config=config, **given(settings))
    (printing.as_json if json else printing.ablation)(rows)


def info(
    *names: str,
    image_size: Sides = (),
    mixer: str | None = None,
    kernel_size: int | None = None,
    alpha: int | None = None,
    norm: str | None = None,
    residual: str | None = None,
    ls_init_value: float | None = None,
    json: Json = False,
) -> None:
    """Count a model's parameters and multiply-accumulates per image.

    Args:
        names: timm names or trained models. The default is all seven ShuffleFormer sizes.
        image_size: The input size in pixels: one side, or height and width. The default is the model's own.
        mixer: The token mixer: shuffle, dwconv, pool or shift.
        kernel_size: The token mixer's kernel size, an odd number.
        alpha: The pixel shuffle's upscaling factor.
        norm: The normalisation layer: layer, batch or rms.
        residual: The form of a block: pre, post or b2t.
        ls_init_value: Add LayerScale, with this initial value.
    """
    variant = TrainConfig.of(
        {"mixer": mixer, "kernel_size": kernel_size, "alpha": alpha}
        | {"norm": norm, "residual": residual, "ls_init_value": ls_init_value}
    )
    rows = shuffleformer.info(*names, image_size=image_size or None, **variant.model_arguments())
    (printing.as_json if json else printing.costs)(rows)
