"""Label Studio's JSON with rectangles, polygons or ellipses. Its choices are read as a table."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from shuffleformer.datasets.alignment import Size
from shuffleformer.datasets.layouts.outlines import (
    Annotated,
    DocumentLayout,
    Outline,
    bounds,
    corners,
    ellipse,
    rotated,
    sized,
)
from shuffleformer.datasets.masks.shapes import class_name
from shuffleformer.datasets.scanning.names import IMAGE_SUFFIX
from shuffleformer.datasets.tables.cells import malformed, read_json


class LabelStudio(DocumentLayout):
    name, title = "label-studio", "Label Studio's JSON"
    expected = "Expected the photos, with the project's export as JSON."
    suffix, marks = ".json", (rb"\A\W*\[", rb'"original_width"|"(rectangle|polygon|ellipse|brush)labels"')

    def of_file(self, path: Path, split: str) -> Iterator[Annotated]:
        for number, task in enumerate(read_json(path), 1):
            with malformed(f"task {number} of {path}"):
                yield from self._of_task(task, path, split)

    def _of_task(self, task: Any, path: Path, split: str) -> Iterator[Annotated]:
        data = task.get("data", task)
        name = next((text for text in map(str, data.values()) if IMAGE_SUFFIX.search(text)), None) or data["image"]
        if (regions := self._regions(task, place := f"'{name}' in {path}")) is None:
            return
        if image := self.find(name, path, split):
            size = self.size_of(image) or (1, 1)
            # Shares hold at any size, but not on an image that was shown on its side.
            shown = next(((one.get("original_width"), one.get("original_height")) for one in regions), None)
            size = size[::-1] if shown == size[::-1] else size
            yield Annotated(image, place, size, [_outline(region, size) for region in regions])

    def _regions(self, task: Any, place: str) -> list[dict[str, Any]] | None:
        """Nothing for an image that nobody has labelled."""
        if "data" not in task:  # the form JSON-MIN
            return [one for value in task.values() if isinstance(value, list) for one in value if isinstance(one, dict)]
        if not (done := [one for one in task.get("annotations", ()) if not one.get("was_cancelled")]):
            return None
        self.ledger.leave(
            "row", "annotations other than an image's ground truth or latest one", [place] * (len(done) - 1)
        )
        regions: dict[object, dict[str, Any]] = {}
        for number, result in enumerate(next((one for one in done if one.get("ground_truth")), done[-1])["result"]):
            if result.get("value", {}).keys() & {"x", "points", "rle"}:  # a region's label may be a result of its own
                regions.setdefault(result.get("id", number), {}).update(result | result["value"])
        return list(regions.values())


def _outline(region: dict[str, Any], size: Size) -> Outline:
    def pixels(*shares: float) -> list[float]:
        return [share * size[i % 2] / 100 for i, share in enumerate(shares)]

    name = class_name(next((names[0] for key, names in region.items() if key.endswith("labels") and names), "object"))
    degrees = region.get("rotation") or 0
    if "rle" in region:
        raise ValueError("brush strokes are read only from the export of masks as PNG")
    if "points" in region:
        return Outline(name, shape=[pixels(*(share for point in region["points"] for share in point))])
    if "radiusX" in region:
        x, y, across, down = pixels(*(region[key] for key in ("x", "y", "radiusX", "radiusY")))
        return Outline(name, shape=[ellipse(x, y, across, down, degrees)])
    if "height" in region:  # it is turned about its first corner
        box = sized(*pixels(*(region[key] for key in ("x", "y", "width", "height"))))
        return Outline(name, bounds(rotated(corners(box), degrees, *box[:2])))
    return Outline(name)
