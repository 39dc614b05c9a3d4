"""Which way up an image is stored: EXIF's orientation, from 1 to 8."""

import os
from typing import IO

import numpy as np
from PIL import Image

from shuffleformer.images.bands import ORIENTATION

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def orientation_of(image: Image.Image) -> int:
    """The one tag: Pillow's exif_transpose writes all the others again, and fails on a mistyped one."""
    try:
        value = Image.Image.getexif(image).get(ORIENTATION, 1)  # PNG's own method would decode the image
        return int(value) if int(value) in _TURNS else 1
    except Exception:  # damaged metadata leaves the pixels usable
        return 1


def has_late_metadata(png: IO[bytes]) -> bool:
    """Whether EXIF or XMP follows the pixels, where Pillow finds it only by decoding them."""
    png.seek(8)
    past_pixels = False
    while len(head := png.read(8)) == 8 and head[4:] != b"IEND":
        end = png.tell() + int.from_bytes(head[:4]) + 4
        past_pixels |= head[4:] == b"IDAT"
        keyword = png.read(24) if head[4:] in (b"iTXt", b"tEXt", b"zTXt") else b""
        if past_pixels and (head[4:] == b"eXIf" or b"exif" in keyword or b"xmp" in keyword):
            return True
        png.seek(end, os.SEEK_SET)
    return False


def turned_size(size: tuple[int, int], orientation: int) -> tuple[int, int]:
    return (size[1], size[0]) if orientation > 4 else size


def turn_image(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(_TURNS[orientation]) if orientation in _TURNS else image


def turn_array(values: np.ndarray, orientation: int) -> np.ndarray:
    values = values.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else values
    return values[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
