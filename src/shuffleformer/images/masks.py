"""Reading a mask file as class indices."""

from typing import Annotated, Literal, NamedTuple

import numpy as np
from PIL import Image
from pydantic import BaseModel, Field

from shuffleformer.images import bands
from shuffleformer.images.decoding import identify, naming, stored_bands
from shuffleformer.images.orientation import orientation_of, turn_image
from shuffleformer.images.sources import ImageSource, as_view, open_bytes

IGNORE = -1
UNLISTED = 2**30  # the class of a value that the rules do not list

Byte = Annotated[int, Field(ge=0, le=255)]
Reading = Literal["stored", "cut"]  # the numbers in the file; or black and white, cut at the middle


class StoredMask(NamedTuple):
    values: np.ndarray
    white: int = 255  # the value that shows as white
    palette: np.ndarray | None = None  # the colour of each value
    inexact: str = ""  # why the values can be no more than dark or light
    looked_up: bool = False  # the values are rows of a colour table

    def shown(self, values: np.ndarray) -> np.ndarray:
        """The grey of each value, from 0 to 255, or -1 for a colour."""
        if self.palette is not None:
            return np.where(np.ptp(self.palette, axis=1) == 0, self.palette[:, 0], -1)[values]
        white = 255 if self.white == 65535 and values.max() <= 255 else self.white
        return values.astype(np.int64) * 255 // white


class MaskRules(BaseModel, frozen=True):
    """How the values in mask files become classes. This travels with the weights."""

    ignore_index: int = 255
    label_shift: bool = False
    binary: bool = False
    colors: list[tuple[Byte, Byte, Byte]] | None = None
    values: list[int] | None = None  # of each class, where they are not its index
    smaller_on_top: bool = True  # of outlines that overlap; or else the later

    def decode(self, source: ImageSource) -> StoredMask:
        """The upright (H, W) numbers in the file, and for a colour mask the rows of the table."""
        view = as_view(source)
        with naming(source), open_bytes(view.source) as file:
            image = identify(file, view)
            if image is None or (bands.has_deep_colour(image) and not self.colors):
                values = stored_bands(file, image, view.page)
                return _from_bands(values, 255 if values.dtype == np.uint8 else 65535)
            white = _white(image)
            image.load()
            is_jpeg, image = image.format in ("JPEG", "MPO"), turn_image(image, orientation_of(image))
            if is_jpeg:
                return StoredMask(np.asarray(image.convert("L")), inexact=_BLURRED)
            if self.colors and image.mode in ("P", "RGB", "RGBA"):
                return StoredMask(_look_up(image.convert("RGB"), self.colors), looked_up=True)
            if image.mode == "P":
                return StoredMask(np.asarray(image), palette=_palette(image))
            values, full = np.asarray(image), 65535 if image.mode.startswith("I") else 255
            if image.mode == "1":
                return StoredMask(values.astype(np.uint8), 1)
            if white in (None, full):
                return _from_bands(values, full)
            return _from_bands(np.rint(values * (white / full)).astype(values.dtype), white)

    def read_values(self, source: ImageSource, reading: Reading = "stored") -> np.ndarray:
        mask = self.decode(source)
        with naming(source):
            return self.settle(mask, reading)

    def settle(self, mask: StoredMask, reading: Reading) -> np.ndarray:
        if reading == "cut":
            return _cut(mask)
        if mask.inexact and not self.binary:
            raise ValueError(mask.inexact)
        return (mask.values > 127).astype(np.uint8) if mask.inexact else mask.values

    def ignores(self, values: np.ndarray) -> np.ndarray:
        is_class = (self.binary and self.ignore_index == 255) or self.ignore_index in (self.values or ())
        ignored = (values == self.ignore_index) & (not is_class)
        return ignored | (values == 0) if self.label_shift else ignored

    def unscored(self, num_classes: int) -> np.ndarray:
        """The classes that stand for an ignored value."""
        return self.ignores(np.array(self.values or np.arange(num_classes) + self.label_shift))

    def to_classes(self, values: np.ndarray) -> np.ndarray:
        """Class indices, with `IGNORE` where a pixel does not count."""
        if self.values:
            rows, listed = _find(values, np.array(self.values))
            classes = np.where(listed, rows, UNLISTED).astype(np.int32)
        else:
            classes = values.astype(np.int32) - self.label_shift
        if self.binary:
            classes[values > 0] = 1
        classes[self.ignores(values)] = IGNORE
        return classes


_BLURRED = "JPEG blurs a mask's values. Save masks as PNG"
_COLOURED = "it is a colour mask. Give --color-table FILE, with lines like 'sky 70 130 180'"


def _white(image: Image.Image) -> int | None:
    """The greatest value of a file that has less than Pillow's range, to which Pillow stretches it."""
    if bands.raw_mode(image).startswith(("L;2", "L;4")):
        return 2 ** int(bands.raw_mode(image)[2]) - 1
    arguments = image.tile[0].args if image.format == "PPM" else None  # type: ignore[attr-defined]
    return arguments[1] if isinstance(arguments, tuple) and len(arguments) == 2 else None


def _palette(image: Image.Image) -> np.ndarray:
    colors = np.full((256, 3), -1)
    listed = np.reshape(image.getpalette() or [], (-1, 3))
    colors[: len(listed)] = listed
    return colors


def _from_bands(values: np.ndarray, white: int) -> StoredMask:
    if values.dtype.kind == "f" and (values != np.rint(values)).any():
        raise ValueError("it holds fractions, not class indices")
    if values.ndim == 2 or values.shape[2] == 1:
        return StoredMask(_whole(values.reshape(values.shape[:2])), white)
    if values.shape[2] > 4:
        raise ValueError(f"it has {values.shape[2]} bands, and a mask has one")
    # Editors save grey masks as RGB, and add an alpha.
    grey, alpha = values[..., 0], values[..., -1] if values.shape[2] in (2, 4) else None
    tinted = values.shape[2] > 2 and not (values[..., :3] == values[..., :1]).all()
    if tinted and np.ptp(values[..., :3], axis=2).max() > white // 8:
        raise ValueError(_COLOURED)
    if alpha is not None and (alpha != white).any():
        lit = alpha if (grey[alpha > 0] < white // 2).all() else np.minimum(grey, alpha)
        return StoredMask(_whole(lit), white, inexact="it is partly transparent. Save it without alpha")
    return StoredMask(_whole(grey), white, inexact=_COLOURED if tinted else "")


def _whole(values: np.ndarray) -> np.ndarray:
    return values if values.dtype == np.uint8 else values.astype(np.int32)


def _cut(mask: StoredMask) -> np.ndarray:
    values = mask.values
    if values.max() <= 1 and not mask.inexact and not np.isin(mask.shown(np.arange(2)), (0, 255)).all():
        return values
    shown = values if mask.white == 255 and mask.palette is None else mask.shown(values)
    if mask.inexact:  # an edge is a few pixels wide, so an area of middle grey is a third class
        area = (shown[::3, ::3] > 48) & (shown[::3, ::3] < 208)
        area = area[1:, 1:] & area[:-1, 1:] & area[1:, :-1] & area[:-1, :-1]
        if 9 * area.sum() > 0.1 * (shown > 48).sum() + 18:
            raise ValueError(f"it has areas between black and white, and {mask.inexact}")
    return (shown > 127).astype(np.uint8)


def _find(values: np.ndarray, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each value's row in the table, and whether it has one."""
    order = table.argsort()
    rows = order[np.searchsorted(table, values, sorter=order).clip(max=len(table) - 1)]
    return rows, table[rows] == values


def _look_up(image: Image.Image, colors: list[tuple[int, int, int]]) -> np.ndarray:
    pack = np.array([65536, 256, 1], np.int32)
    pixels = np.asarray(image) @ pack
    rows, listed = _find(pixels, np.array(colors) @ pack)
    if not listed.all():
        color = tuple(int(pixels[~listed][0]).to_bytes(3))
        raise ValueError(f"its colour {color} is not in the colour table. Add it, or save without anti-aliasing")
    return rows
