"""What --precision auto comes to, once the model is known."""

from dataclasses import replace

from shuffleformer.config.settings import TrainConfig
from shuffleformer.config.sizes import SIZES
from shuffleformer.engines.training import INT16, in_integers_if_faster
from shuffleformer.hardware import Hardware
from shuffleformer.store.spec import ModelSpec
from shuffleformer.training.progress import Progress


def settle_precision(hardware: Hardware, config: TrainConfig, spec: ModelSpec, saved: Progress | None) -> Hardware:
    """A resumed run keeps what it began in, if the device has it. torch.compile cannot see into the engine."""
    if config.precision != "auto":
        return hardware
    if saved and saved.precision != INT16:
        return hardware.resuming(saved.precision)
    if saved and (same := in_integers_if_faster(replace(hardware, precision="fp32"))).precision == INT16:
        return same
    return in_integers_if_faster(hardware) if spec.architecture in SIZES and not config.compile else hardware
