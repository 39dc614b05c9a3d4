"""From a network to an ONNX graph."""

import io
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shuffleformer.engines.folding import folded_copy
from shuffleformer.errors import UserError
from shuffleformer.models.backbone import ShuffleFormer
from shuffleformer.models.dense import DenseNetwork, resize
from shuffleformer.models.feature_maps import head_weight, last_map
from shuffleformer.store.onnx_file import CLASS_MAPS, INPUT, OUTPUT

OPSET = 20  # the first with a GELU operator
GROUP_WIDTH = 16  # ONNX Runtime's blocked convolutions need a multiple of the vector width


@contextmanager
def quiet() -> Iterator[None]:
    """The exporter and the quantiser give advice that is for their callers, not for ours."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)


class _WithFeatures(nn.Module):
    def __init__(self, network: Any, outputs: Sequence[str]) -> None:
        super().__init__()
        self.network, self.has_maps = network, CLASS_MAPS in outputs

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        network, size = self.network, images.shape[2:]
        features = network.forward_features(images)
        logits = network.forward_head(features)
        if isinstance(network, DenseNetwork):
            return resize(logits, images) if logits.ndim == 4 else logits, features[-1].mean((2, 3))
        pooled = network.forward_head(features, pre_logits=True).clone()  # a backbone's are its logits
        if not self.has_maps:
            return logits, pooled
        weight: Any = head_weight(network)
        places = last_map(network, features, size)
        if isinstance(network, ShuffleFormer) and network.head.global_pool.pool_type == "avgmax":
            peaks = (places == places.amax((2, 3), keepdim=True)).float()
            places = places * (1 + peaks / peaks.mean((2, 3), keepdim=True)) / 2
        return logits, pooled, F.linear(places.movedim(1, -1), weight).movedim(-1, 1)


def to_onnx(network: nn.Module, size: tuple[int, ...], any_size: bool, outputs: Sequence[str] = (OUTPUT,)) -> Any:
    """`outputs` are the logits, then perhaps the features, then perhaps the class maps."""
    folded = folded_copy(network, GROUP_WIDTH)
    # The tracer takes a length of 1 for a constant, so no level may be that small.
    example = torch.zeros(2, 3, *((160, 224) if any_size else size))
    axes = {0: "batch", 2: "height", 3: "width"} if any_size else {0: "batch"}
    try:
        with quiet():
            program: Any = torch.onnx.export(
                _WithFeatures(folded, outputs).eval() if len(outputs) > 1 else folded,
                (example,),
                input_names=[INPUT],
                output_names=list(outputs),
                dynamic_shapes=(axes,),
                opset_version=OPSET,
                external_data=False,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().splitlines()[0]
        raise UserError(f"PyTorch cannot export this model to ONNX: {reason}") from error
    model = program.model_proto
    # The exporter notes source files and lines, which name folders of the exporting machine.
    _clear_notes(model.graph)
    return model


def _clear_notes(part: Any) -> None:
    for field, value in part.ListFields():
        if field.name == "metadata_props":
            part.ClearField(field.name)
        elif field.message_type:
            for child in [value] if hasattr(value, "ListFields") else value:
                _clear_notes(child)
