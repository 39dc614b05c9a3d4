"""Random changes to a classifier's training images: one at a time as uint8, then by the batch on the device."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from timm.data import Mixup, RandAugment, rand_augment_transform
from timm.data.transforms import RandomResizedCropAndInterpolation
from torch import Tensor
from torchvision import transforms

from shuffleformer.datasets.targets import UNLABELLED
from shuffleformer.errors import UserError
from shuffleformer.hardware import send
from shuffleformer.tasks.classification.settings import ClassifierSettings

ASPECT = 4 / 3
ERASE_ATTEMPTS = 10


def _rand_augment(policy: str, mean: tuple[float, ...]) -> RandAugment:
    settings = {"img_mean": tuple(round(255 * value) for value in mean), "interpolation": Image.Resampling.BICUBIC}
    try:
        return rand_augment_transform(policy, settings)
    except (AssertionError, ValueError):
        raise UserError(f"--rand-augment '{policy}' is not a policy such as rand-m9-mstd0.5-inc1.") from None


class ImageAugmentation:
    """uint8 (h, w, 3) to uint8 (H, W, 3). It makes the same random draws as timm's training transform."""

    def __init__(self, config: ClassifierSettings, mean: tuple[float, ...]) -> None:
        self._crop_area = config.crop_area if config.crop else None
        steps = [transforms.RandomHorizontalFlip()] if config.flip else []
        if config.rand_augment not in (None, "none"):
            steps.append(_rand_augment(str(config.rand_augment), mean))
        if config.jitter:
            steps.append(transforms.ColorJitter(config.jitter, config.jitter))
        self._after_resizing = transforms.Compose(steps)

    def spare_detail(self, original: tuple[int, int], size: tuple[int, ...]) -> float:
        """How many times an image of this width and height can shrink before any crop has fewer pixels than `size`."""
        whole = min(original[0] / size[1], original[1] / size[0])
        if self._crop_area is None:
            return whole
        return min(whole, math.sqrt(self._crop_area * math.prod(original) / (ASPECT * math.prod(size))))

    def __call__(self, pixels: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
        if self._crop_area is not None:
            aspect = size[1] / size[0]
            top, left, height, width = RandomResizedCropAndInterpolation.get_params(
                torch.empty(3, *pixels.shape[:2], device="meta"),
                (self._crop_area, 1),
                (aspect / ASPECT, aspect * ASPECT),
            )
            pixels = pixels[top : top + max(height, 1), left : left + max(width, 1)]
        # PyTorch resizes channels-last uint8 with vector instructions, in a third of Pillow's time.
        crop = torch.from_numpy(pixels.copy())[None].permute(0, 3, 1, 2)
        resized = F.interpolate(crop, size, mode="bicubic", antialias=True)[0].permute(1, 2, 0)
        return np.array(self._after_resizing(Image.fromarray(resized.numpy())))


def erase(images: Tensor, chance: float) -> Tensor:
    """timm's random erasing with noise, for the whole batch at once: 2% to a third of the area, up to 1:3.3."""
    count, _, *size = images.shape
    area = np.random.uniform(0.02, 1 / 3, (count, ERASE_ATTEMPTS, 1)) * math.prod(size)
    aspect = 0.3 ** np.random.uniform(-1, 1, area.shape)
    tries = np.rint(np.sqrt(area * aspect ** np.array([1, -1]))).astype(int)
    fits = (tries < size).all(2)
    chosen = fits.any(1) & (np.random.random(count) < chance)
    sides = tries[np.arange(count), fits.argmax(1)] * chosen[:, None]
    corners = np.random.randint(0, size - sides + 1)
    rows, columns = (
        send(torch.from_numpy((offsets >= 0) & (offsets < sides[:, axis, None])), images.device)
        for axis, offsets in enumerate(np.arange(size[axis]) - corners[:, axis, None] for axis in (0, 1))
    )
    if images.is_cpu:  # where noise for every pixel would cost as much as decoding
        inside = (rows[:, :, None] & columns[:, None])[..., None]
        images.permute(0, 2, 3, 1).masked_scatter_(inside, torch.randn(3 * int(sides.prod(1).sum())))
        return images
    return torch.where(rows[:, None, :, None] & columns[:, None, None], torch.randn_like(images), images)


class BatchAugmentation:
    """Erasing, mixup and CutMix on normalised images.

    Labels come out as smoothed probabilities, which sum to the share of the image that has a label.
    """

    def __init__(self, config: ClassifierSettings, num_classes: int) -> None:
        self._erase, self._smoothing = config.erase, config.smoothing
        self._mix = Mixup(config.mixup, config.cutmix, label_smoothing=0, num_classes=num_classes - UNLABELLED)
        self._mix.mixup_enabled = bool(config.mixup or config.cutmix)

    def __call__(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        if self._erase:
            images = erase(images, self._erase)
        count = len(images)
        if count % 2:
            # timm's Mixup wants pairs. It pairs first with last, so the first image stands in as its own partner.
            images, labels = torch.cat([images, images[:1]]), torch.cat([labels, labels[:1]])
        images, targets = self._mix(images, labels - UNLABELLED)
        targets = targets[:count, 1:]
        return images[:count], targets.lerp(targets.mean(1, keepdim=True), self._smoothing)
