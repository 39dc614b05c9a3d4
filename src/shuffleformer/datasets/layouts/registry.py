"""The layouts, and which of them a folder has."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from shuffleformer.datasets.layouts.base import Layout
from shuffleformer.datasets.layouts.cityscapes import Cityscapes
from shuffleformer.datasets.layouts.class_folders import ClassFolders
from shuffleformer.datasets.layouts.coco import Coco
from shuffleformer.datasets.layouts.cvat import Cvat
from shuffleformer.datasets.layouts.label_studio import LabelStudio
from shuffleformer.datasets.layouts.label_table import LabelTable
from shuffleformer.datasets.layouts.labelme import LabelMe
from shuffleformer.datasets.layouts.mask_folders import MaskFolders
from shuffleformer.datasets.layouts.object_tables import BoxTable, RunLengthTable
from shuffleformer.datasets.layouts.parquet import Parquet
from shuffleformer.datasets.layouts.voc import PascalVoc
from shuffleformer.datasets.layouts.webdataset import WebDataset
from shuffleformer.datasets.layouts.yolo import Yolo
from shuffleformer.datasets.options import Options
from shuffleformer.datasets.scanning.folder import Folder, data_folder
from shuffleformer.datasets.scanning.leftovers import check_has_images
from shuffleformer.datasets.scanning.names import split_within
from shuffleformer.datasets.scanning.other_labels import find_other_labels
from shuffleformer.errors import UserError, check_choice

LAYOUTS: list[type[Layout]] = [
    *(PascalVoc, Cityscapes, MaskFolders, Coco, Yolo, LabelMe, Cvat, LabelStudio, RunLengthTable, BoxTable),
    *(Parquet, WebDataset, LabelTable, ClassFolders),
]
HIDING_IMAGES = (PascalVoc, Cityscapes, MaskFolders, Parquet, WebDataset)  # among masks, or in shards


def detect(root: Folder, options: Options, layouts: Sequence[type[Layout]]) -> dict[str, Layout | str]:
    """By each layout's name: its match, or the reason that there is none."""
    answers: dict[str, Layout | str] = {}
    for layout in layouts:
        for place in [root] if layout is ClassFolders else _places(root):  # which tell a wrapper from a lone class
            answers[layout.name] = layout.detect(place, options)
            if isinstance(answers[layout.name], Layout):
                break
    return answers


def find_layout(root: Folder, options: Options) -> Layout:
    answers = detect(root, options, candidates := _candidates(options))
    matches = [answer for answer in answers.values() if isinstance(answer, Layout)]
    evident = [match for match in matches if match.is_evident]
    rivals = [match for match in evident if not any(map(match.yields_to, set(evident) - {match}))]
    if len(rivals) > 1 and not options.is_resumed:
        raise UserError(
            f"{root} can be read as {' and as '.join(match.title for match in rivals)}.\n"
            f"Choose with {' or '.join(f'--layout {match.name}' for match in rivals)}."
        )
    folders = answers.get(ClassFolders.name)
    for match in sorted(matches, key=lambda match: match not in rivals or match is folders):
        with folders.as_way_out() if isinstance(folders, ClassFolders) else nullcontext():
            if not (reason := match.open()):
                return match
        answers[match.name] = reason
    nearest = MaskFolders if MaskFolders in candidates else candidates[-1]
    check_has_images(root)
    other = find_other_labels(list(root.tree(set())), sidecars=True, cleared=set(map(str, root.tables)))
    raise UserError(other or f"{options.labels or root} {answers[nearest.name]}.\n{nearest.expected}")


def has_labels(path: str | Path, options: Options, *, usable: bool = False) -> bool:
    """Or only images, in one folder. Unless they must be `usable`, labels count that were merely asked for."""
    answers = detect(Folder(data_folder(path)), options, _candidates(options))
    if isinstance(folders := answers.pop(ClassFolders.name, None), Layout) and folders.folder.with_images(1):
        return True
    return not (folders or usable) or any(isinstance(one, Layout) and not one.open() for one in answers.values())


def _places(folder: Folder) -> list[Folder]:
    """An archive often unpacks into a folder of its own."""
    places = [folder]
    while (inner := places[-1].wrapped) and not split_within(inner.name):
        documents = places[-1].other_names
        places = [*places, inner] if len(places[-1].folders) > 1 or any(documents) else [*places[:-1], inner]
    return places


def _candidates(options: Options) -> list[type[Layout]]:
    check_choice("--layout", options.layout, ["auto", *(layout.name for layout in LAYOUTS)])
    if options.labels and not options.labels.exists():
        raise UserError(f"--labels {options.labels} does not exist. Check the path.")
    named = [layout for layout in LAYOUTS if options.layout in ("auto", layout.name)]
    if options.targets and not (named := [layout for layout in named if options.targets in layout.gives]):
        raise UserError(f"--layout {options.layout} has no labels for {options.flag_for(options.targets)}.")
    if not (named := [layout for layout in named if options.about_labels() <= set(layout.takes)]):
        raise UserError("--labels, --file-column and --label-column do not go with this --layout or --task.")
    return named
