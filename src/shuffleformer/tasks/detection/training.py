"""A detector's batches, loss and thresholds."""

import random
from collections.abc import Callable
from functools import cached_property, partial
from itertools import chain, repeat
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from shuffleformer.config.settings import TrainConfig
from shuffleformer.console import say
from shuffleformer.datasets.dataset import Dataset
from shuffleformer.engines.base import Runner
from shuffleformer.errors import UserError, some_of
from shuffleformer.hardware import send
from shuffleformer.images.decoding import upright_size
from shuffleformer.loading.tensors import normalize
from shuffleformer.store.calibration import Calibration
from shuffleformer.store.spec import ModelSpec
from shuffleformer.store.trained import Trained
from shuffleformer.tasks.base import Training
from shuffleformer.tasks.detection.augment import MOST_PARTS, PADDING, Example, mosaic
from shuffleformer.tasks.detection.geometry import grid
from shuffleformer.tasks.detection.inference import DetectorInference
from shuffleformer.tasks.detection.loss import image_loss
from shuffleformer.tasks.detection.overlay import outlined
from shuffleformer.tasks.detection.settings import DetectorSettings
from shuffleformer.tasks.detection.sizes import scaled_size, spare_detail
from shuffleformer.tasks.findings import Picture, embed
from shuffleformer.tasks.inference import Views
from shuffleformer.tasks.linear_head import known_classes
from shuffleformer.tasks.pictures import distinct_colors


class DetectorTraining(Training):
    """A target has a row of box and class for each object, padded to the most that a view can have."""

    examples_shown = 6
    fits_heads = calibrates = True
    config: DetectorSettings

    @staticmethod
    def spec_fields(config: DetectorSettings, data: Dataset) -> dict[str, Any]:
        if config.teacher or config.smoothing:
            raise UserError("A detector does not support --teacher, --distil or --smoothing. Leave them out.")
        view = {"interpolation": "bilinear", "crop_pct": 1, "crop_mode": "center" if config.crop else "squash"}
        return {"preprocessing": view, "fit": config.fit, "scale": config.scale or 1}

    @staticmethod
    def adapt(start: Trained, spec: ModelSpec, config: TrainConfig) -> nn.Module:
        if not start.spec.is_dense:
            say("The backbone starts from trained weights; the detection head is new.")
            return spec.build(**start.as_pretrained(), drop_path_rate=config.drop_path)
        network, tensors = spec.build(drop_path_rate=config.drop_path), start.network.state_dict()
        fresh = network.state_dict()
        if start.spec.task == spec.task:
            rows = known_classes(spec.classes, start.spec.classes)
            say(f"The head keeps its weights for boxes, and for {len(rows)} of the {len(spec.classes)} classes.")
            for name in ("head.classifier.weight", "head.classifier.bias"):
                fresh[name][[*rows, -4, -3, -2, -1]] = tensors[name][[*rows.values(), -4, -3, -2, -1]]
                tensors[name] = fresh[name]
        else:
            say("The backbone starts from that model's weights; the detection head is new.")
            tensors = fresh | {name: tensor for name, tensor in tensors.items() if name.startswith("backbone.")}
        if any(tensors[name].shape != tensor.shape for name, tensor in fresh.items()):
            raise UserError(
                f"These {spec.architecture} weights fit only the size they were trained at. Leave --image-size out."
            )
        network.load_state_dict(tensors)
        return network

    def spare_detail(self) -> Callable[[tuple[int, int]], float]:
        return partial(spare_detail, self.spec, None, max(self.config.scale_range))

    @cached_property
    def _most_objects(self) -> int:
        return MOST_PARTS * int(np.diff(self.data.train.targets.ends).max())

    @cached_property
    def _with_objects(self) -> list[int]:
        return np.flatnonzero(np.diff(self.data.train.targets.ends)).tolist()

    def _example(self, index: int) -> Example:
        image, size = Image.fromarray(self.images[index]), upright_size(self.data.train.images[index])
        objects = self.data.train.targets[index].copy()
        objects["box"] /= size * 2
        return Example(image, objects, np.array(scaled_size(self.spec, size)))

    def read(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        indices = chain([index], map(random.choice, repeat(self._with_objects)))
        pixels, rows = mosaic(map(self._example, indices), self.config, 1 / self.data.class_counts.clip(min=1))
        return pixels, np.pad(rows, ((0, self._most_objects - len(rows)), (0, 0)), constant_values=PADDING)

    def blank_batch(self) -> tuple[Tensor, Tensor]:
        return torch.zeros(2, *self.read_size, 3, dtype=torch.uint8), torch.full((2, 1, 5), float(PADDING))

    def prepare(self, images: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        return normalize(images.permute(0, 3, 1, 2), self.spec.preprocessing), targets

    @torch.compiler.disable  # its shapes depend on the objects
    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Over the objects that an image has on average, not those of this batch, so that a batch's parts add up."""
        weights = torch.ones(len(self.data.classes)) if self.class_weights is None else self.class_weights
        cells, weights = (send(part, logits.device) for part in (torch.from_numpy(grid(*self.read_size)), weights))
        losses = [image_loss(*image, cells, weights) for image in zip(logits.float().mT, targets, strict=True)]
        return torch.stack(losses).mean() / max(self.data.class_counts.sum() / len(self.data.train), 1)

    def calibrate(self, runner: Runner, workers: int, name: str) -> Calibration:
        inference = DetectorInference(runner, workers, Views())
        thresholds = inference.compare(self.data.val, lambda _: None).matches.best_thresholds().tolist()
        named = [f"{label} {threshold:.2f}" for label, threshold in zip(self.data.classes, thresholds, strict=True)]
        say(f"Thresholds of {name}/, for the best F1 in validation: {some_of(named)}")
        return Calibration(thresholds=thresholds)

    def draw(self, file: str, image: Image.Image, target: Any) -> Picture:
        rows, colors = target[target[:, 4] >= 0], distinct_colors(len(self.data.classes))
        labels = rows[:, 4].astype(int).tolist()
        boxed = outlined(image, rows[:, :4] * image.width / self.read_size[1], [colors[i] for i in labels])
        legend = [(self.data.classes[i], colors[i]) for i in sorted(set(labels))]
        return Picture(file=file, jpegs=[embed(image), embed(boxed)], legend=legend)
