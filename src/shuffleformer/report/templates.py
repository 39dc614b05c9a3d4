"""Pages that need no other file, no script and no network, and in which names stay text."""

import base64
import os
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

_templates = Environment(
    loader=PackageLoader("shuffleformer.report", "."),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters["base64"] = lambda content: base64.b64encode(content).decode()


def template_in(path: Path) -> Template:
    """For a page to include."""
    return _templates.from_string(path.read_text(encoding="utf-8"))


def render(template: str, **values: Any) -> bytes:
    return _templates.get_template(template).render(**values).encode(errors="backslashreplace")


def without_folders(value: Any) -> Any:
    """Of a path only the last name, since a page is handed on."""
    if isinstance(value, list):
        return list(map(without_folders, value))
    path = Path(os.path.expanduser(str(value).removeprefix("local-dir:")))
    is_path = isinstance(value, Path) or (len(path.parts) > 1 and (path.is_absolute() or os.path.exists(path)))
    return path.name if is_path else value
