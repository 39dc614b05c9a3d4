"""Draws the small data sets that the manual's examples use. It needs only Pillow.

    python examples/draw_data.py [FOLDER]

parts/, parts-test/   washers, in a folder for each class. parts/ has three wrong labels and a copy, for audit to find
kits/                 a few parts in each image, and a table that lists them
cells/                cells, with masks
trays/                many parts in each image, with boxes in YOLO's format
photos/, new/         images without labels: washers, and one each of the other kinds
"""

import math
import random
import shutil
import sys
from pathlib import Path

from PIL import Image, ImageChops, ImageDraw, ImageFilter

CONDITIONS = ("good", "chipped", "scratched")
PARTS = ("washer", "nut", "pin")
CELLS = ("background", "red cell", "white cell")
SMOOTHING = 2  # shapes are drawn this many times too large, and then reduced


def mottled(size, colour, strength=10):
    coarse = size[0] // 64 + 2, size[1] // 64 + 2
    noise = Image.frombytes("L", coarse, random.randbytes(math.prod(coarse))).resize(size, Image.Resampling.BICUBIC)
    bands = [noise.point(lambda value, mean=mean: mean + strength * (value - 128) / 128) for mean in colour]
    return Image.merge("RGB", bands)


def around(middle, distance, angle):
    return middle[0] + distance * math.cos(angle), middle[1] + distance * math.sin(angle)


def lay_metal(image, shape):
    shade = random.randint(150, 225)
    image.paste((15, 18, 22), mask=shape.filter(ImageFilter.BoxBlur(4)))
    image.paste(mottled(image.size, (shade, shade - 4, shade - random.randint(0, 60)), 16), mask=shape)


def draw_washer(condition):
    image, shape = mottled((320, 320), [random.randint(35, 85) for _ in range(3)], 25), Image.new("L", (320, 320))
    radius, angle, pen = random.uniform(85, 130), random.uniform(0, math.tau), ImageDraw.Draw(shape)
    middle = [random.uniform(radius + 8, 312 - radius) for _ in range(2)]
    pen.circle(middle, radius, 255)
    pen.circle(middle, radius * random.uniform(0.3, 0.5), 0)
    if condition == "chipped":
        pen.regular_polygon((around(middle, radius, angle), random.uniform(12, 38)), 5, math.degrees(angle), 0)
    lay_metal(image, shape)
    if condition == "scratched":
        scratch = Image.new("L", image.size)
        ends = [around(middle, radius * random.uniform(0.7, 1), angle + turn) for turn in (0, random.uniform(0.6, 1.6))]
        ImageDraw.Draw(scratch).line(ends, random.randint(90, 220), 3)
        image.paste((50, 45, 40), mask=ImageChops.multiply(scratch, shape))
    return image.reduce(SMOOTHING)


def outline(part):
    """Its corners around its middle, and the radius of its hole."""
    turn = random.uniform(0, math.pi)
    if part == "pin":
        length, spread = random.uniform(70, 120), random.uniform(0.08, 0.12)
        return [around((0, 0), length, turn + end + side) for end in (0, math.pi) for side in (-spread, spread)], 0
    radius, sides = (random.uniform(40, 80), 48) if part == "washer" else (random.uniform(38, 60), 6)
    return [around((0, 0), radius, turn + math.tau * i / sides) for i in range(sides)], radius / 2


def draw_tray(size, attempts):
    """An image, and for each part its class and its box as YOLO writes it."""
    width, height = (SMOOTHING * side for side in size)
    tray, boxes = mottled((width, height), (43, 52, 62)), []
    for _ in range(attempts):
        label = random.randrange(len(PARTS))
        corners, hole = outline(PARTS[label])
        reach = [max(corner[axis] for corner in corners) for axis in (0, 1)]
        x, y = random.uniform(reach[0], width - reach[0]), random.uniform(reach[1], height - reach[1])
        if all(math.dist((x, y), (box[1] * width, box[2] * height)) > 160 for box in boxes):
            shape = Image.new("L", tray.size)
            ImageDraw.Draw(shape).polygon([(x + dx, y + dy) for dx, dy in corners], 255)
            if hole:
                ImageDraw.Draw(shape).circle((x, y), hole, 0)
            lay_metal(tray, shape)
            boxes.append((label, x / width, y / height, 2 * reach[0] / width, 2 * reach[1] / height))
    return tray.reduce(SMOOTHING), boxes


def draw_cells(size):
    image, mask, middles = mottled(size, (232, 218, 212)), Image.new("L", size), []
    for _ in range(math.prod(size) // 3000):
        label, middle = random.choice((1, 1, 1, 2)), [random.uniform(0, side) for side in size]
        if all(math.dist(middle, other) > 56 for other in middles):
            radius, pen = random.uniform(13, 19) if label == 1 else random.uniform(20, 25), ImageDraw.Draw(image)
            pen.circle(middle, radius, (205, 140, 140) if label == 1 else (190, 165, 205))
            inner = around(middle, random.uniform(0, radius / 3), random.uniform(0, math.tau))
            pen.circle(inner, radius / 2, (222, 178, 174) if label == 1 else (105, 70, 150))
            ImageDraw.Draw(mask).circle(middle, radius, label)
            middles.append(middle)
    return image.filter(ImageFilter.GaussianBlur(1.2)), mask


def place(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def write_parts(folder, count):
    for name in ("parts", "parts-test"):
        for index, condition in enumerate(CONDITIONS):
            for number in range(count):
                is_wrong = name == "parts" and number == 0
                image = draw_washer(CONDITIONS[index - 1] if is_wrong else condition)
                image.save(place(folder / name / condition / f"{index}{number:02}.jpg"), quality=90)
    shutil.copy(folder / "parts/good/001.jpg", folder / "parts/good/001 copy.jpg")
    for name, condition in zip("abc", CONDITIONS, strict=True):
        draw_washer(condition).save(place(folder / f"photos/{name}.jpg"), quality=90)


def write_kits(folder, count):
    rows = ["file,labels\n"]
    for number in range(3 * count):
        image, boxes = draw_tray((240, 240), random.randint(1, 4))
        image.save(place(folder / f"kits/{number}.jpg"), quality=90)
        rows.append(f"{number}.jpg,{'|'.join(sorted({PARTS[box[0]] for box in boxes}))}\n")
    (folder / "kits/labels.csv").write_text("".join(rows))
    for number in range(3):
        draw_tray((240, 240), 1 + 2 * number)[0].save(place(folder / f"new/kits/{number}.jpg"), quality=90)


def write_cells(folder, count):
    for number in range(count):
        image, mask = draw_cells((192, 192))
        image.save(place(folder / f"cells/images/{number}.jpg"), quality=90)
        mask.save(place(folder / f"cells/masks/{number}.png"))
    (folder / "cells/classes.txt").write_text("\n".join(CELLS))
    draw_cells((448, 288))[0].save(place(folder / "new/cells/slide.jpg"), quality=90)


def write_trays(folder, count):
    for number in range(count):
        image, boxes = draw_tray((512, 320), 14)
        image.save(place(folder / f"trays/images/{number}.jpg"), quality=90)
        lines = (" ".join(map(str, box)) + "\n" for box in boxes)
        place(folder / f"trays/labels/{number}.txt").write_text("".join(lines))
    (folder / "trays/classes.txt").write_text("\n".join(PARTS))
    draw_tray((512, 320), 20)[0].save(place(folder / "new/trays/tray.jpg"), quality=90)


def main(folder, count=50):
    for write in (write_parts, write_kits, write_cells, write_trays):
        random.seed(0)
        write(folder, count)


if __name__ == "__main__":
    main(Path(*sys.argv[1:2]))
