"""The cells of a table, as a spreadsheet or a program saved it."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from importlib import import_module
from itertools import islice, product
from pathlib import Path
from typing import Any, Self
from xml.etree import ElementTree

import yaml

from shuffleformer.datasets.scanning.names import IMAGE_SUFFIX
from shuffleformer.datasets.wordnet import as_imagenet
from shuffleformer.errors import UserError

HEAD_ROWS, END_BYTES = 30, 2**16
MENTIONS_IMAGES = re.compile(r"(?i)\.(jpe?g|png|bmp|tiff?|webp)\b|\b(file|image)_?(name|id)?\t")
WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")
FILE_HEADINGS = (
    *("filename", "filepath", "imagepath", "imgpath", "path", "file", "imagename", "imgname", "imagefile", "image"),
    *("img", "imageid", "imgid", "fname", "photo", "picture", "imageindex", "idcode", "id", "name"),
)


@dataclass(frozen=True)
class Table:
    path: Path
    headings: list[str]  # numbers from 1, where the file has none
    columns: list[list[Any]]  # of text; from JSON and Parquet also lists of it, or None
    lines: Sequence[int]  # of each row, for messages
    has_header: bool = True
    classes: dict[str, list[str]] = field(default_factory=dict)  # by heading, where a column's numbers have names

    def take(self, rows: Sequence[int]) -> Self:
        columns = [[column[i] for i in rows] for column in self.columns]
        return replace(self, columns=columns, lines=[self.lines[i] for i in rows])

    def other_columns(self, used: Collection[int]) -> list[str]:
        kept = (i for i, column in enumerate(self.columns) if i not in used and any(column))
        return list(map(self.place_of, kept))

    def place_of(self, column: int) -> str:
        return f"'{self.headings[column]}' of {self.path.name}"

    @property
    def is_audit(self) -> bool:
        """Whether it is audit.csv, whose cells need no guessing, and from which rows are deleted on purpose."""
        return {"path", "label", "suggested"} <= set(self.headings)


def plain_heading(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading.lower())


@contextmanager
def _reading(path: Path, form: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    except (ValueError, LookupError, RecursionError, SyntaxError, yaml.YAMLError) as error:
        raise UserError(f"{path} is not valid {form}: {' '.join(str(error).split())}.") from None


def read_text(path: Path, errors: str = "strict", size: int = -1) -> str:
    with _reading(path, "text"), path.expanduser().open(encoding="utf-8-sig", errors=errors) as file:
        if "\0" in (text := file.read(size))[:1000]:
            raise UnicodeError
        return text


def read_lines(path: Path) -> list[str]:
    return list(filter(None, map(str.strip, read_text(path).splitlines())))


def read_json(path: Path) -> Any:
    with _reading(path, "JSON"):
        return json.loads(path.read_bytes())


def read_yaml(path: Path) -> Any:
    """All its values stay text, as `no` and `010` must."""
    with _reading(path, "YAML"):
        return yaml.load(path.read_text("utf-8-sig"), yaml.BaseLoader)


def read_xml(path: Path) -> ElementTree.Element:
    with _reading(path, "XML"):
        return ElementTree.parse(path).getroot()


def ends_of(path: Path) -> bytes:
    """Its start and its end, since it may have a gigabyte."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(END_BYTES)
                file.seek(max(file.seek(0, io.SEEK_END) - END_BYTES, len(start)))
                return start + file.read()
    return b""


def holds(path: Path, *patterns: bytes) -> bool:
    text = ends_of(path)
    return all(re.search(pattern, text) for pattern in patterns)


@contextmanager
def malformed(place: object) -> Iterator[None]:
    """Around the use of a user's annotations, which may lack anything."""
    try:
        yield
    except UserError:
        raise
    except (LookupError, ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        reason = f"it has no {error}" if isinstance(error, KeyError) else error
        raise UserError(f"Cannot use {place}: {reason}. Repair it, or export it again.") from None


def read_head(path: Path) -> Table | None:
    """The first rows. What is wrong with a file that has none is for `read_table` to say."""
    with suppress(UserError):
        return read_table(path, only_head=True)
    return None


def read_table(path: Path, *, only_head: bool = False) -> Table:
    """Bytes that are not UTF-8 become U+FFFD, for the caller to refuse where they matter."""
    if path.suffix.lower() in WORKBOOKS:
        raise UserError(f"{path} is a workbook. Save the sheet as 'CSV UTF-8'.")
    with malformed(path):
        if path.suffix.lower() == ".parquet":
            return read_parquet([path], only_head=only_head)
        text = read_text(path, "replace", END_BYTES if only_head else -1)
        is_cut = only_head and len(text) == END_BYTES
        if path.suffix.lower() in (".json", ".jsonl") or text.lstrip().startswith("{"):
            return from_records(path, [row for record in _records(text, is_cut) for row in _flattened(record)])
    return _from_cells(path, read_rows(path, text.rpartition("\n")[0] if is_cut else text))


def _records(text: str, is_cut: bool) -> Iterator[Any]:
    """Of a JSON list, or of JSON lines."""
    decoder, next_record, end = json.JSONDecoder(), re.compile(r"[^\s,\[\]]"), 0
    with suppress(*[json.JSONDecodeError] * is_cut):
        while start := next_record.search(text, end):
            record, end = decoder.raw_decode(text, start.start())
            yield record


def read_rows(path: Path, text: str) -> dict[int, list[str]]:
    """The cells of each row that has any, by line."""
    from clevercsv import Detector  # slow to import

    head = [line for line in text[:END_BYTES].split("\n") if line.strip()][:HEAD_ROWS]
    dialect = Detector().detect("\n".join(head), delimiters=[*",;\t|"])
    reader = csv.reader(io.StringIO(text), delimiter=(dialect and dialect.delimiter) or "\t", skipinitialspace=True)
    try:
        return dict((reader.line_num, cells) for row in reader if any(cells := list(map(_unguarded, row))))  # noqa: C402
    except csv.Error as error:
        raise UserError(f"{path} is not a readable table: {error}. Look for a quote that is not closed.") from None


def _unguarded(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from taking it for a formula."""
    return (cell[1:] if cell[:1] == "'" and cell[1:].lstrip()[:1] in (*"=+-@",) else cell).strip()


def _from_cells(path: Path, numbered: dict[int, list[str]]) -> Table:
    if all(len(row) == 1 for row in numbered.values()):  # a name, and after the last space its label
        numbered = {n: row if IMAGE_SUFFIX.search(row[0]) else row[0].rsplit(None, 1) for n, row in numbered.items()}
    start, has_header = _start(list(numbered.values())[:HEAD_ROWS])
    lines = list(numbered)[start:]
    first = numbered[lines.pop(0) if has_header else lines[0]] if lines else []
    if has_header and (line := next((line for line in lines if any(numbered[line][len(first) :])), None)):
        raise UserError(
            f"Line {line} of {path} has {len(numbered[line])} cells, and the header {len(first)}.\n"
            "Put quotes around a cell that holds the separator."
        )
    rows = [numbered[line] for line in lines]
    columns = [[row[i] if i < len(row) else "" for row in rows] for i in range(len(first))]
    return Table(path, first if has_header else [str(i + 1) for i in range(len(first))], columns, lines, has_header)


def _start(rows: list[list[str]]) -> tuple[int, bool]:
    """The first row below any title, and whether it is a header."""
    wide = [index for index, row in enumerate(rows) if sum(map(bool, row)) > 1]
    for index in wide:
        if any(map(IMAGE_SUFFIX.search, rows[index])):
            # pandas leaves the heading of its row numbers empty.
            return (index - 1, True) if index - 1 in wide or (index and not rows[index - 1][0]) else (index, False)
        if any(plain_heading(cell) in FILE_HEADINGS for cell in rows[index]):
            return index, True
    return (wide[0], True) if wide else (0, False)


def _flattened(record: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """A row for each of the Hub's objects, or for each annotator's choices in Label Studio. Else the record itself."""
    if isinstance(objects := record.get("objects"), dict) and "bbox" in objects:
        rest = {key: value for key, value in record.items() if key != "objects"}
        for values in zip(*objects.values(), strict=True) if objects["bbox"] else [[""] * len(objects)]:
            yield rest | dict(zip(objects, values, strict=True))
    elif isinstance(record.get("data"), dict) and isinstance(record.get("annotations"), list):
        for annotation in (one for one in record["annotations"] if not one.get("was_cancelled")):
            results = (one for one in annotation["result"] if one["type"] == "choices" and "x" not in one["value"])
            choices = {one["from_name"]: one["value"]["choices"] for one in results}
            yield record["data"] | {"annotator": annotation.get("completed_by")} | choices
    else:
        yield record


def _as_cell(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_as_cell, value))
    if isinstance(value, dict):  # the Hub's image has a path, and Label Studio's answer has choices
        return _as_cell(value.get("path") or value.get("choices") or json.dumps(value, default=repr))
    return None if value is None else str(value).strip()


def from_records(path: Path, records: Sequence[dict[str, Any]]) -> Table:
    headings = list(dict.fromkeys(key for record in records for key in record))
    with malformed(path):
        columns = [[_as_cell(record.get(key, "")) for record in records] for key in headings]
    return Table(path, headings, columns, range(1, len(records) + 1))


@contextmanager
def open_parquet(path: Path) -> Iterator[Any]:
    try:
        with import_module("pyarrow.parquet").ParquetFile(path, pre_buffer=False, buffer_size=2**20) as file:
            yield file
    except ImportError:
        raise UserError("Reading Parquet needs the parquet extra. Run `pip install pyarrow`.") from None
    except (OSError, ValueError, KeyError) as error:
        reason = str(error).splitlines()[0]
        raise UserError(f"Cannot read {path}: {reason}\nDownload it again; with git, run `git lfs pull`.") from None


def read_parquet(paths: Sequence[Path], skipped: Sequence[str] = (), *, only_head: bool = False) -> Table:
    """The files end to end, with the names of the Hub's ClassLabel columns."""
    columns: dict[str, list[Any]] = {}
    classes, rows = {}, 0
    for path in paths:
        with open_parquet(path) as file:
            about = file.schema_arrow.metadata or {}
            names = list(columns) or [name for name in file.schema_arrow.names if name not in skipped]
            rows += min(file.metadata.num_rows, HEAD_ROWS) if only_head else file.metadata.num_rows
            batches = islice(file.iter_batches(HEAD_ROWS, columns=names), 1) if only_head else [file.read(names)]
            for batch, name in product(batches, names):
                columns.setdefault(name, []).extend(map(_as_cell, batch[name].to_pylist()))
    with suppress(LookupError, ValueError, TypeError, AttributeError):
        for name, feature in json.loads(about[b"huggingface"])["info"]["features"].items():
            feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            if isinstance(feature.get("names"), list):
                names = as_imagenet(list(map(str, feature["names"])))
                uses = Counter(names)
                classes[name] = [one if uses[one] == 1 else f"{one} ({i})" for i, one in enumerate(names)]
    return Table(paths[0], list(columns), list(columns.values()), range(1, rows + 1), classes=classes)
