"""Trained weights wherever they are. The packaged ones open without torch."""

from typing import TYPE_CHECKING

from shuffleformer.config.sizes import PRETRAINED_CFG, SIZES
from shuffleformer.config.weights import weights_named
from shuffleformer.errors import UserError, is_installed, needs_extra
from shuffleformer.images.preprocessing import Preprocessing
from shuffleformer.packing.pretrained import FOLDER, imagenet_classes, weights_file
from shuffleformer.store.reference import ModelRef
from shuffleformer.store.saved import Saved, find_saved
from shuffleformer.store.spec import ModelSpec

if TYPE_CHECKING:
    from shuffleformer.store.trained import Trained


def find_weights(reference: ModelRef) -> "Saved | Trained":
    if reference.kind != "name":
        return find_saved(reference)
    if weights := weights_named(reference.text):
        name, view = reference.architecture, Preprocessing(**PRETRAINED_CFG)
        spec = ModelSpec(architecture=name, classes=imagenet_classes(), preprocessing=view)
        return Saved(spec, weights_file(FOLDER / weights.file, weights.donor, SIZES[name]["depths"]))
    if not is_installed("timm"):
        raise UserError(f"There is no folder {reference}. As a model's name, it {needs_extra('timm')}")
    from shuffleformer.store.trained import open_model

    return open_model(reference)
