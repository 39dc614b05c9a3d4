"""Text files that name the classes, with their values or colours. Without values, line order is class order."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from shuffleformer.datasets.scanning.folder import Folder
from shuffleformer.datasets.scanning.names import IMAGE_SUFFIX, split_kind
from shuffleformer.datasets.tables.cells import malformed, read_json, read_lines, read_rows, read_text
from shuffleformer.errors import UserError

Color = tuple[int, int, int]
Entry = dict[str, str]  # a name, and perhaps a value, and r, g and b or hex

_GAP, _NUMBER = r"[\s,;:]+", r"\d+(?:[.,]0+(?![\d,]))?"
_COLOR = rf"[(\[]*(?:(?P<r>{_NUMBER}){_GAP}(?P<g>{_NUMBER}){_GAP}(?P<b>{_NUMBER})|#(?P<hex>[0-9a-fA-F]{{6}}))[)\]]*"
_VALUE_FIRST = rf"(?P<value>{_NUMBER})[.)]?{_GAP}"
# The first form that all lines have is theirs.
_FORMS = [
    rf"(?P<name>[^:]+):{_COLOR}:[^:]*:[^:]*",  # CVAT's labelmap.txt, which ends in parts and actions
    *(rf"{_VALUE_FIRST}(?P<name>.+?){_GAP}{_COLOR}", rf"(?P<name>.+?){_GAP}{_COLOR}", rf"{_COLOR}{_GAP}(?P<name>.+)"),
    *(rf"{_VALUE_FIRST}(?P<name>.+)", rf"(?P<name>.+?)\s*[,;:=\t]\s*(?P<value>{_NUMBER})"),
]
_HEADINGS = {
    "value": r".*(?<![a-z])(id|index|idx|value|number)",
    "name": r"((class|label|category)[ _]?)?names?|class(es)?|labels?|categor(y|ies)",
    **{"r": "r|red", "g": "g|green", "b": "b|blue", "color": "colou?r|rgb|hex"},
}
_LIST_NAME = re.compile(r"class|label|colou?r|palette|categor|names|legend", re.IGNORECASE)
MAX_LIST_BYTES = 10**6


class ClassList(NamedTuple):
    path: Path
    names: list[str]
    colors: list[Color] | None = None
    values: list[int] | None = None  # where the file gives numbers that do not simply count its lines


def list_files(folder: Folder) -> list[Path]:
    """Those near the data that are named like a list of classes, the nearest first."""
    places = sorted(folder.within(1), key=lambda place: split_kind(place.name) in ("val", "test"))
    paths = (path for place in places for path in place.files(".txt", ".csv", ".tsv", ".names", ".json", ".labels"))
    named = (path for path in paths if _LIST_NAME.search(path.name) and not IMAGE_SUFFIX.search(path.stem))
    return [path for path in named if path.stat().st_size < MAX_LIST_BYTES]


def find_class_lists(folder: Folder, first_value: int = 0) -> list[ClassList]:
    found = []
    for path in list_files(folder):
        with suppress(UserError):
            found.append(read_class_list(path, first_value))
    return [listed for listed in found if not any(map(IMAGE_SUFFIX.search, listed.names))]


def read_class_list(path: Path, first_value: int = 0) -> ClassList:
    with malformed(path):
        entries = list(_from_json(path) if path.suffix.lower() == ".json" else _from_text(path))
        values = [_whole(entry["value"]) for entry in entries if "value" in entry]
        if values:
            entries, values = sorted(entries, key=lambda entry: _whole(entry["value"])), sorted(values)
        names = [unicodedata.normalize("NFC", entry["name"].strip()) for entry in entries]
        colors = [_color(entry) for entry in entries if entry.keys() & {"r", "hex"}]
    if len(names) < 2 or "" in names:
        raise UserError(f"{path} should name two or more classes, one per line.")
    for what, items in (("name", names), ("value", values), ("colour", colors)):
        if repeated := [item for item, count in Counter[object](items).items() if count > 1]:
            raise UserError(f"{path} has the {what} '{repeated[0]}' twice. Give each class its own.")
    counts_lines = not values or values == list(range(first_value, values[-1] + 1))
    return ClassList(path, names, colors or None, None if counts_lines else values)


def _whole(text: str) -> int:
    if not re.fullmatch(_NUMBER, text):
        raise ValueError(f"'{text}' is not a whole number")
    return int(re.split("[.,]", text)[0])


def _color(entry: Entry) -> Color:
    red, green, blue = bytes.fromhex(entry["hex"]) if entry.get("hex") else (_whole(entry[key]) for key in "rgb")
    if max(red, green, blue) > 255:
        raise ValueError(f"the colour of '{entry['name']}' goes beyond 255")
    return red, green, blue


def _from_json(path: Path) -> Iterator[Entry]:
    """A list of names, or a mapping between names and numbers in either direction, as in id2label.json."""
    content = read_json(path)
    for key, value in content.items() if isinstance(content, dict) else enumerate(content):
        yield {"name": str(key), "value": str(value)} if isinstance(value, int) else {"name": value, "value": str(key)}


def _from_text(path: Path) -> list[Entry]:
    lines = [line.replace('"', "").strip(",; ") for line in read_lines(path)]
    lines = [line for line in lines if line and not re.match(r"#(?![0-9a-fA-F]{6}\b)|sep=.?$|__ignore__$", line)]
    if lines and lines[0].split() == ["Idx", "Ratio", "Train", "Val", "Name"]:  # ADE20K's objectInfo150.txt
        return [{"value": line.split()[0], "name": " ".join(line.split()[4:])} for line in lines[1:]]
    rows = list(read_rows(path, read_text(path)).values())
    for start, row in enumerate(rows[:5]):
        columns = {
            key: i for key, form in _HEADINGS.items() for i, cell in enumerate(row) if re.fullmatch(form, cell, re.I)
        }
        if "name" in columns and len(columns) > 1:
            return [_from_row(cells, columns) for cells in rows[start + 1 :] if not cells[0].startswith("# ")]
    has_header = len(lines) > 1 and (len(lines) > 2 or re.fullmatch(_HEADINGS["name"], lines[0], re.I))
    for body in [lines, lines[1:]] if has_header and not re.search(r"\d", lines[0]) else [lines]:
        for form in _FORMS:
            if all(matches := [re.fullmatch(form, line) for line in body]):
                if any(re.search(r"[,;\t]\s*\d+$", match["name"]) for match in matches if match):
                    raise ValueError("it has more numbers than a colour; name the columns, as in name,r,g,b,a")
                return [match.groupdict() for match in matches if match]
    if any(map(re.compile(_COLOR).search, lines)):
        odd = next((line for line in lines if not re.search(_COLOR, line)), lines[0])
        raise ValueError(f"'{odd}' is not a name and a colour, as in 'sky 70 130 180'")
    return [{"name": line} for line in lines[bool(has_header and re.fullmatch(_HEADINGS["name"], lines[0], re.I)) :]]


def _from_row(cells: list[str], columns: dict[str, int]) -> Entry:
    if len(cells) <= max(columns.values()):
        raise ValueError(f"the line '{','.join(cells)}' does not fit its header")
    entry = {key: cells[column] for key, column in columns.items()}
    color = re.search(_COLOR, ",".join(cells[columns["color"] :])) if "color" in columns else None
    return entry | (color.groupdict() if color else {})
