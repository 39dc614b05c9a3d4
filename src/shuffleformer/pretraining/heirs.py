"""Which ShuffleFormer inherits from a donor."""

from typing import Any

from shuffleformer.config.sizes import SIZES
from shuffleformer.errors import UserError
from shuffleformer.images.preprocessing import Preprocessing
from shuffleformer.store.spec import ModelSpec
from shuffleformer.teachers.donors.base import Donor


def heirs(donor: Donor) -> list[str]:
    """The sizes of its widths, the nearest in depth first."""
    distances = {
        name: sum(abs(ours - theirs) for ours, theirs in zip(size["depths"], donor.depths, strict=True))
        for name, size in SIZES.items()
        if size["dims"] == donor.dims
    }
    return sorted(distances, key=distances.__getitem__)


def heir(donor: Donor, model: str | None) -> ModelSpec:
    """The size `model`, or the nearest one. Where no size has the donor's widths, a model of its own shape."""
    sizes = heirs(donor)
    if model and model not in sizes:
        choice = f"Use {' or '.join(sizes)}, or leave" if sizes else "Leave"
        raise UserError(f"--model {model} cannot inherit from a donor of widths {donor.dims}.\n{choice} --model out.")
    shape: dict[str, Any] = {} if sizes else {"depths": list(donor.depths), "dims": list(donor.dims)}
    view = {"input_size": (3, *donor.size), "mean": donor.mean, "std": donor.std, "interpolation": donor.interpolation}
    return ModelSpec(
        architecture=model or next(iter(sizes), "shuffleformer_tiny_light"),
        arguments=shape,
        classes=donor.classes,
        preprocessing=Preprocessing.model_validate(view),
    )
