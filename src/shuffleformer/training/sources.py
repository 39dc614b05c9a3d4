"""The images that a run learns from: labelled, unlabelled or both."""

import os
from dataclasses import replace
from itertools import chain

import numpy as np

from shuffleformer.config.recipes import settle_task
from shuffleformer.config.settings import TrainConfig
from shuffleformer.console import say
from shuffleformer.data.examples import unlabelled_images
from shuffleformer.data.mask_folders import MaskFolders
from shuffleformer.data.splits import data_folder, subfolders
from shuffleformer.errors import UserError
from shuffleformer.tasks.base import TrainingData
from shuffleformer.tasks.registry import TRAINING


def settle_sources(config: TrainConfig) -> TrainConfig:
    """Decide from the folders what there is to learn."""
    if config.data is None and config.unlabelled is None:
        raise UserError("Give --data, the folder of images.")
    if config.data and config.teacher and not config.unlabelled and not subfolders(data_folder(config.data)):
        config = TrainConfig.of(config.given() | {"data": None, "unlabelled": config.data})
    config = settle_task(config, has_masks=bool(config.data and MaskFolders.find(data_folder(config.data))))
    if config.data is None and config.task == "segment":
        raise UserError("Without masks the result is a backbone. Leave --task out, and give it to --init afterwards.")
    return config


def read_sources(config: TrainConfig) -> TrainingData:
    extra = unlabelled_images(data_folder(config.unlabelled)) if config.unlabelled else None
    if config.data is None:
        assert extra is not None
        say("There are no labels, so the result is a backbone for --init.")
        train, val, _ = extra.split([0] * len(extra), config.val_fraction / 2, config.seed)
        return TrainingData(train, val, [], np.zeros(0), {})
    data = TRAINING[config.task].read_data(data_folder(config.data), config)
    if extra is None:
        return data
    # Above all the validation images, which would flatter the score.
    files = (data.train.paths, data.val.paths, *([data.train.labels, data.val.labels] if data.masks else []))
    known = {os.path.realpath(path) for path in chain(*files)}
    new = extra.subset(i for i, path in enumerate(extra.paths) if os.path.realpath(path) not in known)
    if len(new) < len(extra):
        say(f"Left out {len(extra) - len(new)} images of {extra.root} that belong to the labelled data.")
    return replace(data, unlabelled=new)
