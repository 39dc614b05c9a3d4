"""Pictures of a mask: over its image with a legend below, and alone."""

import numpy as np
from PIL import Image, ImageDraw

from shuffleformer.datasets.tables.class_lists import Color
from shuffleformer.store.spec import ModelSpec
from shuffleformer.tasks.pictures import distinct_colors, font
from shuffleformer.tasks.segmentation.objects import areas_of, background_of

OPACITY = 0.5
LEGEND_ROWS = 4  # at most


def class_colors(spec: ModelSpec) -> list[Color]:
    """Those of the masks that it learned from, if they had any. Or else the background is black."""
    count, rules, background = len(spec.classes), spec.masks, background_of(spec)
    ours = [(0, 0, 0) if index == background else color for index, color in enumerate(distinct_colors(count))]
    return ((rules.colors or [])[rules.label_shift :] + ours)[:count]


def tint(image: Image.Image, mask: np.ndarray, colors: list[Color], background: int | None) -> Image.Image:
    """The background stays as it is. Ignored pixels, which are -1, come out dark."""
    layers = [(*color, 0 if i == background else round(255 * OPACITY)) for i, color in enumerate([*colors, (0, 0, 0)])]
    layer, tinted = Image.fromarray(np.array(layers, np.uint8)[mask]), image.copy()
    tinted.paste(layer, mask=layer)
    return tinted


def with_palette(mask: np.ndarray, colors: list[Color]) -> Image.Image:
    """It shows the colours and stores the indices. PNG has no palette for more than 256 classes."""
    picture = Image.fromarray(mask)
    if mask.dtype == np.uint8:  # in full, or Pillow would store fewer bits a pixel, which some readers misread
        picture.putpalette(np.array(colors + distinct_colors(256)[len(colors) :], np.uint8).tobytes())
    return picture


def tinted_classes(mask: np.ndarray, classes: int, background: int | None) -> list[int]:
    return [index for index in areas_of(mask, classes) if index != background]


def draw_overlay(
    image: Image.Image, mask: np.ndarray, classes: list[str], colors: list[Color], background: int | None
) -> Image.Image:
    """The legend is a strip below the image. Its height does not depend on the mask, so a video's frames agree."""
    size = max(min(image.size) // 36, 11)
    line, margin = round(size * 1.5), size // 2
    texts = {i: _entry(i, name) for i, name in enumerate(classes) if i != background}
    cell = line + max(map(font(size).getlength, texts.values()), default=0) + size
    columns = max(int((image.width - margin) // cell), 1)
    rows = min(-(-len(texts) // columns), LEGEND_ROWS)
    overlay = Image.new("RGB", (image.width, image.height + margin + rows * line), (24, 24, 24))
    overlay.paste(tint(image, mask, colors, background))

    shown = tinted_classes(mask, len(classes), background)
    entries: list[tuple[str, Color | None]] = [(texts[i], colors[i]) for i in shown]
    if len(entries) > (room := rows * columns):
        entries[room - 1 :] = [(f"+{len(entries) - room + 1} more", None)]
    draw = ImageDraw.Draw(overlay)
    for place, (text, color) in enumerate(entries):
        left, top = margin + cell * (place % columns), image.height + margin + line * (place // columns)
        if color:
            draw.rectangle((left, top, left + size, top + size), color)
        draw.text((left + line, top + 0.86 * size), text, "white", font(size), anchor="ls")
    return overlay


def _entry(index: int, name: str) -> str:
    return name if name == str(index) else f"{index} {' '.join(name.split(',')[0].split())[:24]}"
