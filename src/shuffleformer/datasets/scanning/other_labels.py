"""Labels in forms that no layout reads. Beside them, folders cannot be trusted to be the classes."""

import re
from collections.abc import Collection
from pathlib import Path

from shuffleformer.datasets.scanning.folder import STRAYS, Folder, are_many, is_ours
from shuffleformer.datasets.scanning.names import IMAGE_SUFFIX
from shuffleformer.datasets.scanning.split_lists import is_named_like_a_list
from shuffleformer.datasets.tables.cells import WORKBOOKS, ends_of, holds

_TABLES = (".csv", ".tsv", ".txt", ".jsonl")
_SUFFIXES = (
    *(*_TABLES, ".json", ".ndjson", ".geojson", ".xml", ".yaml", ".yml", ".toml", ".lst", ".list", ".dat", ".data"),
    *(".arff", ".mat", ".npy", ".pkl", ".pickle", ".db", ".sqlite"),
)
_AS_COCO = "Export them as COCO, or as a CSV table."
_TOOLS = {
    '"classTitle"|"projectType"': f"Supervisely's labels. {_AS_COCO}",
    '"shape_attributes"': f"the labels of VGG Image Annotator. {_AS_COCO}",
    '"imagePath"': "LabelMe's flags, which are not read. List them in a CSV table of file_name and label.",
    '"data_row"': f"Labelbox's labels. {_AS_COCO}",
}


def find_other_labels(folders: list[Folder], *, sidecars: bool, cleared: Collection[str]) -> str | None:
    """A sentence on a file that names many of the images, or on `sidecars`: files that are each named after one.

    The `cleared` files are known to hold no labels.
    """
    others = [folder.path / name for folder in folders for name in folder.other_names]
    others = [path for path in others if path.suffix.lower() in _SUFFIXES + WORKBOOKS and str(path) not in cleared]
    if not others:
        return None
    images = [name.lower() for folder in folders for name in folder.names if IMAGE_SUFFIX.search(name)]
    names = {*images, *(name.rpartition(".")[0] for name in images)}
    named_after = [path for path in others if path.stem.lower() in names]
    if sidecars and are_many(len(named_after), len(images)):
        return _describe(named_after[0])
    # Any text has numbers, so those name an image only with its extension.
    names = {name for name in names if not name.isdecimal()}
    others = [path for path in others if path.stem.lower() not in names and not path.stem.isdecimal()]
    for path in sorted(others, key=lambda path: path.suffix.lower() in _TABLES):
        if is_named_like_a_list(path) or is_ours(path):
            continue
        cells = re.split(r"""[\n\r\t"'<>,;:=|/\\]+ *""", ends_of(path).decode(errors="replace").lower())
        mentioned = names.intersection((*cells, *(word for cell in cells for word in cell.split()[:1])))
        if len(mentioned) > STRAYS or path.suffix.lower() in WORKBOOKS:
            return _describe(path)
    return None


def _describe(path: Path) -> str:
    if path.suffix.lower() in WORKBOOKS:
        return f"{path} is a workbook. If it holds the labels, save the sheet as 'CSV UTF-8'."
    if path.suffix.lower() in (".csv", ".tsv"):
        return f"{path} names the photos, but was not read as their labels. Give --labels and --label-column."
    known = next((what for mark, what in _TOOLS.items() if holds(path, mark.encode())), None)
    return f"{path} holds {known or f'what may be labels, in a form that is not read. {_AS_COCO}'}"
