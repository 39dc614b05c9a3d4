"""A segmenter's training data, batches and loss."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from shuffleformer.config.settings import TrainConfig
from shuffleformer.console import say
from shuffleformer.data.class_lists import read_class_names, read_color_table
from shuffleformer.data.images import upright_size
from shuffleformer.data.joint_augmentation import PADDING, augment_pair, spare_detail
from shuffleformer.data.mask_folders import MaskFolders, MaskSurvey
from shuffleformer.data.masks import IGNORE, MaskRules
from shuffleformer.data.splits import missing_split
from shuffleformer.errors import UserError, some_of
from shuffleformer.hardware import send
from shuffleformer.tasks.base import Training, TrainingData

MAX_CLASSES = 4096
LOGITS_AT_ONCE = 2**25


class SegmenterTraining(Training):
    @staticmethod
    def read_data(root: Path, config: TrainConfig) -> TrainingData:
        folders = MaskFolders.require(root)
        train, val = (
            (folders.pairs("train"), folders.pairs("val")) if folders.has_splits() else (folders.pairs(None), None)
        )
        if train is None:
            raise missing_split(folders.splits_folder, "train")
        held_out: dict[str, str] = {}
        if val is None:
            train, val, held_out = train.split([0] * len(train), config.val_fraction, config.seed)

        names, rules = _names_and_rules(folders.root, config)
        train_survey = MaskSurvey(rules)
        train_survey.add(train)
        survey = MaskSurvey(rules, train_survey.pixels.copy(), dict(train_survey.witness))
        survey.add(val)
        classes = _classes(names, survey, config)
        if not train_survey.classes():
            raise UserError("Every pixel of every training mask is ignored. Check --ignore-index and --label-shift.")
        counts = train_survey.class_counts(len(classes))
        if absent := [name for name, count in zip(classes, counts, strict=True) if not count]:
            say(f"{len(absent)} of the {len(classes)} classes are in no training mask: {some_of(absent)}")
        return TrainingData(train, val, classes, counts, held_out, rules)

    @staticmethod
    def spec_fields(config: TrainConfig, data: TrainingData) -> dict[str, Any]:
        view = {"interpolation": "bilinear", "crop_pct": 1, "crop_mode": "center" if config.crop else "squash"}
        return {"preprocessing": view, "masks": data.masks, "fit": config.fit}

    def spare_detail(self) -> Callable[[tuple[int, int]], float]:
        return partial(spare_detail, self.config)

    def read(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        image, data = Image.fromarray(self.photos[index]), self.data
        if data.unlabelled and index >= len(data.train):
            mask = np.broadcast_to(IGNORE, upright_size(data.unlabelled.paths[index - len(data.train)])[::-1])
        else:
            mask = self.spec.masks.read(data.train.labels[index])
        return augment_pair(image, mask, self.config, self.read_size)

    def blank_batch(self) -> tuple[Tensor, Tensor]:
        return torch.zeros(2, *self.read_size, 3, dtype=torch.uint8), torch.full((2, *self.read_size), IGNORE)

    def prepare(self, images: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        images = self.spec.preprocessing.normalize(images.permute(0, 3, 1, 2))
        return images.masked_fill_((targets == PADDING)[:, None], 0), targets.long().clamp(min=IGNORE)

    def logits(self, network: Any, images: Tensor) -> Tensor:
        return network.forward_head(network.forward_features(images))

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Coarse logits are enlarged a few images at a time, and again for the gradient, so they are never all held."""
        images = max(LOGITS_AT_ONCE // (logits.shape[1] * targets[0].numel()), 1)
        summed = (
            self._summed_loss if images >= len(logits) else partial(checkpoint, self._summed_loss, use_reentrant=False)
        )
        total = torch.stack([summed(*part) for part in zip(logits.split(images), targets.split(images), strict=True)])
        # Over all pixels, as mmsegmentation does. A batch with nothing labelled then gives 0, not 0 / 0.
        return total.sum() / targets.numel()

    def _summed_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(
            F.interpolate(logits.float(), targets.shape[1:], mode="bilinear"),
            targets,
            None if self.class_weights is None else send(self.class_weights, logits.device),
            ignore_index=IGNORE,
            reduction="sum",
            label_smoothing=self.config.smoothing,
        )


def _names_and_rules(root: Path, config: TrainConfig) -> tuple[list[str] | None, MaskRules]:
    if config.binary_masks and (config.label_shift or config.color_table):
        raise UserError("--binary-masks cannot be combined with --label-shift or --color-table.")
    first_value = int(config.label_shift)
    table = read_color_table(config.color_table) if config.color_table else {}
    beside_data = [root / "classes.txt", *[root / "objectInfo150.txt"] * config.label_shift]
    names_file = config.class_names or next((path for path in beside_data if path.is_file() and not table), None)
    names = read_class_names(names_file, first_value) if names_file else list(table)[first_value:] or None
    if names and config.ignore_index == first_value + len(names) - 1 and config.num_classes != len(names):
        names.pop()  # the list ends with the ignored value, as in "void"
    if not names and (root / "objectInfo150.txt").is_file():
        raise UserError(f"{root} is ADE20K, where 0 means unlabelled. Add --label-shift, or use --recipe ade20k.")
    return names, MaskRules(
        ignore_index=config.ignore_index,
        label_shift=config.label_shift,
        binary=config.binary_masks,
        colors=list(table.values()) or None,
    )


def _classes(names: list[str] | None, survey: MaskSurvey, config: TrainConfig) -> list[str]:
    if survey.looks_binary():
        raise UserError(
            f"The masks hold only 0 and 255, as {survey.witness[255]} does, and 255 normally means 'ignore'.\n"
            "Add --binary-masks to make 255 the foreground."
        )
    if names and config.num_classes not in (None, len(names)):
        raise UserError(f"--num-classes is {config.num_classes}, but {len(names)} are named: {some_of(names)}.")
    found = 2 if config.binary_masks else min(max(survey.classes().values(), default=0) + 1, MAX_CLASSES)
    count = len(names) if names else config.num_classes or found
    if count > MAX_CLASSES:
        raise UserError(f"A segmenter can have up to {MAX_CLASSES} classes, not {count}.")
    survey.check_range(count, "If that value marks unlabelled pixels, give it as --ignore-index; or add its class.")
    if count < 2:
        raise UserError("The masks hold only one class, and a segmenter needs two or more.")
    return names or [str(index) for index in range(count)]
