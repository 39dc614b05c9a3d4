"""Images with more than three bands or more than eight bits."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import IO, Annotated, Any, NamedTuple

import numpy as np
from PIL import Image
from pydantic import BaseModel, Field, FiniteFloat, PositiveInt

# Both log what they then raise.
for _library in ("tifffile", "PIL.TiffImagePlugin"):
    logging.getLogger(_library).addHandler(logging.NullHandler())

PHOTOMETRIC, DESCRIPTION, ORIENTATION, SAMPLES = 262, 270, 274, 277  # TIFF's tags
MAX_BANDS = 32  # a last axis that is longer, and has no name, is a width
MAX_SAMPLE_BYTES = 2 * 10**9
FULL_RANGE = (0, 2**16 - 1)
NEARLY_BLACK = 2**12  # of 16 bits: all that a camera of 12 gives


class PixelRules(BaseModel, frozen=True):
    """Which bands are red, green and blue, counted from 1, and which deep values are black and white.

    This travels with the weights.
    """

    bands: Annotated[tuple[PositiveInt, ...], Field(min_length=3, max_length=3)] | None = None
    levels: tuple[FiniteFloat, FiniteFloat] | None = None
    may_be_deep: bool = False  # without levels: whether the model may have learnt from all 16 bits, and not from 8

    def __bool__(self) -> bool:
        return bool(self.bands or self.levels)

    def choose(self, values: np.ndarray) -> np.ndarray:
        """Of (H, W, bands): grey or RGB, with alpha if no bands were chosen."""
        count = values.shape[2]
        if self.bands is None or (count == 1 and max(self.bands) <= 3):
            if count > 4:
                raise ValueError(f"it has {count} bands; train with three of them, as in --bands 4,3,2")
            return values
        if max(self.bands) > count:
            raise ValueError(f"it has {count} bands, and band {max(self.bands)} is needed")
        return values[..., [band - 1 for band in self.bands]]

    def for_values(self, values: np.ndarray) -> "PixelRules":
        """Without levels, for deep colours that their type's range would leave black."""
        if self.levels or values.dtype.kind not in "ui" or values.dtype == np.uint8 or values.min() < 0:
            return self
        if (highest := int(values.max())) <= 255:
            return PixelRules(bands=self.bands, levels=(0, 255))
        if highest < NEARLY_BLACK and not self.may_be_deep:
            raise ValueError(
                f"its values reach {highest}, which is too much for 8 bits and nearly black in 16; "
                "scale it to 8 bits as the training images were"
            )
        return self

    def to_eight_bits(self, values: np.ndarray) -> np.ndarray:
        if values.dtype == np.uint8:
            return values
        if self.levels and (self.levels != FULL_RANGE or values.dtype.kind in "ui"):
            black, white = self.levels
            scaled = (np.nan_to_num(values.astype(np.float32), nan=black) - black) * np.float32(255 / (white - black))
            return np.rint(scaled.clip(0, 255)).astype(np.uint8)
        white = 1 if values.dtype.kind in "fb" else 65535
        if not 0 <= values.min() <= values.max() <= white:
            raise ValueError(f"its values run from {values.min()} to {values.max()}; scale them to 8 or 16 bits")
        return np.rint(values * np.float32(255 / white)).astype(np.uint8)


def raw_mode(image: Image.Image) -> str:
    """How Pillow is going to unpack a file that it has not loaded yet, as in L;4."""
    arguments = image.tile[0].args if getattr(image, "tile", None) else ""  # type: ignore[attr-defined]
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def has_deep_colour(image: Image.Image) -> bool:
    """Of such a file Pillow keeps only the upper eight bits."""
    return image.format in ("PNG", "TIFF") and bool(re.match(r"(RGB[AXa]*|R|LA);16", raw_mode(image)))


def is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F")) or has_deep_colour(image)


def band_count(image: Image.Image) -> int:
    tags = getattr(image, "tag_v2", {})
    return tags.get(SAMPLES, 1) if tags.get(PHOTOMETRIC) in (0, 1, 2) else len(image.getbands())


def deep_png(file: IO[bytes]) -> np.ndarray:
    """All 16 bits of a colour PNG: read in the wrong byte order, Pillow keeps the lower half instead."""
    halves = []
    for order in ("16B", "16L"):
        image: Any = Image.open(file, formats=["PNG"])
        if raw_mode(image).startswith("LA"):  # whose four bytes a pixel can be had at once
            image.tile = [image.tile[0]._replace(args="RGBA")]
            return np.asarray(image).view(">u2").astype(np.uint16)
        image.tile = [image.tile[0]._replace(args=raw_mode(image).replace("16B", order))]
        halves.append(np.asarray(image))
    return halves[0].astype(np.uint16) << 8 | halves[1]


class TiffImage(NamedTuple):
    """One image of a TIFF. Its bands lie in one page, or in several."""

    pages: list[Any]
    size: tuple[int, int]
    bands: int
    orientation: int = 1
    are_rows: bool = False  # each page is a row of the image, as tifffile writes (H, W, bands)

    def read(self) -> np.ndarray:
        """(H, W, bands), as stored."""
        first = self.pages[0].keyframe
        if first.nbytes * len(self.pages) > MAX_SAMPLE_BYTES:
            raise ValueError(f"its bands take more than {MAX_SAMPLE_BYTES // 10**9} GB; cut it into tiles")
        try:
            planes = [page.asarray(squeeze=False, maxworkers=1)[:, 0] for page in self.pages]
        except (ValueError, ImportError):
            if first.compression != 1 and not find_spec("imagecodecs"):
                raise ValueError("its compression needs the tiff extra: `pip install imagecodecs`") from None
            raise
        values = planes[0] if len(planes) == 1 else np.concatenate(planes)
        return (values if self.are_rows else np.moveaxis(values, 0, 2)).reshape(*self.size[::-1], -1)


@contextmanager
def _open_tiff(file: IO[bytes]) -> Iterator[Any]:
    import tifffile

    file.seek(0)
    with tifffile.TiffFile(file, name="") as tiff:
        if not tiff.pages:
            raise Image.UnidentifiedImageError
        yield tiff


def may_have_bands_in_pages(image: Image.Image) -> bool:
    """By the description that ImageJ, OME or tifffile leaves."""
    description = str(getattr(image, "tag_v2", {}).get(DESCRIPTION, ""))
    return bool(re.search(r'channels=|SizeC=|"shape"', description)) and getattr(image, "is_animated", False)


def _bands_in_pages(tiff: Any) -> list[TiffImage]:
    """The images of a file whose axes say that some of its pages belong together."""
    first = tiff.pages[0]
    if first.samplesperpixel > 1 or not (first.is_imagej or first.is_ome or first.is_shaped):
        return []
    series, size = tiff.series[0], (first.imagewidth, first.imagelength)
    if series.axes == "QYX" and series.shape[2] <= MAX_BANDS and series.shape[2] < min(series.shape[:2]):
        return [TiffImage(list(series.pages), series.shape[1::-1], series.shape[2], are_rows=True)]
    if "C" not in series.axes[:-2] or not series.axes.endswith("YX"):
        return []
    pages, numbers = list(series.pages), np.arange(len(series.pages)).reshape(series.shape[:-2])
    groups = np.moveaxis(numbers, axis := series.axes.index("C"), -1).reshape(-1, series.shape[axis])
    return [TiffImage([pages[number] for number in group], size, len(group)) for group in groups.tolist()]


@contextmanager
def tiff_image(file: IO[bytes], number: int | None) -> Iterator[TiffImage]:
    with _open_tiff(file) as tiff:
        if images := _bands_in_pages(tiff):
            yield images[number or 0]
        else:
            page = tiff.pages.get(number or 0).aspage()
            size, orientation = (page.imagewidth, page.imagelength), int(page.tags.valueof(ORIENTATION, 1))
            yield TiffImage([page], size, page.samplesperpixel, orientation)


def tiff_stack(file: IO[bytes]) -> list[int]:
    """The images that are like the first, and so no previews or levels of a pyramid."""
    with _open_tiff(file) as tiff:
        if images := _bands_in_pages(tiff):
            return list(range(len(images)))
        pages = [page.aspage() for page in tiff.pages]
        return [
            i for i, page in enumerate(pages) if page.shape == pages[0].shape and not (page.is_reduced or page.is_mask)
        ]
