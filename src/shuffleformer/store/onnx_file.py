"""An ONNX file as a model: it carries a model folder's config.json in its metadata."""

import os
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from shuffleformer.errors import UserError
from shuffleformer.store.calibration import Calibration, read_calibration
from shuffleformer.store.spec import ModelSpec, parse_spec

CONFIG_KEY, INPUT, OUTPUT = "config.json", "images", "logits"
FEATURES, CLASS_MAPS = "features", "class_maps"


@dataclass(frozen=True)
class OnnxFile:
    spec: ModelSpec
    session: Any  # ONNX Runtime's
    calibration: Calibration | None = None
    path: Path | None = None


def import_extra(module: str) -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime reports its use unless told not to
    try:
        return import_module(module)
    except ImportError:
        raise UserError(
            f"{module} is not installed. To run an ONNX file, `pip install onnxruntime` is enough. To export one, "
            'install the onnx extra: run `pip install ".[onnx]"` in the source folder.'
        ) from None


def open_session(content: bytes, threads: int) -> Any:
    """ONNX Runtime on the CPU. Even from bytes, it would read external tensors from the working directory."""
    runtime = import_extra("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    # Idle threads would spin on the cores that are decoding the next images.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return runtime.InferenceSession(content, options, ["CPUExecutionProvider"])


def _has_external_tensors(message: Any) -> bool:
    """Anywhere: among the weights, in a node's attribute, in a subgraph or in a function."""
    parts = (value for field, value in message.ListFields() if field.message_type)
    children = (child for part in parts for child in ([part] if hasattr(part, "ListFields") else part))
    return bool(getattr(message, "external_data", None)) or any(map(_has_external_tensors, children))


def read_onnx(path: Path, threads: int) -> OnnxFile:
    import_extra("onnxruntime")
    if not path.is_file():
        raise UserError(f"{path} does not exist. Make it with `shuffleformer export`.")
    content = path.read_bytes()
    try:
        # Only such a tensor has this key, so most files are spared the parsing.
        if b"location" in content and _has_external_tensors(import_extra("onnx").load_from_string(content)):
            raise UserError(f"{path} keeps tensors in other files, which are never read. Export it as one file.")
        session = open_session(content, threads)
    except UserError:
        raise
    except Exception as error:  # ONNX Runtime's errors share no other base
        raise UserError(f"{path} is damaged or not an ONNX model: {' '.join(str(error).split())[:200]}") from None
    metadata = session.get_modelmeta().custom_metadata_map
    config = metadata.get(CONFIG_KEY)
    if config is None:
        raise UserError(f"{path} has no class names or preprocessing. Make it with `shuffleformer export`.")
    return OnnxFile(parse_spec(config, path), session, read_calibration(metadata, path), path)
