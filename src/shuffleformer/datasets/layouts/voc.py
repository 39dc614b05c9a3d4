"""Pascal VOC's masks and boxes, and what CVAT, LabelMe, LabelImg and Roboflow write in its form."""

import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

from shuffleformer.datasets.boxes import Boxes
from shuffleformer.datasets.dataset import Split
from shuffleformer.datasets.images import ImageFiles
from shuffleformer.datasets.layouts.base import Layout, NamedSplits
from shuffleformer.datasets.layouts.outlines import Annotated, Outline, OutlineLayout, around_rotated
from shuffleformer.datasets.ledger import Ledger
from shuffleformer.datasets.masks.shapes import class_name
from shuffleformer.datasets.masks.targets import MaskImages, Masks
from shuffleformer.datasets.options import Options
from shuffleformer.datasets.scanning.folder import Folder
from shuffleformer.datasets.scanning.names import UNSPLIT, by_split, split_kind, split_named
from shuffleformer.datasets.scanning.pairing import by_stem, stem_of
from shuffleformer.datasets.scanning.split_folders import folders_by_split
from shuffleformer.datasets.tables.cells import holds, malformed, read_lines, read_xml
from shuffleformer.datasets.tables.class_lists import ClassList
from shuffleformer.errors import UserError, some_of

NAMES = [
    *("background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
    *("diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor"),
]
_OF_A_CLASS = ("_train", "_val", "_trainval", "_test")
_MASK_FOLDERS = ("SegmentationClass", "SegmentationClassPNG", "SegmentationClassAug")


class PascalVoc(Layout):
    name, title, gives, has_spare_images = "voc", "Pascal VOC", (Masks, Boxes), True
    takes = ("folder",)
    expected = "Expected DATA/JPEGImages/NAME.jpg with DATA/Annotations/NAME.xml or DATA/SegmentationClass/NAME.png."

    def __init__(self, folder: Folder, options: Options, images: Folder, masks: Folder) -> None:
        super().__init__(folder, options, _image_sets(folder, "Segmentation", "Main") or {UNSPLIT: []})
        self._images, self._masks = images, masks

    @classmethod
    def detect(cls, folder: Folder, options: Options) -> Layout | str:
        """Of data with both, the masks are learned unless boxes are asked for."""
        images = None if options.labels else folder.child("JPEGImages")
        masks = next((one for one in map(folder.child, _MASK_FOLDERS) if one and one.sample), None)
        wants_boxes = options.targets is Boxes if options.targets else not (images and masks)
        if wants_boxes and isinstance(boxes := VocBoxes.detect(folder, options), Layout):
            return boxes
        if images and masks:
            return cls(folder, options, images, masks)
        return "has no folders JPEGImages and SegmentationClass, and no XML files of boxes"

    def mask_folders(self) -> list[Path]:
        return [inner.path for inner in self.folder.folders if inner is not self._images]

    def read(self, part: str) -> NamedSplits:
        images, masks = by_stem(self._images.path), by_stem(self._masks.path)
        stems = _listed(self.parts, part, images, self.ledger) if part else list(masks)
        if alone := [masks[stem] for stem in stems if stem in masks and stem not in images]:
            raise UserError(f"There is no image in {self._images} for {some_of(alone, 3)}.")
        self.ledger.leave("row", "listed photos that have no mask", (stem for stem in stems if stem not in masks))
        if stems := [stem for stem in stems if stem in masks]:
            mask_files = ImageFiles(self._masks.path, (masks[stem] for stem in stems))
            yield part, Split(ImageFiles(self._images.path, (images[stem] for stem in stems)), MaskImages(mask_files))

    def class_lists(self, first_value: int = 0) -> list[ClassList]:
        """Users put their own data into a folder named VOC2012, so only the lists of its classes tell the real one."""
        main = self.root / "ImageSets" / "Main"
        is_pascal = all((main / f"{name}_train.txt").is_file() for name in NAMES[1:])
        return super().class_lists(first_value) + [ClassList(main, NAMES)] * is_pascal


class VocBoxes(OutlineLayout):
    """An XML file for each image, beside it or in a folder of their own."""

    name, title, expected, sidecar = PascalVoc.name, PascalVoc.title, PascalVoc.expected, ".xml"

    @classmethod
    def detect(cls, folder: Folder, options: Options) -> Layout | str:
        top = Folder(options.labels) if options.labels else folder
        files = (path for path in top.first_files(".xml") if holds(path, rb"<annotation[\s>]"))
        if not (any(files) if folder.child("JPEGImages") else folder.has_sidecars(files)):
            return "has no XML files of boxes"
        if not options.labels and folder.only_wraps(".xml") and not any(folder.files(".xml")):
            return "has its data in a subfolder"
        lists = _image_sets(folder, "Main", "Segmentation")
        found = cls(folder, options, lists or ({UNSPLIT: [top]} if options.labels else folders_by_split(folder)))
        found.has_spare_images = bool(lists)
        return found

    def annotated(self, part: str) -> Iterator[Annotated]:
        if self.has_spare_images:
            top = (
                Folder(self.options.labels) if self.options.labels else self.folder.child("Annotations") or self.folder
            )
            files = {stem_of(str(path), top.path): path for path in top.all_files(".xml")}
            stems = _listed(self.parts, part, files, self.ledger)
            absent = (stem for stem in stems if stem not in files)
            self.ledger.leave("row", "listed photos that have no XML file", absent, were_examples=part != "test")
            paths = [files[stem] for stem in stems if stem in files]
        else:
            paths = [path for place in self.parts[part] for path in place.all_files(".xml")]
        for path in paths:
            if (content := read_xml(path)).tag != "annotation":
                continue
            self.ledger.use(path)
            # Files that are renamed together leave the name inside behind.
            own = os.path.relpath(path.with_suffix(""), self.options.labels or self.root)
            split = split_named(*Path(own).parts[:-1])
            name = own if self.index.matches(own, path.parent, split) else content.findtext("filename") or own
            if image := self.find(name, path, split):
                with malformed(path):
                    width, height = (int(float(content.findtext(f"size/{key}") or 0)) for key in ("width", "height"))
                    outlines = list(map(_outline, content.iterfind("object")))
                yield Annotated(image, str(path), (width, height) if width and height else None, outlines)


def _outline(element: Element) -> Outline:
    """VOC numbers the pixels from 1, and a box has its last one too. CVAT writes positions, with a decimal point."""
    fields = {inner.tag: (inner.text or "").strip() for inner in (*element, *element.iterfind("bndbox/*"))}
    texts = [fields[key] for key in ("xmin", "ymin", "xmax", "ymax")]
    first = 0 if "." in "".join(texts) else 1
    box = [float(text) - shift for text, shift in zip(texts, (first, first, 0, 0), strict=True)]
    box = list(around_rotated(box, float(element.findtext("attributes/attribute[name='rotation']/value") or 0)))
    return Outline(class_name(fields["name"]), box, difficult=fields.get("difficult", "").lower() in ("1", "true"))


def _image_sets(folder: Folder, *kinds: str) -> dict[str, list[Path]]:
    """The lists of the splits. ImageSets/Main also has some for each class, such as cat_train.txt."""
    sets = folder.child("ImageSets")
    lists = sets and (sets.child(*kinds) or sets)
    paths = [path for path in (lists.files(".txt") if lists else ()) if not path.stem.endswith(_OF_A_CLASS)]
    parts = by_split((split_kind(path.stem) or path.stem, path) for path in paths)
    if "val" in parts:
        parts.pop("trainval", None)  # it only repeats the two
    return parts if parts.keys() & {"train", "val"} else {}


def _listed(parts: dict[str, list[Path]], split: str, known: dict, ledger: Ledger) -> list[str]:
    """Each line has a name, or the paths of an image and its labels."""
    ledger.use(*(paths := parts.get(split, [])))
    lines = (unicodedata.normalize("NFC", line) for path in paths for line in read_lines(path))
    stems = list(dict.fromkeys(line if line in known else Path(line.split()[0]).stem for line in lines))
    if split != "train":
        return stems
    ledger.use(*(path.with_stem("trainval") for path in parts.get("val", [])))  # it only repeats the two
    held = {stem for other in ("val", "test") for stem in _listed(parts, other, known, ledger)}
    return [stem for stem in stems if stem not in held] or stems  # trainval.txt has the validation images too
