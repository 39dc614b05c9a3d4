"""From a --teacher argument to a Teacher."""

from pathlib import Path

from huggingface_hub import hf_hub_download

from shuffleformer.store.reference import ModelRef, ModelSource
from shuffleformer.store.saved import downloading
from shuffleformer.store.trained import open_model
from shuffleformer.teachers.base import Teacher
from shuffleformer.teachers.timm_model import TimmTeacher
from shuffleformer.teachers.transformers_model import TransformersTeacher


def open_teacher(model: ModelSource) -> Teacher:
    reference = ModelRef.parse(model).or_on_the_hub()
    if _is_of_transformers(reference):
        return TransformersTeacher.open(reference)
    return TimmTeacher.of(*open_model(reference))


def _is_of_transformers(reference: ModelRef) -> bool:
    config = reference.path / "config.json"
    if reference.kind == "hub":
        repository, revision = reference.repository
        with downloading(reference):
            config = Path(hf_hub_download(repository, config.name, revision=revision))
    return reference.kind != "name" and config.is_file() and b'"model_type":' in config.read_bytes()
