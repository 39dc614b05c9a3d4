"""A model in a folder or on the Hub, with only its config read. Each engine reads the weights in its own way."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError, safe_open

from shuffleformer.downloads import why_not_downloaded
from shuffleformer.errors import UserError, reading_stored
from shuffleformer.store.calibration import Calibration, read_calibration
from shuffleformer.store.checksums import is_intact
from shuffleformer.store.photo_record import PhotoRecord
from shuffleformer.store.reference import ModelRef
from shuffleformer.store.spec import ModelSpec, parse_spec

CONFIG, WEIGHTS = "config.json", "model.safetensors"
MARKS = "marks.json"  # in a run folder


@dataclass(frozen=True)
class Saved:
    spec: ModelSpec
    weights: Path
    calibration: Calibration | None = None

    @contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except SafetensorError as error:
            raise UserError(f"{self.weights} is damaged ({error}). Copy or download it again.") from None


def find_saved(reference: ModelRef) -> Saved:
    config, weights = model_files(reference)
    spec = parse_spec(config.read_bytes(), config)
    marks = config.resolve().parent.parent / MARKS
    if config.resolve().parent.name in ("best", "last") and marks.is_file():
        with reading_stored(marks, "Restore it, or delete it."):
            spec = spec.model_copy(update={"photos": PhotoRecord.model_validate_json(marks.read_bytes())})
    if not weights.is_file():
        raise UserError(
            f"{weights} is missing. Pickled weights (.bin, .pth) are never read: convert them to safetensors."
        )
    if not is_intact(weights):
        raise UserError(f"{weights} is damaged: it does not match its checksum. Copy or download it again.")
    with Saved(spec, weights).reading(), safe_open(weights, "numpy") as file:
        return Saved(spec, weights, read_calibration(file.metadata(), weights))


def model_files(reference: ModelRef) -> tuple[Path, Path]:
    """The config and the weights of a model in a folder or on the Hub."""
    if reference.kind == "onnx":
        raise UserError(f"{reference} is an ONNX file, which can only be run. Give the run or model folder.")
    if reference.kind == "folder":
        folder = _model_folder(reference.path)
        return folder / CONFIG, folder / WEIGHTS
    from huggingface_hub import hf_hub_download  # slow to import

    repository, revision = reference.repository
    with downloading(reference):
        config, weights = (Path(hf_hub_download(repository, file, revision=revision)) for file in (CONFIG, WEIGHTS))
    return config, weights


def _model_folder(path: Path) -> Path:
    if not path.exists():
        raise UserError(f"{path} does not exist. For a model on the Hub, write hf-hub:OWNER/NAME.")
    for folder in (path, path / "best"):
        if (folder / CONFIG).is_file():
            return folder
    if (path / "metrics.jsonl").is_file() and (path / "last" / CONFIG).is_file():
        raise UserError(f"The best model of the run, {path / 'best'}, is gone. Restore it, or give {path / 'last'}")
    if (path / "config.yaml").is_file():
        raise UserError(f"The run {path} has no model yet: it saves one at its first evaluation.")
    raise UserError(f"{path} is not a run folder or a model folder: it has neither best/ nor {CONFIG}.")


@contextmanager
def downloading(reference: ModelRef) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # the Hub's client, its HTTP library and Xet share no base
        raise UserError(f"Cannot download {reference}: {why_not_downloaded(error, 'give a model folder')}") from None
