"""Which columns of a table name the images, their split and their labels."""

import re
from collections.abc import Collection

from shuffleformer.datasets.options import Options
from shuffleformer.datasets.scanning.lookup import ImageIndex
from shuffleformer.datasets.scanning.names import (
    IMAGE_SUFFIX,
    SPLITS,
    beside_split,
    says_split,
    split_kind,
    split_named,
    split_within,
)
from shuffleformer.datasets.tables.cells import FILE_HEADINGS, Table, plain_heading
from shuffleformer.errors import UserError, did_you_mean, some_of

SAMPLE_ROWS = 200
PLURAL_HEADINGS = ("labels", "tags", "classes", "categories", "findinglabels", "attributeids", "genres", "choices")
LABEL_HEADINGS = (
    *("cls", "label", "finelabel", "labelname", "class", "classname", "category", "categoryname", "choice", "tag"),
    *(*PLURAL_HEADINGS, "target", "labelid", "classid", "categoryid", "diagnosis", "dx", "species", "breed"),
    "groundtruth",
)
SUBMISSION = re.compile("sample.?submission", re.IGNORECASE)  # Kaggle's template, whose labels are made up
YES, NO = {"1", "1.0", "1,0", "true", "yes", "x"}, {"0", "0.0", "0,0", "false", "no", "-1", ""}
SPLIT_HEADINGS = ("split", "partition", "subset", "set", "dataset", "usage", "phase")
_BOOKKEEPING = re.compile(r"|unnamed\d*|index|notes?|remarks?|comments?|width|height|k?fold|annotator|.*ids?")
# The larger units come first.
_GROUPS = (
    *("patient", "subject", "participant", "donor", "animal", "mouse", "case", "study", "exam", "specimen", "slide"),
    *("wsi", "lesion", "series", "scan", "serial", "part", "workpiece", "wafer", "video", "clip", "sequence", "group"),
)
_GROUP = re.compile(rf"({'|'.join(_GROUPS)})(?:name|((?:instance|serial)?(?:u?u?id|no|nr|num|number|code|serial)))?")
_SHAPES = re.compile(
    r"[xy](min|max|1|2|center)|bbox.*|boxes|objects|encodedpixels|rle.*|segmentation|regionshapeattributes"
)


def named_column(table: Table, name: str, flag: str) -> int:
    for headings, wanted in ((table.headings, name), (list(map(plain_heading, table.headings)), plain_heading(name))):
        if wanted in headings:
            return headings.index(wanted)
    if name.isdecimal() and 0 < int(name) <= len(table.headings):
        return int(name) - 1
    hint = did_you_mean(name, table.headings)
    raise UserError(f"{flag} is '{name}', but {table.path} has the columns {some_of(table.headings, 12)}.{hint}")


def file_column(table: Table, index: ImageIndex) -> int | None:
    """The one that names most images. Beside file names, an id or a row's number names some only by chance."""
    step, plain = max(len(table.lines) // SAMPLE_ROWS, 1), list(map(plain_heading, table.headings))
    order = sorted(range(len(plain)), key=lambda i: (*FILE_HEADINGS, plain[i]).index(plain[i]))
    samples = {i: list(map(str, table.columns[i][::step])) for i in order}
    with_suffix = [i for i in order if any(map(IMAGE_SUFFIX.search, samples[i]))]
    for columns in [with_suffix] if with_suffix else [[i for i in order if plain[i] in FILE_HEADINGS], order]:
        hits = {i: len({hit for cell in samples[i] for hit in index.matches(cell, table.path.parent)}) for i in columns}
        if best := [i for i, count in hits.items() if 2 * count > max(hits.values())]:
            return best[0]
    return None


def is_evident_group(heading: str, *, as_id: bool = False) -> bool:
    return bool((match := _GROUP.fullmatch(plain_heading(heading))) and (match[2] or not as_id))


def group_rank(heading: str) -> int:
    return _GROUPS.index(match[1]) if (match := _GROUP.fullmatch(plain_heading(heading))) else -1


def group_columns(table: Table, taken: Collection[int], options: Options) -> list[int]:
    """The one that --group names, or those that are headed like groups. They are never the labels."""
    if options.group_heading:
        return [i for i, one in enumerate(table.headings) if one.casefold() == options.group.casefold()][:1]
    others = (i for i, heading in enumerate(table.headings) if i not in taken and heading != options.label_column)
    others = (i for i in others if options.group == "auto" and is_evident_group(table.headings[i]))
    # Among columns of 0 and 1 a clip is a class, and a model has learned what it has learned.
    return [i for i in others if not is_yes_no(table, i) and not options.classes.issuperset(map(str, table.columns[i]))]


def split_column(table: Table, taken: Collection[int], options: Options) -> tuple[int, dict[str, str]] | None:
    """Its position, and the split that each of its values means. The values tell it, whatever its heading."""
    if table.is_audit and "split" in table.headings:
        column = table.headings.index("split")
        return column, {value: split_kind(value) or value for value in table.columns[column]}
    for i, heading in enumerate(map(plain_heading, table.headings)):
        values = set(map(str, table.columns[i]))
        if i in taken or heading in LABEL_HEADINGS or table.headings[i] == options.label_column or len(values) > 16:
            continue
        names = {str(number): name for number, name in enumerate(table.classes.get(table.headings[i], []))}
        splits = {value: split_named(names.get(value, value)) for value in values}
        if heading.startswith("is") and (named := split_within(heading[2:])) and is_yes_no(table, i):  # is_valid
            yes, no = ("train", "test") if named == "train" else (named, "train")
            splits = {value: yes if value.lower() in YES else no for value in values}
        said = {value: split for value, split in splits.items() if value not in ("", "None")}
        unknown = sorted(value for value, split in said.items() if not split or len(beside_split(value)) > 2)
        is_headed = heading in SPLIT_HEADINGS and "train" in said.values()
        is_likely = is_headed or _is_headed_like_a_split(table, i) or len(SPLITS.keys() & said.values()) > 1
        if options.find_split and is_likely and unknown and len(said) > 1:
            raise UserError(
                f"The column '{table.headings[i]}' of {table.path} has {some_of(unknown)}. Which split is that?\n"
                "Write train, val or test there, or add --no-find-split."
            )
        if is_headed or (not unknown and len(set(splits.values())) > 1):
            return i, splits if options.find_split or is_headed else {}
    return None


def _is_headed_like_a_split(table: Table, column: int) -> bool:
    """As data_split is, or in_test beside the labels. Among columns of 0 and 1, a train or a split is a class."""
    heading, others = table.headings[column], map(plain_heading, table.headings)
    if plain_heading(heading) in SPLIT_HEADINGS[:2] or not is_yes_no(table, column):
        return says_split(heading)
    is_a_split = split_within(heading) and set(beside_split(heading)) <= {"in", "set", "for", "use", "used"}
    return bool(is_a_split or says_split(heading)) and not set(others).isdisjoint(LABEL_HEADINGS[:8])


def has_plain_labels(table: Table) -> bool:
    """By a heading, as columns of 0 and 1, or as all there is beside the images."""
    if not table.has_header:
        return bool(label_columns(table, [0]))
    filled = [i for i, column in enumerate(table.columns) if any(column)]
    is_headed = any(plain_heading(table.headings[i]) in LABEL_HEADINGS for i in filled)
    return is_headed or sum(is_yes_no(table, i) for i in filled) > 1


def is_yes_no(table: Table, column: int) -> bool:
    return {str(cell).lower() for cell in table.columns[column]} <= YES | NO


def given_columns(table: Table, given: str | None) -> list[int]:
    names = [] if not given else [given] if given in table.headings else [name.strip() for name in given.split(",")]
    columns = [named_column(table, name, "--label-column") for name in names]
    if len(columns) > 1 and (odd := [table.headings[i] for i in columns if not is_yes_no(table, i)]):
        raise UserError(f"Several label columns must each hold 0 or 1, and '{odd[0]}' in {table.path} does not.")
    return columns


def label_columns(table: Table, taken: Collection[int]) -> list[int]:
    """One column of names, several of 0 and 1, or none if the table has no labels. A doubt is raised."""
    plain = list(map(plain_heading, table.headings))
    others = [i for i in range(len(plain)) if i not in taken and any(table.columns[i])]
    if not table.has_header:  # as in Tiny ImageNet, where a box follows the label, or stands alone
        after = [i for i in others if i > min(taken, default=0)] or others
        return [] if len(after) == 4 or not after or _names_images(table, after[0]) else after[:1]
    flags = [i for i in others if is_yes_no(table, i) and not re.fullmatch(r"|Unnamed: \d+", table.headings[i])]
    known = [i for i in others if plain[i] in LABEL_HEADINGS or table.headings[i] in table.classes]
    known.sort(key=lambda i: (*LABEL_HEADINGS, plain[i]).index(plain[i]))
    rest = [i for i in others if i not in flags and not _BOOKKEEPING.fullmatch(plain[i]) and _may_be_classes(table, i)]
    # Among columns of 0 and 1, one called tag or target is a class like the others.
    if len(flags) > 1 and not rest and all(i in flags and plain[i] not in LABEL_HEADINGS[:5] for i in known):
        return flags
    if shapes := [table.headings[i] for i in others if _SHAPES.fullmatch(plain[i]) and i not in flags]:
        raise UserError(
            f"{table.path} holds boxes or outlines ('{shapes[0]}'). Export them as COCO to learn them.\n"
            "To learn only which classes each photo shows, name their column with --label-column."
        )
    cells = [list(map(str, table.columns[i])) for i in known]
    if known and all(len(set(column)) == len(set(zip(*cells, strict=True))) for column in cells):
        return [min(known, key=lambda i: str(table.columns[i][0]).isdecimal())]  # the same by number and by name
    if known and plain[known[0]] in LABEL_HEADINGS[:3] and table.path.suffix in (".parquet", ".tar"):
        return known[:1]  # the Hub's and WebDataset's own names
    if not known and (empty := [heading for heading in table.headings if plain_heading(heading) in LABEL_HEADINGS[:5]]):
        raise UserError(f"The column '{empty[0]}' of {table.path} is empty.")
    if len(choices := known or sorted(rest + flags)) == 1:
        return choices
    ids = (i for i in others if re.fullmatch(r"(?!user|annotation|task|uu).+ids?", plain[i]))  # as defect_id may be
    if not (choices := choices or [i for i in ids if _may_be_classes(table, i) and not _GROUP.fullmatch(plain[i])]):
        return []
    raise UserError(
        f"Which column of {table.path} holds the labels: {some_of([table.headings[i] for i in choices], 12)}?\n"
        "Give it as --label-column NAME, or several of 0 and 1 as --label-column A,B,C."
    )


def _names_images(table: Table, column: int) -> bool:
    return bool(IMAGE_SUFFIX.search(str(table.columns[column][0])))


def _may_be_classes(table: Table, column: int) -> bool:
    """Captions, measures, paths, and one value throughout are not."""
    cells = [str(cell) for cell in table.columns[column] if cell]
    values = set(cells)
    if any(re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*(e-?\d+)?", value) for value in values) or _names_images(table, column):
        return False
    return len(values) > 1 and (len(values) < 8 or len(values) <= 0.9 * len(cells))
