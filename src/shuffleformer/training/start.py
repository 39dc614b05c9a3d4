"""The trained weights that a run starts from, if any."""

from dataclasses import replace
from typing import TYPE_CHECKING, TypeAlias

from shuffleformer.config.settings import TrainConfig, flag
from shuffleformer.config.sizes import SIZES, STANDARD_ARGUMENTS
from shuffleformer.config.weights import PRETRAINED
from shuffleformer.errors import UserError
from shuffleformer.ranks import Ranks
from shuffleformer.store.named import find_weights
from shuffleformer.store.reference import ModelRef
from shuffleformer.store.saved import Saved
from shuffleformer.store.spec import has_fixed_size
from shuffleformer.training.request import Request

if TYPE_CHECKING:
    from shuffleformer.store.trained import Trained

Start: TypeAlias = "Saved | Trained"


def choose_start(request: Request, ranks: Ranks) -> "tuple[Request, Start | None]":
    """Where the request leaves the start open, it comes back with the pretrained weights named."""
    config = request.settings
    if request.stored or not config.leaves_the_start_open():
        return request, open_start(config)
    start, problem = None, ""
    try:
        start = find_weights(ModelRef.parse(PRETRAINED))
    except UserError as error:
        problem = str(error)
    if problem := max(ranks.gather(problem)):  # one machine may have them cached, and another not
        raise UserError(f"{problem} --from-scratch needs no download, but far more photos.")
    return replace(request, asked=request.asked.replacing(model=PRETRAINED)), start


def open_start(config: TrainConfig) -> "Start | None":
    """--init, or a --model that names trained weights."""
    names_weights, name = ModelRef.parse(config.model).names_weights, config.init or config.model
    if config.from_scratch and (names_weights or config.init):
        raise UserError(f"--from-scratch contradicts starting from {name}. Leave one out.")
    if names_weights and config.init:
        raise UserError(f"Both --model {config.model} and --init {config.init} name trained weights. Give one.")
    if not names_weights and config.model not in SIZES:
        from shuffleformer.models.factory import check_model_name

        check_model_name(config.model)
        for setting in () if config.init else config.model_arguments():
            raise UserError(f"{flag(setting)} is a ShuffleFormer setting, which {config.model} does not have.")
    if not names_weights and not config.init:
        return None
    start = find_weights(ModelRef.parse(name))
    if not names_weights and "model" in config.given() and config.model != start.spec.architecture:
        raise UserError(f"--init {name} is a {start.spec.architecture}, not a {config.model}. Leave --model out.")
    for setting, value in config.model_arguments().items():
        if value != (STANDARD_ARGUMENTS | start.spec.arguments)[setting]:
            raise UserError(f"{flag(setting)} {value} does not fit the weights of {name}. Leave it out.")
    return start


def at_given_size(start: Start, config: TrainConfig) -> Start:
    """A ViT or a Swin runs at one size only, which for DINOv2 is 518 px. The study must see the run's own."""
    spec = start.spec
    if "image_size" not in config.given() or spec.is_dense or not has_fixed_size(spec.architecture):
        return start
    from shuffleformer.store.trained import resized

    return resized(start, config.image_size)
