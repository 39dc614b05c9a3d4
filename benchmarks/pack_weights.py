"""Packs a model as its difference from the pinned donor: python benchmarks/pack_weights.py MODEL FILE"""

import json
import zlib
from pathlib import Path

import cyclopts
import numpy as np
import safetensors.numpy

from shuffleformer.atomic import write_file
from shuffleformer.config.weights import CONVNEXT
from shuffleformer.errors import UserError
from shuffleformer.packing.packed import inherited_part, orthonormal
from shuffleformer.packing.pretrained import donor_file
from shuffleformer.store.trained import open_model

MAX_BYTES = 20_000_000
FINEST, COARSEST = 0.05, 1  # a step, as a share of its row's RMS
WHOLE_BELOW = 2**15  # numbers
# An embedding's error lands on the whole stream, where an FFN's is one small part of it.
EMBEDDING_FACTOR = 0.5


def unit_rows(matrix):
    return matrix / (np.linalg.norm(matrix, axis=1, keepdims=True) + 1e-20)


def by_rows(matrix, source):
    """For each row, the nearest multiple of one of the source's."""
    rows = np.abs(matrix @ unit_rows(source).T).argmax(1)
    gains = (matrix * source[rows]).sum(1) / (np.square(source[rows]).sum(1) + 1e-20)
    return {":rows": rows.astype(np.int32), ":gains": gains}, np.square(source[rows] * gains[:, None]).sum()


def by_columns(matrix, source):
    """The nearest product of the source and a square matrix."""
    mix = orthonormal(source).T @ matrix
    return {"/mix": mix}, np.square(mix).sum()


def find_sources(state, donor):
    """For each FFN layer and the head: the donor's tensor that explains most of it, and how."""
    found = {}
    for name, matrix in state.items():
        kind = ".".join(name.split(".")[-3:])
        if kind in ("mlp.fc1.weight", "mlp.fc2.weight", "head.fc.weight") and matrix.size >= WHOLE_BELOW:
            explain = by_columns if "fc1" in kind else by_rows
            alike = [other for other in donor if other.endswith(kind) and donor[other].shape[1] == matrix.shape[1]]
            fits = {other: explain(matrix, donor[other]) for other in alike}
            best = max(fits, key=lambda other, fits=fits: fits[other][1])
            found[name] = best, fits[best][0]
    return found


def encode(name, matrix, steps):
    steps = np.maximum(steps, np.abs(matrix).max(1) / 127).clip(min=1e-20).astype(np.float32)
    deflate = zlib.compressobj(strategy=zlib.Z_HUFFMAN_ONLY)  # noise has no repeats worth coding
    codes = deflate.compress(np.rint(matrix / steps[:, None]).astype(np.int8).tobytes()) + deflate.flush()
    return {f"{name}:codes": np.frombuffer(codes, np.uint8), f"{name}:steps": steps}


def pack(state, donor, sources, share):
    """What `unpack` takes. No number is off by more than half a step."""
    packed = {}
    for name, tensor in state.items():
        if tensor.ndim < 2 or tensor.size < WHOLE_BELOW:
            packed[name] = np.ascontiguousarray(tensor)
            continue
        matrix = tensor.reshape(len(tensor), -1)
        steps = np.sqrt(np.square(matrix).mean(1)) * share * (1 if name in sources else EMBEDDING_FACTOR)
        if name in sources:
            source, parts = sources[name]
            if (mix := parts.get("/mix")) is not None:  # the rest makes up for its error, so it can be coarse
                packed |= encode(f"{name}/mix", mix, np.sqrt(np.square(mix).mean(1)) / 4)
            else:
                packed |= {name + suffix: part for suffix, part in parts.items()}
            matrix = matrix - inherited_part(packed, name, donor[source])
        packed |= encode(name, matrix, steps) | {f"{name}:shape": np.array(tensor.shape)}
    return packed


def write_packed(model: str, out: Path, /, *, max_bytes: int = MAX_BYTES):
    """Pack MODEL into OUT, as finely as --max-bytes allows."""
    state = {name: tensor.numpy() for name, tensor in open_model(model).network.state_dict().items()}
    donor, share = safetensors.numpy.load_file(donor_file(CONVNEXT)), FINEST
    sources = find_sources(state, donor)
    metadata = {"sources": json.dumps({name: source for name, (source, _) in sources.items()})}
    while len(content := safetensors.numpy.save(pack(state, donor, sources, share), metadata)) > max_bytes:
        if (share := share * 1.15) > COARSEST:
            raise UserError(f"{model} does not fit into {max_bytes} bytes. Raise --max-bytes.")
    write_file(out, content)
    print(f"Wrote {out}: {len(content) / 1e6:.1f} MB, in steps of {share:.3f} of a row's RMS.")


if __name__ == "__main__":
    cyclopts.run(write_packed)
