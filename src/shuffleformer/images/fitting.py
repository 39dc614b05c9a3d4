"""The size at which a model sees an image, and decoding no more of it than that needs."""

from collections.abc import Callable

from PIL import Image

from shuffleformer.images.decoding import ImageSource, read_image

Size = tuple[int, int]  # width and height

# Averaging blocks of pixels is a crude filter, so the proper one gets at least the last halving.
MARGIN = 2
LEAST_SIDE = 256  # below it there is no time to gain


def fit_scale(size: Size, fit: Size | None) -> float:
    """The factor that fits an image's long and short sides into `fit`."""
    return min(max(fit) / max(size), min(fit) / min(size)) if fit else 1.0


def spare_for(size: Size, resized: Size) -> float:
    """How many times an image may shrink as it is decoded, if it is then resized to this."""
    return min(size[0] / resized[0] / MARGIN, size[1] / resized[1] / MARGIN, min(size) / LEAST_SIDE)


def read_shrunk(source: ImageSource, spare_detail: Callable[[Size], float]) -> tuple[Image.Image, Size]:
    """`read_image`, and the size of the whole upright image."""
    sizes: list[Size] = []

    def noting(size: Size) -> float:
        sizes.append(size)
        return spare_detail(size)

    return read_image(source, noting), sizes[0]


def read_for(source: ImageSource, resized: Callable[[Size], Size]) -> tuple[Image.Image, Size]:
    """`read_shrunk`, for an image that is then resized to what `resized` gives for its whole size."""
    return read_shrunk(source, lambda size: spare_for(size, resized(size)))
