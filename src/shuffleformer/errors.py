"""The one exception that means "the input is wrong", and help with wording it."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec


class UserError(ValueError):
    """A `ValueError` for a mistake in the arguments or files. Its message names the cause and the fix."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence to append to an error, or nothing if no known word is close."""
    close = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean '{close[0]}'?" if close else ""


def some_of(items: Sequence[object], limit: int = 5) -> str:
    """The first few items, so that a message stays short whatever the data's size."""
    shown = ", ".join(str(item) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit} more"


def check_choice(name: str, value: str, choices: Iterable[str]) -> None:
    if value not in choices:
        raise UserError(f"{name} must be one of {', '.join(choices)}, not '{value}'.")


def check_format_version(source: object, found: object, newest: int) -> None:
    if found not in range(1, newest + 1):
        raise UserError(
            f"{source} has format version {found}; this release reads up to {newest}. Upgrade shuffleformer."
        )


@contextmanager
def reading_stored(source: object, fix: str) -> Iterator[None]:
    """Around the parsing of a file that this package should have written."""
    try:
        yield
    except UserError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise UserError(f"{source} is damaged, or was written by another program. {fix}") from None


def is_installed(module: str) -> bool:
    return find_spec(module) is not None


def needs_extra(module: str) -> str:
    """The end of a sentence, for a module that is missing."""
    if (name := module.partition(".")[0]) not in ("torch", "torchvision", "timm"):
        return f"needs {name}, which is not installed. Install the package with its dependencies."
    return (
        f"needs {name}, which is not installed. It comes with the train extra: in the source folder, run "
        'pip install ".[train]", or ".[onnx]" to export too.'
    )
