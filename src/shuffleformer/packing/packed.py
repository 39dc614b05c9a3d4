"""The packed form of weights: what training changed of a donor's tensors. Unpacking needs no torch.

    NAME                 a small tensor, whole
    NAME:codes, :steps   a deflated int8 matrix, and the unit of each row; NAME:shape is the tensor's
    NAME:rows, :gains    add these rows of the donor's tensor, each times its gain
    NAME/mix:codes ...   add the orthonormalised columns of the donor's tensor, times this square matrix

The metadata `sources` names the donor's tensor for each that builds on one.
"""

import zlib
from collections.abc import Mapping

import numpy as np

Arrays = Mapping[str, np.ndarray]


def orthonormal(tall: np.ndarray) -> np.ndarray:
    """A basis of its columns. Cholesky's leaves no signs to the machine, as QR's would."""
    exact = tall.astype(np.float64)
    gram = exact.T @ exact
    gram += 1e-6 * gram.diagonal().mean() * np.eye(len(gram))
    return (exact @ np.linalg.inv(np.linalg.cholesky(gram)).T).astype(np.float32)


def decode(packed: Arrays, name: str) -> np.ndarray:
    steps = packed[f"{name}:steps"]
    return (
        np.frombuffer(zlib.decompress(packed[f"{name}:codes"].data), np.int8).reshape(len(steps), -1) * steps[:, None]
    )


def inherited_part(packed: Arrays, name: str, source: np.ndarray) -> np.ndarray:
    if f"{name}:rows" in packed:
        return source[packed[f"{name}:rows"]] * packed[f"{name}:gains"][:, None]
    return orthonormal(source) @ decode(packed, f"{name}/mix")


def unpack(packed: Arrays, sources: Mapping[str, str], donor: Arrays) -> dict[str, np.ndarray]:
    state = {name: array for name, array in packed.items() if ":" not in name}
    for name in [name.removesuffix(":shape") for name in packed if name.endswith(":shape")]:
        values = decode(packed, name) + (inherited_part(packed, name, donor[sources[name]]) if name in sources else 0)
        state[name] = values.reshape(packed[f"{name}:shape"])
    return state
