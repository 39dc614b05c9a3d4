"""Models that this package did not write, and downloads that fail."""

import json
from unittest import mock

import huggingface_hub
import numpy as np
import pytest
import timm
import torch
from huggingface_hub.errors import GatedRepoError
from safetensors.torch import save_file

import shuffleformer
from shuffleformer import UserError
from shuffleformer.store.trained import open_model


class RemoteProtocolError(Exception):
    """As httpx has it: no OSError."""


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (RemoteProtocolError("peer closed connection without sending complete message body"), "was interrupted"),
        (RuntimeError("Data processing error: CAS service error"), "CAS service error"),
        (GatedRepoError("401 Client Error.\n\nCannot access gated repo", response=mock.Mock(headers={})), "is gated"),
    ],
)
def test_a_failed_download_names_its_cause(monkeypatch, error, message):
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", mock.Mock(side_effect=error))
    with pytest.raises(UserError, match=message):
        shuffleformer.load("hf-hub:owner/name")


def test_a_checkpoint_with_older_tensor_names_loads_as_in_timm(tmp_path):
    model = timm.create_model("test_convnext", num_classes=2).eval()
    tensors = {
        name.replace("head.norm.", "norm.").replace("head.fc.", "head."): t for name, t in model.state_dict().items()
    }
    save_file(tensors, tmp_path / "model.safetensors")
    config = {"architecture": "test_convnext", "num_classes": 2, "pretrained_cfg": {"input_size": [3, 32, 32]}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    images = torch.randn(1, 3, 32, 32)
    torch.testing.assert_close(open_model(tmp_path).network(images), model(images))


@pytest.mark.parametrize("as_constant", [False, True])
def test_an_onnx_file_with_external_tensors_is_refused(trained, tmp_path, monkeypatch, as_constant):
    onnx = pytest.importorskip("onnx")
    make, tensor = onnx.helper, onnx.numpy_helper.from_array(np.ones((1, 3), np.float32), "outside")
    (tmp_path / "weights.bin").write_bytes(tensor.raw_data)
    onnx.external_data_helper.set_external_data(tensor, "weights.bin")
    tensor.ClearField("raw_data")
    nodes = [make.make_node("Constant", [], ["outside"], value=tensor)] * as_constant
    ends = ([make.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)] for name in ("images", "logits"))
    graph = make.make_graph(
        [*nodes, make.make_node("Identity", ["outside"], ["logits"])], "g", *ends, [tensor] * (not as_constant)
    )
    model = make.make_model(graph, ir_version=9, opset_imports=[make.make_opsetid("", 20)])
    make.set_model_props(model, {"config.json": (trained / "best/config.json").read_text()})
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match="tensors in other files"):
        shuffleformer.load("model.onnx")
