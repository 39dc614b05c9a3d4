"""Whether labels were drawn on an image as it is stored, or as EXIF turns it."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from shuffleformer.console import say
from shuffleformer.images.decoding import Header, UnreadableImage, read_header

Size = tuple[int, int]  # width and height


def header_of(image: Any) -> Header | None:
    try:
        return read_header(image)
    except UnreadableImage:  # it is named when it is decoded
        return None


def turns_for(headers: Iterable[Header | None], sizes: Sequence[Size | None], images: Sequence[Any]) -> np.ndarray:
    """The orientation by which labels that were drawn at each size must be turned, or 0 if they cannot fit."""
    turns, as_stored, as_upright, in_doubt = np.ones(len(sizes), np.int8), False, False, {}
    for i, (header, size) in enumerate(zip(headers, sizes, strict=True)):
        if not header:
            continue
        sideways = header.orientation > 4 and size and size[0] != size[1]
        if sideways and size == header.size[::-1]:
            turns[i], as_stored = header.orientation, True
        elif size and size != header.size:
            turns[i] = 0
        elif sideways:
            as_upright = True
        elif header.orientation != 1:
            in_doubt[i] = header.orientation
    if as_stored and not as_upright:  # the same tool made them all
        turns[list(in_doubt)] = list(in_doubt.values())
    elif in_doubt and (as_stored or not as_upright):
        say(
            f"Warning: {len(in_doubt)} photos have an EXIF rotation that their labels may lack, such as "
            f"{images[min(in_doubt)]}. The labels are assumed to fit the upright photos: "
            "check the examples in the report."
        )
    return turns


def turn_boxes(boxes: np.ndarray, orientation: int, upright: Sequence[float]) -> np.ndarray:
    """As `turn_array` moves their pixels."""
    boxes = boxes[:, [1, 0, 3, 2]] if orientation > 4 else boxes.copy()
    for axis, mirrored in enumerate([(2, 3, 6, 7), (3, 4, 7, 8)]):
        if orientation in mirrored:
            boxes[:, [axis, axis + 2]] = upright[axis] - boxes[:, [axis + 2, axis]]
    return boxes
