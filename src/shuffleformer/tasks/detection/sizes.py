"""The scale and the crop at which a detector sees the data, from the sizes of its objects."""

from dataclasses import dataclass

import numpy as np

from shuffleformer.images.fitting import fit_scale
from shuffleformer.store.spec import ModelSpec

# In the network's pixels.
SMALL, LEAST_SMALL, TYPICAL = 14, 9, 40  # the sides of small and of typical objects
LEAST_IMAGE, MOST_ENLARGED = 256, 1024  # an image's longer side
LEAST_CROP, MARGIN = 160, 1.25  # around a large object
CLEARLY = 0.8  # the variance of objects' sizes, measured in one way, over that in the other
FRAME = 512  # in doubt, images whose shorter side is at most this are taken for frames or tiles


@dataclass(frozen=True)
class ObjectSizes:
    """A row for each object."""

    sides: np.ndarray  # its width and height
    images: np.ndarray  # its image's
    labels: np.ndarray

    def quantile(self, values: np.ndarray, share: float) -> float:
        """Each class counts alike, unless it has very few objects."""
        order = np.argsort(values)
        weights = np.cumsum(1 / np.maximum(np.bincount(self.labels), 10)[self.labels][order])
        return float(values[order][np.searchsorted(weights, share * weights[-1])])

    def follow_their_images(self) -> bool:
        """Whether objects grow with their image, as in photos, or keep their size in pixels, as under a microscope."""
        longest, sizes = self.images.max(1), np.sqrt(self.sides.prod(1))

        def spread(values: np.ndarray) -> float:
            means = np.bincount(self.labels, np.log(values)) / np.bincount(self.labels).clip(min=1)
            return float(np.mean((np.log(values) - means[self.labels]) ** 2)) + 0.01

        ratio = spread(sizes / longest) / spread(sizes)
        if not CLEARLY < ratio < 1 / CLEARLY:
            return ratio < 1
        return bool(np.median(self.images.min(1)) > FRAME or longest.max() > 4 * longest.min())

    def fitted(self, fit: tuple[int, int] | None, scale: float = 1) -> "ObjectSizes":
        factors = scale * np.array([[fit_scale(size, fit)] for size in self.images.tolist()])
        return ObjectSizes(self.sides * factors, self.images * factors, self.labels)

    @property
    def large(self) -> float:
        return self.quantile(self.sides.max(1), 0.9)

    @property
    def longest_side(self) -> float:
        return float(np.median(self.images.max(1)))

    def best_scale(self, largest_crop: int) -> float:
        """The least at which small objects are seen well; or less, so that large ones fit into a crop."""
        small, typical = (self.quantile(np.sqrt(self.sides.prod(1)), share) for share in (0.1, 0.5))
        scale = max(SMALL / small, min(max(TYPICAL / typical, LEAST_IMAGE / self.longest_side), 1))
        scale = min(scale, max(largest_crop / MARGIN / self.large, LEAST_SMALL / small))
        return min(scale, np.clip(MOST_ENLARGED / self.longest_side, 1, 2))

    def best_crop(self, largest: int) -> tuple[int, int]:
        """A height and width that hold the large objects, and are no larger than the images."""
        side = np.clip(MARGIN * self.large, LEAST_CROP, largest)
        width, height = 32 * np.ceil(np.minimum(np.quantile(self.images, 0.75, axis=0), side) / 32 - 0.2).clip(min=2)
        return int(height), int(width)


def scaled_size(spec: ModelSpec, size: tuple[int, int], scale: float | None = None) -> tuple[int, int]:
    """The width and height at which the network sees an image. `scale` is the user's."""
    if spec.preprocessing.crop_mode == "squash" and scale is None:
        return spec.preprocessing.input_size[2], spec.preprocessing.input_size[1]
    factor = scale or fit_scale(size, spec.fit) * spec.scale
    return max(round(size[0] * factor), 1), max(round(size[1] * factor), 1)


def spare_detail(spec: ModelSpec, scale: float | None, zoom: float, size: tuple[int, int]) -> float:
    """How many times an image can shrink before that view of it, enlarged by `zoom`, loses detail."""
    width, height = scaled_size(spec, size, scale)
    return min(size[0] / width, size[1] / height) / zoom
