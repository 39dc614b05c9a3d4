"""A MODEL argument, parsed once."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

ModelSource = str | os.PathLike[str]


@dataclass(frozen=True)
class ModelRef:
    """A folder that exists wins over a model of that name. A Path is never a name."""

    kind: Literal["name", "folder", "onnx", "hub"]
    text: str  # as the user gave it

    @classmethod
    def parse(cls, source: "ModelSource | ModelRef") -> Self:
        if isinstance(source, ModelRef):
            return cls(source.kind, source.text)
        text = os.fspath(source)
        if text.startswith("hf-hub:"):
            return cls("hub", text)
        if text.startswith("local-dir:"):
            return cls("folder", text)
        path = Path(text).expanduser()
        if text.lower().endswith(".onnx") and not path.is_dir():
            return cls("onnx", text)
        is_bare = isinstance(source, str) and text == path.name
        return cls("name" if is_bare and not path.exists() else "folder", text)

    def __str__(self) -> str:
        return self.text

    @property
    def path(self) -> Path:
        return Path(self.text.removeprefix("local-dir:")).expanduser()

    @property
    def repository(self) -> tuple[str, str | None]:
        """OWNER/NAME on the Hub, and the revision if there is one."""
        name, _, revision = self.text.removeprefix("hf-hub:").partition("@")
        return name, revision or None

    @property
    def architecture(self) -> str:
        """Of a name: without its tag."""
        return self.text.partition(".")[0]

    @property
    def names_weights(self) -> bool:
        """A name without a tag is only an architecture, wherever a new model could be meant."""
        return self.kind != "name" or self.text != self.architecture

    def or_on_the_hub(self) -> Self:
        """Where the models of transformers are meant too, OWNER/NAME needs no prefix unless it is a folder as well."""
        on_hub = self.kind == "folder" and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", self.text) and not self.path.exists()
        return type(self)("hub", self.text) if on_hub else self

    def portable(self) -> str:
        """The same model from any working directory."""
        return str(self.path.resolve()) if self.kind in ("folder", "onnx") and self.path.exists() else self.text
