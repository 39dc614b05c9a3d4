"""Random changes to a classifier's training images: one at a time as uint8, then by the batch on the device."""

import torch
from PIL import Image
from timm.data import Mixup, rand_augment_transform
from timm.data.random_erasing import RandomErasing
from timm.data.transforms import RandomResizedCropAndInterpolation
from torch import Tensor
from torchvision import transforms

from shuffleformer.config.settings import TrainConfig
from shuffleformer.data.preprocessing import Preprocessing, to_tensor
from shuffleformer.errors import UserError


def image_augmentation(config: TrainConfig, size: tuple[int, ...], preprocessing: Preprocessing) -> transforms.Compose:
    steps = []
    if config.crop:
        # Crops take the input's shape, give or take the usual 4:3.
        aspect = size[1] / size[0]
        ratio = (aspect * 3 / 4, aspect * 4 / 3)
        steps.append(RandomResizedCropAndInterpolation(size, (config.crop_area, 1), ratio, "bicubic"))
    else:
        steps.append(transforms.Resize(size, transforms.InterpolationMode.BICUBIC))
    if config.flip:
        steps.append(transforms.RandomHorizontalFlip())
    if config.rand_augment not in (None, "none"):
        settings = {
            "translate_const": int(0.45 * min(size)),
            "img_mean": tuple(round(255 * value) for value in preprocessing.mean),
            "interpolation": Image.Resampling.BICUBIC,
        }
        try:
            steps.append(rand_augment_transform(config.rand_augment, settings))
        except (AssertionError, ValueError):
            raise UserError(f"--rand-augment '{config.rand_augment}' is not like rand-m9-mstd0.5-inc1.") from None
    if config.jitter:
        steps.append(transforms.ColorJitter(config.jitter, config.jitter))
    return transforms.Compose([*steps, to_tensor])


class BatchAugmentation:
    """Erasing, mixup and CutMix on normalised images. Labels come out as smoothed probabilities."""

    def __init__(self, config: TrainConfig, num_classes: int) -> None:
        self._erase = RandomErasing(config.erase, mode="pixel", device="cpu") if config.erase else None
        self._mix = Mixup(config.mixup, config.cutmix, label_smoothing=config.smoothing, num_classes=num_classes)
        self._mix.mixup_enabled = bool(config.mixup or config.cutmix)

    def __call__(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        if self._erase:
            self._erase.device = images.device
            images = self._erase(images)
        count = len(images)
        if count % 2:
            # timm's Mixup wants pairs. It pairs first with last, so the first image stands in as its own partner.
            images, labels = torch.cat([images, images[:1]]), torch.cat([labels, labels[:1]])
        images, targets = self._mix(images, labels)
        return images[:count], targets[:count]
