"""What the cells of label columns say."""

import ast
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from shuffleformer.datasets.masks.targets import Masks
from shuffleformer.datasets.options import Options
from shuffleformer.datasets.tables.cells import Table, plain_heading
from shuffleformer.datasets.tables.columns import PLURAL_HEADINGS, YES
from shuffleformer.datasets.targets import ClassIds, LabelSets
from shuffleformer.errors import UserError

NO_NUMBER = {"na", "n/a", "nan", "null", "<na>", "?", "-"}  # classes among names, but gaps among numbers


class Labels(NamedTuple):
    rows: list[list[str] | None]  # of the tables end to end; None where a row is unlabelled
    classes: list[str] | None  # where the table lists them
    several: bool  # whether an example may have any number, so that an empty row is an example of none


def read_labels(tables: Sequence[tuple[Table, list[int]]], options: Options) -> Labels:
    """All the tables are read alike."""
    texts = {cell for table, (one, *more) in tables if not more for cell in table.columns[one] if isinstance(cell, str)}
    is_audit = tables[0][0].is_audit
    divide = (
        (lambda cell: [] if cell == "[]" else cell.split(";")) if is_audit else _divider(texts, *tables[0], options)
    )
    parsed: dict[str, Any] = {text: list(map(plain_name, divide(text))) for text in texts}
    words = [text for text in texts if re.search(r"[^\d\s.,-]|^-$", text)]
    if is_audit:
        parsed[""] = None
    elif len(texts) > len(words) + 1 and {word.lower() for word in words} <= NO_NUMBER:
        parsed |= {word: [] for word in words}
    rows: list[Any] = []
    classes, has_none = None, is_audit and "[]" in texts
    for table, columns in tables:
        cells = [table.columns[i] for i in columns]
        if len(columns) > 1:
            own = _ticked([plain_name(table.headings[i]) for i in columns], zip(*cells, strict=True))
            has_none |= [] in own
        else:
            own = [parsed[cell] if isinstance(cell, str) else cell and list(map(plain_name, cell)) for cell in cells[0]]
            classes = table.classes.get(table.headings[columns[0]])
            if width := _vector_width(own):
                classes = classes if classes and len(classes) == width else list(map(str, range(width)))
                own = _ticked(classes, (row or () for row in own))
                has_none |= [] in own
            elif classes:
                own = [_by_number(row, classes, table) for row in own]
        own = [row and list(dict.fromkeys(filter(None, row))) for row in own]
        if not classes:
            _check_names(table, own)
        rows += own
    several = any(len(row or ()) > 1 for row in rows) or (has_none and options.targets is not ClassIds)
    return Labels(rows, classes, several or options.targets is LabelSets)


def plain_name(cell: Any) -> str:
    text = unicodedata.normalize("NFC", " ".join(str("" if cell is None else cell).split()))
    if text.isdecimal():  # in any script
        return unicodedata.normalize("NFKC", text)
    is_whole = re.fullmatch(r"-?\d+([.,]0+)?(E\+0+)?", text)  # as spreadsheets write one
    return re.split("[.,E]", text)[0] if is_whole else text


def _ticked(names: list[str], rows: Any) -> list[Any]:
    """Roboflow ticks a column of its own for the images that nobody has labelled."""
    ticked = [[name for name, cell in zip(names, row, strict=False) if str(cell).lower() in YES] for row in rows]
    return [None if row == ["Unlabeled"] else row for row in ticked]


def _vector_width(rows: list[Any]) -> int:
    """Of labels such as [0, 1, 1], which tick classes by position."""
    if len(widths := {len(row) for row in rows if row}) != 1 or widths == {1}:
        return 0
    return widths.pop() if {name.lower() for row in rows for name in row or ()} <= {"0", "1", "false", "true"} else 0


def _by_number(row: list[str] | None, classes: list[str], table: Table) -> list[str] | None:
    """The Hub marks a missing label with -1."""
    if row is None or row == ["-1"]:
        return None
    if beyond := [name for name in row if name.isdecimal() and int(name) >= len(classes)]:
        raise UserError(f"{table.path} has the label {beyond[0]}, but only {len(classes)} classes are named.")
    return [classes[int(name)] if name.isdecimal() else name for name in row]


def _listed(cell: str) -> list[Any]:
    """A list as Python or JSON writes one, also within Label Studio's {"choices": [...]}."""
    if cell.startswith(("[", "{")):
        with suppress(ValueError, SyntaxError, KeyError, TypeError, MemoryError, RecursionError):
            value = ast.literal_eval(cell)
            return list(value["choices"] if isinstance(value, dict) else value)
        if cell.endswith("]"):
            return re.split(r"\s*,\s*" if "," in cell else r"\s+", cell[1:-1])
    return [cell]


def _divider(cells: set[str], table: Table, columns: list[int], options: Options) -> Callable[[str], list[Any]]:
    """Bars and semicolons part a cell's labels. Commas do where the parts recur, and spaces only on request."""
    plain = [cell for cell in sorted(cells) if not cell.startswith(("[", "{")) and not re.fullmatch(r"-?\d+,0+", cell)]
    is_plural = plain_heading(table.headings[columns[0]]) in PLURAL_HEADINGS
    for mark in "|;, " if options.targets not in (ClassIds, Masks) else "":
        parts = [[part.strip() for part in cell.split(mark) if part.strip()] for cell in plain]
        if not (joined := [row for row in parts if len(row) > 1]):
            continue
        uses, whole = Counter(part for row in parts for part in row), set(map(frozenset, parts))
        made_of_others = [row for row in joined if all({part} in whole for part in row)]
        recur, is_asked = len(uses) < len(parts), options.targets is LabelSets
        if mark == " ":
            longer = [row for row in joined if any(frozenset(row) - {part} in whole for part in row)]
            are_sets = bool(made_of_others) or all(map(str.isdecimal, uses)) or len(longer) > max(len(parts) / 3, 2)
            does_part, in_doubt = is_asked and (are_sets or recur), are_sets
        else:
            is_list = made_of_others or ((is_plural or is_asked) and (recur or max(uses.values()) > 1))
            does_part, in_doubt = bool(mark != "," or is_list), recur
        if does_part:
            return lambda cell: _listed(cell) if cell.startswith(("[", "{")) else cell.split(mark)
        if in_doubt:
            raise UserError(
                f"Is '{mark.join((made_of_others or joined)[0])}' in {table.path} one label or several?\n"
                f"Add {options.flag_for(ClassIds)} for one, or {options.flag_for(LabelSets)} for several."
            )
    return _listed


def _check_names(table: Table, rows: list[Any]) -> None:
    lines = {name: line for labels, line in zip(rows[::-1], table.lines[::-1], strict=True) for name in labels or ()}
    spelled: dict[str, str] = {}
    for name, line in sorted(lines.items(), key=lambda item: item[1]):
        if "\ufffd" in name:
            raise UserError(f"{table.path} is not UTF-8 text, as line {line} shows. Save it again as 'CSV UTF-8'.")
        if re.match(r"""\{["']""", name):
            raise UserError(
                f"Line {line} of {table.path} has records, such as boxes or outlines, in place of class names.\n"
                "Export outlines as COCO, or name the column of classes with --label-column."
            )
        is_measure = re.fullmatch(r"-?\d*[.,]\d+(e-?\d+)?", name) and not table.is_audit
        if is_measure or re.fullmatch(r"#N/A|#[A-Z/0]+[!?]", name):
            what = "a spreadsheet's error" if name.startswith("#") else "a measurement, but only classes can be learned"
            raise UserError(f"Line {line} of {table.path} has the label {name}: {what}.")
        # Letters that differ in case are classes of their own.
        if (other := spelled.setdefault(name.casefold(), name)) != name and len(name) > 1:
            raise UserError(
                f"{table.path} has '{other}' on line {lines[other]} and '{name}' on line {line}. Spell a class one way."
            )
