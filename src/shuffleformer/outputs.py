"""The one way to write into a folder that the user names: it replaces only what this package wrote there."""

import hashlib
import json
import os
import shutil
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import IO

from shuffleformer.atomic import write_file, writing
from shuffleformer.errors import UserError

LEDGER = ".shuffleformer-outputs"


class Outputs:
    """A folder, whose hidden ledger has a line for each file written: its name, its digest and its sources.

    Make it before the work begins, with the names to come, so that a refusal costs nothing. That creates no file.
    """

    def __init__(self, folder: str | Path, *names: str) -> None:
        self.folder = Path(folder).expanduser()
        if os.path.lexists(self.folder) and not self.folder.is_dir():
            raise UserError(f"--out {self.folder} is not a folder. Give a folder.")
        self._digests: dict[str, set[str]] = defaultdict(set)
        self._sources: dict[str, list[str]] = {}
        ledger = self.folder / LEDGER
        for line in ledger.read_bytes().splitlines() if ledger.is_file() else ():
            with suppress(ValueError, TypeError):  # a line that was cut short vouches for nothing
                self._note(*json.loads(line))
        for name in names:
            self.check(name)

    def _note(self, name: str, digest: str, sources: list[str]) -> None:
        self._digests[name].add(digest)
        self._sources[name] = sources

    def sources(self, name: str) -> list[str]:
        """What `write` was told the file was made from, if it is still there."""
        return self._sources[name] if name in self._sources and (self.folder / name).exists() else []

    def may_write(self, name: str) -> bool:
        path = self.folder / name
        if not path.is_file():
            return not os.path.lexists(path)
        if not path.stat().st_size:
            return True
        if name not in self._digests:
            # An ONNX file travels alone, so it is told by its metadata.
            return path.suffix.lower() == ".onnx" and b'"shuffleformer": {"format_version"' in path.read_bytes()
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16] in self._digests[name]

    def check(self, name: str) -> None:
        if not self.may_write(name):
            cause = "has been edited since it was written" if name in self._digests else "is not an earlier output"
            raise UserError(
                f"{self.folder / name} {cause}, so it will not be replaced. Move it, or choose another --out."
            )

    def write(self, name: str, content: bytes, sources: Collection[str] = ()) -> Path:
        """`name` may lead into a subfolder, with forward slashes."""
        self.check(name)
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        if path.suffix.lower() != ".onnx":  # first, so that the ledger knows the file whenever the process dies
            self.enter(name, content, sources)
        write_file(path, content)
        return path

    def copy(self, name: str, content: IO[bytes], sources: Collection[str] = ()) -> Path:
        """`write`, of a file that need not fit into memory."""
        self.check(name)
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        content.seek(0)
        self._enter(name, hashlib.file_digest(content, "sha256").hexdigest(), sources)  # type: ignore[call-overload]
        content.seek(0)
        with writing(path) as file:
            shutil.copyfileobj(content, file)
        return path

    def enter(self, name: str, content: bytes, sources: Collection[str] = ()) -> None:
        self._enter(name, hashlib.sha256(content).hexdigest(), sources)

    def _enter(self, name: str, digest: str, sources: Collection[str]) -> None:
        entry = name, digest[:16], list(sources)
        with (self.folder / LEDGER).open("ab") as ledger:
            ledger.write(b"\n" + json.dumps(entry).encode())
        self._note(*entry)


def is_output(path: Path) -> bool:
    """Whether this package wrote the file, and nobody has edited it since."""
    return path.with_name(LEDGER).exists() and Outputs(path.parent).may_write(path.name)
