"""The entry point. It imports next to nothing until it is ready for a Ctrl-C."""

import atexit
import gc
import io
import signal
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

# Most errors strike every rank. The first one's exit makes torchrun end the others before they repeat it.
TORCHRUN_GRACE_SECONDS = 10


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        with _clean_interrupts():
            return _run(list(sys.argv[1:] if arguments is None else arguments), is_program=arguments is None)
    except KeyboardInterrupt as stop:
        if not hasattr(stop, "number"):  # a run that saved itself has said so
            print("Interrupted.", file=sys.stderr)
        return 128 + getattr(stop, "number", signal.SIGINT)


@contextmanager
def _clean_interrupts() -> Iterator[None]:
    """A library that is interrupted while it is imported may raise any error in place of KeyboardInterrupt."""
    pressed = []

    def interrupt(number: int, _frame: object) -> None:
        pressed.append(number)
        raise KeyboardInterrupt

    is_ours = threading.current_thread() is threading.main_thread()
    is_ours &= signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if is_ours:
        signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    except Exception:
        if pressed:
            raise KeyboardInterrupt from None
        raise
    finally:
        if is_ours:
            signal.signal(signal.SIGINT, signal.default_int_handler)


def _run(words: list[str], is_program: bool) -> int:
    from cyclopts import CycloptsError
    from pydantic import ValidationError

    from shuffleformer import machine
    from shuffleformer.cli.app import app
    from shuffleformer.cli.failures import explain_failure
    from shuffleformer.config.settings import explain
    from shuffleformer.console import mute, printable
    from shuffleformer.errors import UserError
    from shuffleformer.ranks import Ranks

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names can be in scripts that the terminal lacks
    machine.main_is_guarded = is_program
    if is_program:
        atexit.register(gc.freeze)  # or Python spends a second on collecting PyTorch's objects as it ends
    ranks = Ranks.launched()
    if not ranks.is_first:
        mute()
        sys.stdout = io.StringIO()
    message: str | None
    try:
        if ranks.size > 1 and words[:1] not in (["train"], ["eval"], ["pretrain"]):
            raise UserError("Only train, eval and pretrain run under torchrun. Start this command without it.")
        return app(words, exit_on_error=False, print_error=False) or 0
    except CycloptsError as error:
        cause = error.__cause__ or error.__context__
        message = explain(cause) if isinstance(cause, ValidationError) else str(error)
    except BrokenPipeError:
        return 141
    except Exception as error:
        if (message := explain_failure(error)) is None:
            raise
    if ranks.local_rank:
        time.sleep(TORCHRUN_GRACE_SECONDS)
    print(printable(f"Error: {message}"), file=sys.stderr)
    return 2
