"""The commands and their flags."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

import shuffleformer
from shuffleformer.cli import printing
from shuffleformer.cli.measuring import ablate, bench, info
from shuffleformer.cli.options import (
    AllowUnused,
    Device,
    Engine,
    EnginePrecision,
    FileColumn,
    FindSplit,
    Flip,
    Json,
    LabelColumn,
    Labels,
    Layout,
    Model,
    Scale,
    Settings,
    Switch,
    Threshold,
    Window,
    Workers,
    given,
)
from shuffleformer.cli.pretraining import pretrain
from shuffleformer.cli.train_flags import FIRST
from shuffleformer.config.weights import PRETRAINED
from shuffleformer.console import say
from shuffleformer.errors import UserError
from shuffleformer.machine import keep_freed_memory

app = App(
    name="shuffleformer",
    help="Train, evaluate and run image classifiers, segmenters and detectors on your own images.",
    version=shuffleformer.__version__,
    default_parameter=Parameter(show_default=False, negative_iterable=(), negative_none=()),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)


@app.command(sort_key=0)
def train(
    *,
    settings: Settings = None,
    resume: Annotated[Switch, Parameter(group=FIRST)] = False,
    config: Annotated[Path | None, Parameter(group=FIRST)] = None,
    json: Annotated[Json, Parameter(group=FIRST)] = False,
) -> None:
    """Train a classifier, segmenter or detector.

    Only --data and --out are required. The task is detected from the labels, and the recipe (a set of defaults that
    adapts to your data and hardware) chooses every setting that you leave out.

    Args:
        config: A YAML file of these settings, as in "epochs: 40". Flags override it, and it overrides the recipe.
        resume: Continue the run in --out from its last saved step. If there is none, start a new run.
    """
    keep_freed_memory()
    best = shuffleformer.train(config=config, resume=resume, **(given(settings)))
    (printing.as_json if json else printing.metrics)(best)


@app.command(name="eval", sort_key=1)
def evaluate(
    model: Model,
    /,
    *,
    data: Path,
    split: str = "val",
    labels: Labels = None,
    file_column: FileColumn = None,
    label_column: LabelColumn = None,
    layout: Layout = "auto",
    find_split: FindSplit = True,
    allow_unused: AllowUnused = False,
    out: Path | None = None,
    flip: Flip = False,
    window: Window = None,
    scale: Scale = None,
    threshold: Threshold = None,
    engine: Engine = "auto",
    precision: EnginePrecision = "auto",
    device: Device = "auto",
    workers: Workers = None,
    json: Json = False,
) -> None:
    """Score a model on labelled images.

    Args:
        data: The folder of images and labels, in any layout that train reads.
        split: The split to score: val (the default), train, test, all, or a folder's name. If the model was trained on
            this data without a validation split, val is the images that it held out.
        out: A folder for report.html, metrics.json and, for a classifier, predictions.csv.
    """
    metrics = shuffleformer.evaluate(
        model,
        data,
        split=split,
        labels=labels,
        file_column=file_column,
        label_column=label_column,
        layout=layout,
        find_split=find_split,
        allow_unused=allow_unused,
        out=out,
        flip=flip,
        window=window,
        scale=scale,
        threshold=threshold,
        engine=engine,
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
    threshold: Threshold = None,
    min_area: float | None = None,
    top: int | None = None,
    explain: Switch = False,
    coco: Switch = False,
    every: int = 1,
    save_video: Switch = False,
    engine: Engine = "auto",
    precision: EnginePrecision = "auto",
    device: Device = "auto",
    workers: Workers = None,
    json: Json = False,
) -> int:
    """Run a model on images and videos.

    Unreadable files are reported and skipped, and the exit status is then 1.

    Args:
        paths: Image or video files, or folders to search at any depth.
        out: A folder for the results: predictions.csv or objects.csv, masks/ and overlays/. Without it, masks and the
            files of --explain, --coco and --save-video go to ./predictions.
        min_area: Segmenters and detectors: leave out objects with an area of fewer pixels than this.
        top: Classifiers: the number of classes to list per image. The default is 1, or 5 with --json.
        explain: Classifiers: draw a class activation map on each image, in explanations/ under --out.
        coco: Segmenters and detectors: also write the objects in COCO format, as annotations.json. You can correct that
            file in CVAT, and give it to train as --labels.
        every: Videos: use only every Nth frame.
        save_video: Videos: write a copy with the predictions drawn on it, in videos/ under --out.
    """
    unreadable = []

    def note(problem: str) -> None:
        unreadable.append(problem)
        say(f"Cannot read {problem}.")

    with printing.Predictions(json, top or 1) as printer:
        shuffleformer.predict(
            model,
            paths,
            out=out,
            flip=flip,
            window=window,
            scale=scale,
            threshold=threshold,
            min_area=min_area,
            top=top,
            explain=explain,
            coco=coco,
            every=every,
            save_video=save_video,
            engine=engine,
            precision=precision,
            device=device,
            workers=workers,
            on_unreadable=note,
            on_prediction=printer.add,
        )
    if unreadable and not printer.frames:
        say(f"{len(unreadable)} of {len(unreadable) + printer.rows} images could not be read.")
    return 1 if unreadable else 0


@app.command(sort_key=2.1)
def embed(
    model: Model,
    /,
    *paths: Path,
    out: Path | None = None,
    engine: Engine = "auto",
    precision: EnginePrecision = "auto",
    device: Device = "auto",
    workers: Workers = None,
    json: Json = False,
) -> int:
    """Compute a feature vector for each image.

    Any model or backbone will do. Give --out or --json. Unreadable files are reported and skipped, and the exit status
    is then 1.

    Args:
        paths: Image files, or folders to search at any depth.
        out: The .npz file to write, with the arrays paths and embeddings (float32, not normalised).
    """
    if out is None and not json:
        raise UserError("Give --out FILE.npz, or --json to print the embeddings.")
    unreadable = []

    def note(problem: str) -> None:
        unreadable.append(problem)
        say(f"Cannot read {problem}.")

    machine: dict[str, Any] = {"engine": engine, "precision": precision, "device": device, "workers": workers}
    result = shuffleformer.embed(model, paths, out=out, on_unreadable=note, **machine)
    if json:
        printing.as_json(result | {"embeddings": result["embeddings"].tolist()})
    return 1 if unreadable else 0


@app.command(sort_key=2.2)
def audit(
    *,
    data: Path,
    out: Path = Path("audit"),
    model: str = PRETRAINED,
    labels: Labels = None,
    file_column: FileColumn = None,
    label_column: LabelColumn = None,
    layout: Layout = "auto",
    group: str = "auto",
    engine: Engine = "auto",
    precision: EnginePrecision = "auto",
    device: Device = "auto",
    workers: Workers = None,
    json: Json = False,
) -> None:
    """Find wrong labels, duplicates, outliers and unreadable files.

    Your data is not changed. Correct the labels in audit.csv, and give that file to train as --labels.

    Args:
        data: The folder of images, in any layout that train reads. Every split is checked.
        out: A folder for audit.html and audit.csv. The default is ./audit.
        model: The model whose features are compared. The default is the pretrained ShuffleFormer. To check masks or
            boxes, give a segmenter or detector that was trained on such data.
        group: Which images show the same part, patient or clip, as in `train`. An image's label is checked by a model
            that has not seen its group.
    """
    result = shuffleformer.audit(
        data,
        out,
        model=model,
        labels=labels,
        file_column=file_column,
        label_column=label_column,
        layout=layout,
        group=group,
        engine=engine,
        precision=precision,
        device=device,
        workers=workers,
    )
    (printing.as_json if json else printing.audit)(result)


@app.command(sort_key=3)
def export(model: str, /, *, out: Path, int8: Switch = False, data: Path | None = None, json: Json = False) -> None:
    """Export a model as one ONNX file.

    The file holds the class names and the preprocessing. It is written only if ONNX Runtime reproduces PyTorch's
    results with it. This needs the onnx extra.

    Args:
        model: A run folder, a model folder, hf-hub:OWNER/NAME or a pretrained timm name.
        out: The .onnx file to write.
        int8: Quantise the matrix products to int8. With --data, convolutions are quantised too if that is faster and
            costs at most one point of the validation score.
        data: Labelled data on which to measure the validation score and the latency, before and after quantising.
    """
    (printing.as_json if json else printing.exported)(shuffleformer.export(model, out, int8=int8, data=data))


app.command(bench, sort_key=4)
app.command(ablate, sort_key=5)
app.command(info, sort_key=6)
app.command(pretrain, sort_key=7)
