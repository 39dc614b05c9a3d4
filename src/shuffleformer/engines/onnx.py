"""ONNX Runtime runs exported files."""

import numpy as np

from shuffleformer.engines.base import Engine, Features, Job, NoClassMaps, Runner
from shuffleformer.errors import UserError
from shuffleformer.store.onnx_file import CLASS_MAPS, FEATURES, INPUT, OUTPUT, OnnxFile


class OnnxRunner(Runner):
    name = "onnx"
    precision = "the file's precision"

    def __init__(self, file: OnnxFile) -> None:
        super().__init__(file.spec)
        self._session, self._outputs = file.session, {output.name for output in file.session.get_outputs()}
        # Swin takes any size in PyTorch, but not once it is exported.
        self.takes_any_size = not isinstance(file.session.get_inputs()[0].shape[2], int)

    def _run(self, normalised: np.ndarray, *outputs: str) -> list[np.ndarray]:
        found = self._session.run(list(outputs), {INPUT: np.ascontiguousarray(np.moveaxis(normalised, -1, 1))})
        return [np.moveaxis(values, 1, -1) for values in found]

    def _logits(self, normalised: np.ndarray) -> np.ndarray:
        return self._run(normalised, OUTPUT)[0]

    def _features(self, normalised: np.ndarray) -> Features:
        if FEATURES not in self._outputs:
            raise UserError("This ONNX file gives only logits. Export the model again, or give its folder.")
        pooled, logits = self._run(normalised, FEATURES, OUTPUT)
        return Features(None, pooled, logits if self.spec.classes and logits.ndim == 2 else None)

    def class_maps(self, images: np.ndarray) -> tuple[Features, np.ndarray]:
        if CLASS_MAPS not in self._outputs:
            cause = (
                "its head is not global pooling and one linear layer"
                if FEATURES in self._outputs
                else "export it again"
            )
            raise NoClassMaps(f"This ONNX file has no class maps to explain with: {cause}.")
        pooled, logits, maps = self._run(self._normalised(images), FEATURES, OUTPUT, CLASS_MAPS)
        return Features(None, pooled, logits), maps


class OnnxEngine(Engine):
    def why_not(self, job: Job) -> str | None:
        if not isinstance(job.model, OnnxFile):
            return "it is not an ONNX file"
        if job.device not in ("auto", "cpu") or job.precision not in ("auto", "fp32"):
            return "an ONNX file runs on the CPU, as it was exported. Leave --device and --precision out"
        return None

    def prepare(self, job: Job) -> OnnxRunner:
        assert isinstance(job.model, OnnxFile)
        return OnnxRunner(job.model)
