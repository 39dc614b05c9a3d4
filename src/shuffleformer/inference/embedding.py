"""The embed command: a vector for each image, from any model."""

import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from shuffleformer.console import Meter, say
from shuffleformer.engines.base import Runner
from shuffleformer.errors import UserError
from shuffleformer.images.decoding import ImageSource
from shuffleformer.inference.inputs import image_files, report_unreadable
from shuffleformer.inference.model import open_any_model
from shuffleformer.outputs import Outputs
from shuffleformer.store.reference import ModelSource
from shuffleformer.tasks.batches import image_batches
from shuffleformer.tasks.inference import OnUnreadable


def embed(
    model: ModelSource,
    paths: str | Path | Iterable[str | Path],
    *,
    out: str | Path | None = None,
    engine: str = "auto",
    precision: str = "auto",
    device: str = "auto",
    workers: int | None = None,
    on_unreadable: OnUnreadable | None = None,
) -> dict[str, Any]:
    """Compute a feature vector for each image file, with any model or backbone.

    Args:
        model: A run folder (its best model), a model folder, `hf-hub:OWNER/NAME`, a pretrained timm name or an ONNX
            file.
        paths: Image files, or folders to search at any depth.
        out: An .npz file to write the result to.
        engine: As in `load`.
        precision: As in `load`.
        device: As in `load`.
        workers: The number of processes that load images. By default, chosen from the number of cores.
        on_unreadable: Called with a message for each unreadable file, which is skipped. By default it is printed.

    Returns:
        A dict with `paths`, a list, and `embeddings`, a float32 array with a row per path. The rows are the model's
        pooled features, and are not normalised.
    """
    file = None if out is None else Path(out).expanduser()
    if file and file.suffix != ".npz":
        raise UserError(f"--out {file} should be a file name that ends in .npz.")
    outputs = Outputs(file.parent, file.name) if file else None
    files = image_files(paths)
    opened = open_any_model(model, engine, device, precision, workers)
    runner = opened.runner_for(0)
    positions, embeddings = embed_images(runner, files, opened.workers_for(runner), on_unreadable or report_unreadable)
    if not positions:
        raise UserError("None of the images can be read.")
    result: dict[str, Any] = {"paths": [str(files[position]) for position in positions], "embeddings": embeddings}
    if file and outputs:
        content = io.BytesIO()
        np.savez(content, **result)
        say(f"Wrote {outputs.write(file.name, content.getvalue())}")
    return result


def embed_images(
    runner: Runner, sources: Sequence[ImageSource], workers: int, on_unreadable: OnUnreadable, silent: bool = False
) -> tuple[list[int], np.ndarray]:
    """The positions of the readable sources, and a row for each."""
    readable: list[int] = []
    embeddings = np.empty((0, 0), np.float32)
    with Meter("embedding", len(sources), silent=silent) as meter:
        for positions, images in image_batches(runner, sources, workers, on_unreadable):
            pooled = runner.features(images).pooled
            if not readable:
                embeddings = np.empty((len(sources), pooled.shape[1]), np.float32)
            embeddings[len(readable) : len(readable) + len(pooled)] = pooled
            readable += positions
            meter.advance(len(positions), len(positions))
    return readable, embeddings[: len(readable)]
