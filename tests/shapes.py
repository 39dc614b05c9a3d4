"""Drawn objects, with their boxes."""

import json

import numpy as np
from PIL import Image, ImageDraw

from shuffleformer.datasets.boxes import OBJECT

KINDS = {"disc": (220, 60, 50), "plate": (50, 90, 220)}


def objects(*rows):
    """From rows of a box, a label, and perhaps the marks of a crowd and of a difficult object."""
    return np.array([(*row, False, False)[:4] for row in rows], OBJECT)


def draw_shapes(seed, size=(96, 64), count=3, sides=(14, 26)):
    """An image with up to `count` objects that lie apart, and their boxes and labels."""
    random = np.random.default_rng(seed)
    image = Image.fromarray(random.integers(90, 140, (size[1], size[0], 3), np.uint8))
    rows = []
    for _ in range(count):
        extent = random.integers(*sides, 2)
        corner = random.integers(0, size - extent)
        box, label = np.concatenate([corner, corner + extent]), int(random.integers(2))
        if all((box[:2] > other[2:] + 3).any() or (other[:2] > box[2:] + 3).any() for other, _ in rows):
            draw = ImageDraw.Draw(image)
            (draw.rectangle if label else draw.ellipse)((*box[:2], *box[2:] - 1), list(KINDS.values())[label])
            rows.append((box, label))
    return image, objects(*rows)


def write_shapes(folder, counts=(("train", 24), ("val", 12)), **options):
    """In COCO's layout. Every twelfth image has no object."""
    for split, count in counts:
        (folder / split).mkdir(parents=True)
        coco = {
            "categories": [{"id": i, "name": name} for i, name in enumerate(KINDS)],
            "images": [],
            "annotations": [],
        }
        for number in range(count):
            image, truth = draw_shapes([len(split), number], **options | ({"count": 0} if number % 12 == 11 else {}))
            image.save(folder / split / f"{number}.png")
            coco["images"].append(
                {"id": number, "file_name": f"{number}.png", "width": image.width, "height": image.height}
            )
            for box, label in zip(truth["box"], truth["label"].tolist(), strict=True):
                row = {"id": len(coco["annotations"]) + 1, "image_id": number, "category_id": label, "iscrowd": 0}
                size = box[2:] - box[:2]
                coco["annotations"].append(
                    row | {"bbox": [*box[:2].tolist(), *size.tolist()], "area": float(size.prod())}
                )
        (folder / split / "_annotations.coco.json").write_text(json.dumps(coco))
    return folder
