"""Steps that are a share of each tensor's size. One absolute rate would wipe out the smallest tensors."""

from torch import Tensor

MIXER_FACTOR, VECTOR_FACTOR = 2.5, 0.5  # on the learning rate
LEAST_SIZE = 0.01  # of a tensor, so that one of zeros moves too


def size_of(parameter: Tensor) -> float:
    return max(parameter.detach().square().mean().sqrt().item(), LEAST_SIZE)


def rate_scale(name: str, parameter: Tensor, size: float, mixer_factor: float = MIXER_FACTOR) -> float:
    return size * (mixer_factor if name.endswith("mixer.weight") else VECTOR_FACTOR if parameter.ndim == 1 else 1)
