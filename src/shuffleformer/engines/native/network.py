"""A ShuffleFormer on the native engine.

    weights = WeightsFile("runs/pets/best/model.safetensors")  # or any mapping of state_dict names to arrays
    if why_not(weights, arguments) is None:
        logits = Network(weights, arguments, "int16").run(images).logits

Every array, in or out, is float32 with its channels last.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from shuffleformer.engines.native import parity
from shuffleformer.engines.native.layout import BOX_VALUES, Head, Layout, UnsupportedError, read_layout
from shuffleformer.engines.native.threads import default_threads
from shuffleformer.engines.native.weights import WeightsFile
from shuffleformer.errors import UserError, check_choice

PRECISIONS = {"int16": 16, "int8": 8}
MAX_THREADS = 1024

try:
    _core: Any = import_module("shuffleformer.engines.native._core")
    _WHY_MISSING = None
except ModuleNotFoundError:
    _WHY_MISSING = "it was not built; install a C++ compiler, then reinstall shuffleformer with pip's --no-cache-dir"
except ImportError as error:
    _WHY_MISSING = f"it does not load ({error}); reinstall shuffleformer with pip's --no-cache-dir"


def why_missing() -> str | None:
    """Why this installation has no engine, with the fix, or None if it has one."""
    return _WHY_MISSING


def core() -> Any:
    """The extension module."""
    if _WHY_MISSING:
        raise UserError(f"The native engine cannot run: {_WHY_MISSING}.")
    return _core


def why_not(weights: Mapping[str, Any], arguments: Mapping[str, Any] | None = None) -> str | None:
    """Why the engine cannot run this model, as a clause, or None if it can.

    Only the weights' shapes are read, so a torch state_dict will do. `arguments` are those that the model was built
    with. They must include `alpha`, `mixer`, `norm`, `residual`, `global_pool` and `output_stride` wherever those
    are not the default.
    """
    try:
        _layout_of(weights, arguments)
    except UnsupportedError as reason:
        return str(reason)
    return None


def instruction_sets() -> list[str]:
    """Those that this processor runs, the fastest first. The last, "portable", is far slower than PyTorch."""
    return [] if _WHY_MISSING else [name for name, _ in _core.instruction_sets()]


@cache
def set_for_inference() -> str:
    """The fastest that computes what the portable one does."""
    weights, images = parity.small_backbone(), parity.noise(*parity.IMAGES)

    def probe(name: str) -> parity.Results:
        def result(precision: str) -> tuple[str, np.ndarray]:
            network = Network(weights, None, precision, instruction_set=name, threads=1)
            return precision, network.run(images).last_map

        in_16_bits = result("int16")
        has_int8 = name != parity.PORTABLE and dict(_core.instruction_sets())[name]
        return [in_16_bits, result("int8") if has_int8 else in_16_bits]

    return parity.first_that_agrees(instruction_sets(), probe, "inference")


@cache
def set_for_training() -> str:
    """The same for a training step, for which AMX has no kernels."""
    names = [name for name in instruction_sets() if name != "amx"]
    return parity.first_that_agrees(names, lambda name: parity.training_results(core(), name), "training")


def multiply_peak(
    precision: str = "int16", *, instruction_set: str | None = None, threads: int | None = None, seconds: float = 0.3
) -> float:
    """The multiply-adds a second that this machine reaches with no memory to wait for."""
    check_choice("precision", precision, PRECISIONS)
    return core().multiply_peak(_choose(instruction_set), PRECISIONS[precision], _count(threads), seconds)


@dataclass(frozen=True)
class Outputs:
    # (B, classes), a segmenter's (B, H, W, classes) or a detector's (B, places, classes + 4); None without a head
    logits: np.ndarray | None
    last_map: np.ndarray  # (B, H/32, W/32, C), after the final norm if the model has one; a segmenter's is `norms[-1]`
    pooled: np.ndarray  # (B, C), the mean of `last_map`; with `avgmax`, halfway from that to the maximum
    levels: tuple[np.ndarray, ...]  # each stage's output before any norm, as features_only gives; empty unless asked


class Network:
    """A classifier, a headless or features_only backbone, a segmenter or a detector, as in eval mode.

    It takes its tensors from `weights` one by one, and keeps only its own integer copy. Several threads may run it at
    once. An image's result does not depend on the batch or on the number of threads.

    `precision` holds the arithmetic in use: "int16" also where "int8" was asked of an instruction set on which that
    would be no faster. `threads` may be changed at any time. `layout` has the channels, widths and classes.
    """

    def __init__(
        self,
        weights: Mapping[str, np.ndarray],
        arguments: Mapping[str, Any] | None = None,
        precision: str = "int16",
        *,
        instruction_set: str | None = None,
        threads: int | None = None,
    ) -> None:
        check_choice("precision", precision, PRECISIONS)
        try:
            self.layout = _layout_of(weights, arguments)
        except UnsupportedError as reason:
            raise UserError(f"The native engine cannot run this model: {reason}.") from None
        self.instruction_set = _choose(instruction_set)
        self.precision = precision if dict(_core.instruction_sets())[self.instruction_set] else "int16"
        self.threads = _count(threads)
        self._pools_peaks = (arguments or {}).get("global_pool") == "avgmax" and self.layout.head == Head.POOLED
        has_own_head = self._pools_peaks and self.layout.classes
        self._head = [np.array(weights[f"head.fc.{part}"], np.float32) for part in ("weight", "bias") if has_own_head]
        self._core = _core.Network(
            **asdict(self.layout),
            instruction_set=self.instruction_set,
            bits=PRECISIONS[self.precision],
            fetch=lambda name: np.require(weights[name], np.float32, ["C", "A"]),
        )

    def run(self, images: np.ndarray, *, logits: bool = True, levels: bool = False, full_size: bool = True) -> Outputs:
        """Runs normalised images (B, H, W, channels) of any size.

        A segmenter's logits have the images' size, or stride 4 without `full_size`. Without `logits` the head is
        skipped. Raises UserError where a result would not be finite.
        """
        layout = self.layout
        images = np.require(images, np.float32, ["C", "A"])
        if images.ndim != 4 or images.shape[3] != layout.channels or 0 in images.shape[1:]:
            raise UserError(
                f"The images must have the shape (batch, height, width, {layout.channels}), not {images.shape}."
            )
        batch, height, width, _ = images.shape

        def empty(stride: int, channels: int) -> np.ndarray:
            return np.empty((batch, -(-height // stride), -(-width // stride), channels), np.float32)

        whole, deepest = max(height, width), layout.stages[-1].width
        maps = [empty(4 << i, stage.width) if levels else None for i, stage in enumerate(layout.stages)]
        last_map, pooled = empty(2 << len(layout.stages), deepest), empty(whole, deepest)
        scores = None
        if logits and layout.head == Head.PYRAMID_DETECTOR:
            places = sum(-(-height // stride) * -(-width // stride) for stride in 4 << np.arange(1, len(maps)))
            scores = np.empty((batch, places, 1, layout.classes + BOX_VALUES), np.float32)
        elif logits and layout.classes:
            scores = empty((1 if full_size else 4) if layout.segments else whole, layout.classes)
        if batch:
            self._core.run(images, maps, last_map, pooled, scores, _count(self.threads))
            # What is not finite in the backbone reaches the mean, and a logit at stride 4 reaches more than 3×3 pixels.
            _check_finite(images, pooled, *([] if scores is None else [scores[:, ::3, ::3] if full_size else scores]))
        if self._pools_peaks:
            pooled = (pooled + last_map.max((1, 2), keepdims=True)) / 2
            # Not a matrix product, whose sums would depend on the batch.
            scores = None if scores is None else np.einsum("bhwc,kc->bhwk", pooled, self._head[0]) + self._head[1]
        if scores is not None and not layout.segments:
            scores = scores[:, :, 0] if layout.head else scores[:, 0, 0]
        return Outputs(
            logits=scores,
            last_map=last_map,
            pooled=pooled[:, 0, 0],
            levels=tuple(level for level in maps if level is not None),
        )


def _layout_of(weights: Mapping[str, Any], arguments: Mapping[str, Any] | None) -> Layout:
    stored = isinstance(weights, WeightsFile) and weights
    shapes = stored.shapes if stored else {name: tuple(tensor.shape) for name, tensor in weights.items()}
    layout = read_layout(shapes, arguments or {})
    if stored and (unread := stored.types - {"F16", "F32", "F64", "I64"}):
        raise UnsupportedError(f"its weights are stored as {min(unread)}, which numpy does not read")
    if _WHY_MISSING:
        raise UnsupportedError(_WHY_MISSING.replace("it ", "the engine ", 1))
    return layout


def _choose(instruction_set: str | None) -> str:
    if not instruction_set:
        return set_for_inference()
    check_choice("On this processor, the instruction set", instruction_set, instruction_sets())
    return instruction_set


def _count(threads: int | None) -> int:
    if threads is not None and threads < 1:
        raise UserError(f"threads must be at least 1, not {threads}.")
    return min(threads or default_threads(), MAX_THREADS)


def _check_finite(images: np.ndarray, *results: np.ndarray) -> None:
    if all(np.isfinite(result).all() for result in results):
        return
    if not np.isfinite(images).all():
        raise UserError("The images hold NaN or infinity. Replace those values.")
    raise UserError(
        f"The model's result is not finite: either its weights are not, or the images' values, of up to "
        f"{np.abs(images).max():.3g}, overflow it. Check the weights, and normalise the images."
    )
