"""What a data set's files hold beyond one RGB image each: pages, bands and bits."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from shuffleformer.console import say
from shuffleformer.datasets.dataset import Split
from shuffleformer.datasets.images import Images, Pages
from shuffleformer.datasets.masks.targets import MaskImages
from shuffleformer.errors import UserError
from shuffleformer.images.bands import FULL_RANGE, PixelRules, tiff_stack
from shuffleformer.images.decoding import Header, UnreadableImage, naming, read_bands, read_header
from shuffleformer.images.sources import open_bytes

SAMPLE = 100
FULL_RANGE_FROM = 2**14  # deep values that reach this are taken to use all 16 bits


def _pages(source: Any) -> list[int]:
    if str(source).lower().endswith((".tif", ".tiff")):
        with suppress(UnreadableImage), naming(source), open_bytes(source) as file:
            if len(pages := tiff_stack(file)) > 1:
                return pages
    return [-1]


def paged(images: Images) -> Images:
    """With each page of a stack as an image."""
    stacks = {i: pages for i, source in enumerate(images) if (pages := _pages(source)) != [-1]}
    if stacks:
        say(f"Pages   {len(stacks)} stacks in {images.root} give {sum(map(len, stacks.values()))} examples, one a page")
    return Pages(images, stacks) if stacks else images


def by_page(split: Split) -> Split:
    if not isinstance(images := paged(split.images), Pages):
        return split
    if not isinstance(masks := split.targets, MaskImages):
        return Split(images, masks.take(images.files))
    stacks = {i: _pages(masks.images[i]) for i in images.stacks}
    for i, pages in images.stacks.items():
        if len(pages) != len(stacks[i]):
            raise UserError(
                f"{split.images[i]} has {len(pages)} pages, but its mask {masks.name(i)} has {len(stacks[i])}.\n"
                "Each page needs a mask."
            )
    return Split(images, replace(masks, images=Pages(masks.images, stacks)))


def _sample(images: Images) -> Iterator[tuple[Any, Header]]:
    for index in np.unique(np.linspace(0, len(images) - 1, SAMPLE).astype(int)):
        with suppress(UnreadableImage):
            yield images[index], read_header(images[index])


def choose_pixel_rules(images: Images, bands: tuple[int, ...] | None) -> PixelRules:
    """One choice of bands and one range of values for all of the data, from a sample of it."""
    sample = list(_sample(images))
    if bands and (few := [(source, header) for source, header in sample if header.bands < max(bands)]):
        raise UserError(
            f"--bands asks for band {max(bands)}, but {few[0][0]} has {few[0][1].bands}. Bands count from 1."
        )
    rules = PixelRules(bands=bands or _unasked_bands([pair for pair in sample if pair[1].mode != "CMYK"]))
    return PixelRules(bands=rules.bands, levels=_levels([source for source, header in sample if header.deep], rules))


def _unasked_bands(sample: list[tuple[Any, Header]]) -> tuple[int, int, int] | None:
    many = [(source, header) for source, header in sample if header.bands > 3 or (header.bands, header.mode) == (2, "")]
    if not many:
        return None
    source, header = max(many, key=lambda pair: pair[1].bands)
    if header.bands != 4 and header.mode not in ("RGB", "RGBA"):
        raise UserError(
            f"{source} has {header.bands} bands, and a model takes three.\n"
            "Choose red, green and blue, counting from 1, as in --bands 4,3,2."
        )
    if header.format != "TIFF" or (header.mode == "RGBA" and header.bands == 4 and _has_real_alpha(many)):
        if header.format == "TIFF" or not _has_real_alpha(many):
            say(f"Bands   the fourth is taken as transparency, as in {source}. If it is data, give --bands 1,2,3")
        return None
    say(f"Bands   1, 2 and 3 of {header.bands}, as in {source}; the rest is left out. --bands picks others")
    return 1, 2, 3


def _has_real_alpha(sample: list[tuple[Any, Header]]) -> bool:
    """Transparency is mostly all or nothing, and infrared is not."""
    shares = [1.0]
    for source, _ in sample[:: -(-len(sample) // 4)]:
        with suppress(UnreadableImage):
            fourth = read_bands(source)[..., -1]
            shares.append(np.isin(fourth, (0, 255, 65535) if fourth.dtype.kind != "f" else (0, 1)).mean())
    return min(shares) > 0.5


def _levels(sources: list[Any], rules: PixelRules) -> tuple[float, float] | None:
    low, high, whole = math.inf, -math.inf, True
    for source in sources:
        with suppress(UnreadableImage), naming(source):
            values = rules.choose(read_bands(source))
            values = values[..., : 1 if values.shape[2] < 3 else 3]
            whole &= values.dtype.kind != "f"
            if values.dtype.kind != "u":  # the type's least value marks pixels without data
                lowest = np.iinfo(values.dtype).min + 1 if values.dtype.kind == "i" else -1e30
                values = values[np.isfinite(values) & (values > lowest) & (values != -9999)]
            low, high = min(low, float(values.min())), max(high, float(values.max()))
        if whole and low >= 0 and FULL_RANGE_FROM <= high < 2**16:
            return FULL_RANGE
    if not low < high or (not whole and 0 <= low <= high <= 1):
        return None
    if whole and low >= 0:
        low, high = 0, max(2 ** int(high).bit_length() - 1, 255)
    say(f"Levels  {low:g} is black and {high:g} is white, in files of more than 8 bits")
    return low, high
